//! The program around the payments job.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use semel::FileSource;
use semel::cli::{FileArgs, FormatArgs, JobArgs, escaped};
use semel_examples::payments;

/// Applies each transfer in the topic `transfers` exactly once, and writes `ledger` and `rejected`.
///
/// A transfer is {"id":"t1","book":"EUR","from":"bank","to":"alice","cents":1250}. The book defaults to
/// `main`, and only the account `bank` may go below zero.
#[derive(Parser)]
#[command(name = "payments", version)]
struct Args {
    /// JSON or CSV files to load before printing the balances; `-` is standard input. With none, run until stopped
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    #[command(flatten)]
    reading: FileArgs,

    #[command(flatten)]
    format: FormatArgs,

    #[command(flatten)]
    job: JobArgs,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let (job, balances) = payments::job();
    let files = args
        .files
        .iter()
        .map(|path| args.format.apply(args.reading.apply(FileSource::records(path))));
    args.job.program(&job).load(&payments::transfers(), files).run_and_report(async |app, out| {
        for ((book, account), balance) in app.query(&balances).entries().await? {
            writeln!(out, "{}\t{}\t{balance}", escaped(&book), escaped(&account))?;
        }
        Ok(())
    })
}
