//! What a broker and a job do over time. It needs Linux's `/proc`.
//!
//! `soak [MINUTES]` watches memory, files and disk under load. `start [GIB]` times the start after
//! `kill -9` with that much log.

mod soak;
mod start;

use semel_benches::rig;

const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

fn main() {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let number = |default| args.get(1).map_or(default, |it| it.parse().expect("a whole number"));
    rig::tokio().block_on(async {
        match args.first().map(String::as_str) {
            Some("soak") => soak::run(number(20)).await,
            Some("start") => start::run(number(10)).await,
            Some(start::CHILD) => start::write_until_killed(&args[2], number(0)).await,
            _ => println!("choose `soak [MINUTES]` or `start [GIB]`"),
        }
    });
}
