//! Prints a benchmark's input, to run an example program on it.

use std::io::Write;
use std::process::ExitCode;

use semel_benches::workload;

fn main() -> ExitCode {
    let mut args = std::env::args().skip(1);
    let text = match (args.next().as_deref(), args.next().and_then(|count| count.parse().ok())) {
        (Some("words"), Some(count)) => workload::words(count),
        (Some("transfers"), Some(count)) => workload::transfers(count),
        (Some("usage"), Some(count)) => workload::usage(count),
        _ => {
            eprintln!("usage: workload words|transfers|usage LINES");
            return ExitCode::from(2);
        }
    };
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != std::io::ErrorKind::BrokenPipe => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}
