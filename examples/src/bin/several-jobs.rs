//! Three of the example jobs in one process.

use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use semel::cli::JobArgs;
use semel_examples::{payments, sessions, word_count};

/// Runs `payments`, `sessions` and `word-count` as one service, with one broker and one console.
#[derive(Parser)]
#[command(name = "several-jobs", version)]
struct Args {
    #[command(flatten)]
    job: JobArgs,
}

fn main() -> ExitCode {
    let sessions = sessions::job(Duration::from_secs(30), Duration::from_secs(5));
    let service = Args::parse().job.service("several-jobs");
    service.job(&payments::job().0).job(&sessions).job(&word_count::job().0).run()
}
