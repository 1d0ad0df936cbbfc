//! Copies any tables of PostgreSQL to topics, as JSON.

use std::process::ExitCode;

use clap::Parser;
use semel::cli::JobArgs;
use semel::codec::Json;
use semel::source::{Change, Postgres};
use semel::{Job, Topic};
use serde_json::Value;

/// Keeps tables of PostgreSQL in topics, with every transaction whole and once.
#[derive(Parser)]
#[command(name = "capture", version)]
struct Args {
    /// The database, such as postgres://USER:PASSWORD@HOST/DATABASE
    #[arg(long, value_name = "URL")]
    postgres: String,

    /// Keep this table's rows in a topic, which has its name unless one is given
    #[arg(long, value_name = "[TOPIC=]TABLE")]
    table: Vec<String>,

    /// Write each change of this table to a topic, with the row before and after it
    #[arg(long, value_name = "[TOPIC=]TABLE")]
    changes: Vec<String>,

    #[command(flatten)]
    job: JobArgs,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let mut source = match Postgres::new(&args.postgres) {
        Ok(source) => source,
        Err(error) => {
            eprintln!("error: {error}");
            return ExitCode::from(2);
        }
    };
    // This job only reads the topics. Your own would go on from these steps.
    let job = Job::new("capture");
    for (topic, table) in args.table.iter().map(|it| it.split_once('=').unwrap_or((it, it))) {
        let topic = Topic::<Value, Value>::new(topic, Json, Json);
        let _ = job.read_changes(&topic);
        source = source.table(table, &topic);
    }
    for (topic, table) in args.changes.iter().map(|it| it.split_once('=').unwrap_or((it, it))) {
        let topic = Topic::<Value, Change<Value>>::new(topic, Json, Json);
        let _ = job.read(&topic);
        source = source.changes(table, &topic);
    }
    args.job.program(&job).source(source).run()
}
