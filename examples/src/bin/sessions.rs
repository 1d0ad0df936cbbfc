//! The program around the sessions job.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use clap::Parser;
use semel::FileSource;
use semel::cli::{FileArgs, FormatArgs, JobArgs, escaped, parse_duration};
use semel_examples::sessions::{self, Session};

/// Groups the topic `clicks` into sessions, and writes each once to `sessions` when it has closed.
///
/// A click is {"user":"ann","at":1700000000000}, with milliseconds or RFC 3339 text. The last sessions stay
/// open until later clicks come, or --finish says that none will.
#[derive(Parser)]
#[command(name = "sessions", version)]
struct Args {
    /// JSON or CSV files to load before printing the sessions; `-` is standard input. With none, run until stopped
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// The longest pause within a session
    #[arg(long, value_name = "TIME", default_value = "30s", value_parser = parse_duration)]
    gap: Duration,

    /// How much older than the newest a click may be; an older one goes to `late-clicks`
    #[arg(long, value_name = "TIME", default_value = "5s", value_parser = parse_duration)]
    lateness: Duration,

    #[command(flatten)]
    reading: FileArgs,

    #[command(flatten)]
    format: FormatArgs,

    #[command(flatten)]
    job: JobArgs,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let job = sessions::job(args.gap, args.lateness);
    let files = args
        .files
        .iter()
        .map(|path| args.format.apply(args.reading.apply(FileSource::records(path))));
    args.job.program(&job).load(&sessions::clicks(), files).run_and_report(async |app, out| {
        match app.read(&sessions::late_clicks()).await?.len() {
            0 => {}
            late => eprintln!("late clicks: {late}; they are in topic late-clicks"),
        }
        let mut closed = app.read(&sessions::sessions()).await?;
        closed.sort();
        for (_, Session { user, start, end, clicks }) in closed {
            writeln!(out, "{}\t{start}\t{end}\t{clicks}", escaped(&user))?;
        }
        Ok(())
    })
}
