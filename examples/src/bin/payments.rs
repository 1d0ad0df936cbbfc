//! The program around the payments job.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::ErrorKind::ValueValidation;
use clap::{CommandFactory, Parser};
use semel::cli::{FileArgs, FormatArgs, JobArgs, Program, RegistryArgs, escaped};
use semel::{FileSource, Topic};
use semel_examples::payments::{self, Transfer};

/// Applies each transfer in the topic `transfers` exactly once, and writes `ledger` and `rejected`.
///
/// A transfer is {"id":"t1","book":"EUR","from":"bank","to":"alice","cents":1250}. A missing or empty
/// book is `main`, and only the account `bank` may go below zero.
#[derive(Parser)]
#[command(name = "payments", version)]
struct Args {
    /// JSON or CSV files to load before printing the balances; `-` is standard input. With none, run until stopped
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,

    /// Also keep the table `ledger` in this SQLite database
    #[arg(long, value_name = "FILE")]
    sqlite: Option<PathBuf>,

    /// Also keep the table `ledger` in PostgreSQL, at postgres://USER:PASSWORD@HOST:PORT/DATABASE
    #[arg(long, value_name = "URL")]
    postgres: Option<String>,

    #[command(flatten)]
    reading: FileArgs,

    #[command(flatten)]
    format: FormatArgs,

    #[command(flatten)]
    registry: RegistryArgs,

    #[command(flatten)]
    job: JobArgs,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let [read, loaded] = transfers(&args.registry)
        .unwrap_or_else(|mistake| Args::command().error(ValueValidation, mistake).exit());
    let (job, balances) = payments::job_reading(&read);
    let files = args
        .files
        .iter()
        .map(|path| args.format.apply(args.reading.apply(FileSource::records(path))));
    let program = with_databases(args.job.program(&job), &args)
        .unwrap_or_else(|mistake| Args::command().error(ValueValidation, mistake).exit());
    program.load(&loaded, files).run_and_report(async |app, out| {
        for ((book, account), balance) in app.query(&balances).entries().await? {
            writeln!(out, "{}\t{}\t{balance}", escaped(&book), escaped(&account))?;
        }
        Ok(())
    })
}

/// The topic as the job reads it, and as files are loaded into it.
fn transfers(args: &RegistryArgs) -> Result<[Topic<(), Transfer>; 2], String> {
    #[cfg(feature = "registry")]
    if let Some(registry) = args.registry().map_err(|error| error.to_string())? {
        return Ok([
            payments::registered_transfers(&registry),
            payments::avro_transfers(&registry),
        ]);
    }
    #[cfg(not(feature = "registry"))]
    if args.is_given() {
        return Err(not_built_with("registry"));
    }
    Ok([payments::transfers(), payments::transfers()])
}

/// Adds a sink for each database that the flags name.
fn with_databases(program: Program, args: &Args) -> Result<Program, String> {
    let program = match &args.sqlite {
        None => program,
        #[cfg(feature = "sqlite")]
        Some(path) => {
            program.sink("sqlite", &payments::ledger(), semel_examples::ledger::sqlite(path))
        }
        #[cfg(not(feature = "sqlite"))]
        Some(_) => return Err(not_built_with("sqlite")),
    };
    match &args.postgres {
        None => Ok(program),
        #[cfg(feature = "postgres")]
        Some(url) => {
            let sink = semel_examples::ledger::postgres(url).map_err(|error| error.to_string())?;
            Ok(program.sink("postgres", &payments::ledger(), sink))
        }
        #[cfg(not(feature = "postgres"))]
        Some(_) => Err(not_built_with("postgres")),
    }
}

#[cfg(not(all(feature = "postgres", feature = "registry", feature = "sqlite")))]
fn not_built_with(feature: &str) -> String {
    format!("this build has no --{feature}: build it with `--features semel-examples/{feature}`")
}
