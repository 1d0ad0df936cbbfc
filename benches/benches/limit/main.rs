//! How near a job comes to what the machine can do.
//!
//! `limit [PART]` runs `bare`, `serial` or `sleep`, or without an argument all of them. It needs Linux's `/proc`.

mod bare;
mod run;
mod serial;
mod sleep;

fn main() {
    let chosen = std::env::args().skip(1).find(|argument| argument != "--bench");
    let parts: [(_, fn()); 3] =
        [("bare", bare::compare), ("serial", serial::measure), ("sleep", sleep::measure)];
    for (_, part) in parts.iter().filter(|it| chosen.as_ref().is_none_or(|name| name == it.0)) {
        part();
    }
}
