//! The program around the word count job.

use std::cmp::Reverse;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use semel::FileSource;
use semel::cli::{FileArgs, JobArgs};
use semel_examples::word_count;

/// Counts words exactly once, from the topic `lines` into the topic `word-counts`.
#[derive(Parser)]
#[command(name = "word-count", version)]
struct Args {
    /// Text files to load before printing the counts; `-` is standard input. With none, run until stopped
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Print only the N most frequent words
    #[arg(long, value_name = "N")]
    top: Option<usize>,

    #[command(flatten)]
    reading: FileArgs,

    #[command(flatten)]
    job: JobArgs,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let (job, counts) = word_count::job();
    let files = args.files.iter().map(|path| args.reading.apply(FileSource::text(path)));
    args.job.program(&job).load(&word_count::lines(), files).run_and_report(async |app, out| {
        let mut counts = app.query(&counts).entries().await?;
        // The sort is stable, so words with equal counts stay in their order.
        counts.sort_by_key(|&(_, count)| Reverse(count));
        for (word, count) in counts.iter().take(args.top.unwrap_or(usize::MAX)) {
            writeln!(out, "{word}\t{count}")?;
        }
        Ok(())
    })
}
