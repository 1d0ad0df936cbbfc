//! What the operators cost. The first argument chooses a part; without one, all run.

mod calls;
mod nexmark;
mod queries;
mod scale;

fn main() {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        [] => {
            nexmark::run();
            scale::run(&[]);
            calls::run();
            queries::run();
        }
        ["calls"] => calls::run(),
        ["queries"] => queries::run(),
        ["scale", ref cases @ ..] => scale::run(cases),
        [scale::CHILD, case, keys, dir] => scale::run_child(case, keys.parse().unwrap(), dir),
        // Anything else is for criterion, such as the filter `nexmark/q5`.
        _ => nexmark::run(),
    }
}
