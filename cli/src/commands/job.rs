//! `semel job`.

use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

use clap::{Args, Subcommand};
use semel::cli::escaped;
use semel::cli::process::Failure;
use semel::client::{Client, TopicPartition};
use semel::{Import, InputInfo, StartFrom, StoreInfo, StoredJob};
use serde::Serialize;

use super::savepoints::{self, RewindArgs, SavepointsArgs};
use crate::kafka::Position;
use crate::output::{Cell, Format, Report, Table, counted};
use crate::target::{IfMissing, Target};

/// The last millisecond of the year 9999, which is the last that RFC 3339 can write.
const LAST_DATE_MS: u64 = 253_402_300_799_999;

#[derive(Args)]
pub struct Job {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Action {
    /// Show a job's stores, and its place in its input
    Describe {
        /// The job's id
        job: String,
    },
    /// Delete a job's state, and set where its next run starts to read
    Reset {
        /// The job's id
        job: String,
        /// earliest, latest, or a UTC time such as 2026-01-31T09:30:00Z. Tables are read from their start
        #[arg(long, value_name = "POSITION", value_parser = start_from)]
        to: StartFrom,
        /// Another position for one topic, be it a stream or a table; may be repeated
        #[arg(long, value_name = "TOPIC=POSITION", value_parser = topic_from)]
        topic: Vec<(String, StartFrom)>,
        /// Go on although input that the job should read again is gone
        #[arg(long)]
        accept_loss: bool,
        /// Delete the state. Without this, only say what would be lost
        #[arg(long)]
        force: bool,
    },
    /// Write a stopped job's state, timers, watermarks and offsets to a new file
    Export {
        /// The job's id
        job: String,
        /// The file to create
        file: PathBuf,
    },
    /// Give a job the state in an exported file, with other shards or on another broker
    Import(ImportArgs),
    /// Save a job's state and its place in its input, whether it runs or not
    Savepoint {
        /// The job's id
        job: String,
    },
    /// List a job's savepoints, or delete some
    Savepoints(SavepointsArgs),
    /// Take a stopped job back to a savepoint, to process its input again
    Rewind(RewindArgs),
}

#[derive(Args)]
struct ImportArgs {
    /// A file from `semel job export`
    file: PathBuf,
    /// The job's id [default: the exported job's]
    #[arg(long, value_name = "NAME")]
    job_id: Option<String>,
    /// The number of shards [default: the exported job's]
    #[arg(long, value_name = "N")]
    shards: Option<u32>,
    /// Read the input from earliest, latest, or a UTC time, and not from the exported offsets
    #[arg(long, value_name = "POSITION", value_parser = start_from)]
    from: Option<StartFrom>,
    /// The offset to read next in one partition; may be repeated
    #[arg(long, value_name = "TOPIC:PARTITION=OFFSET", value_parser = offset)]
    offset: Vec<(TopicPartition, i64)>,
    /// Delete the state of a job that has the id already
    #[arg(long)]
    force: bool,
}

impl From<ImportArgs> for Import {
    fn from(ImportArgs { file, job_id, shards, from, offset, force }: ImportArgs) -> Self {
        let import = job_id.into_iter().fold(Self::new(file).replace(force), Self::job_id);
        let import =
            from.into_iter().fold(shards.into_iter().fold(import, Self::shards), Self::start_from);
        offset
            .into_iter()
            .fold(import, |import, (partition, offset)| import.offset(partition, offset))
    }
}

fn offset(text: &str) -> Result<(TopicPartition, i64), &'static str> {
    let parsed = text.split_once(':').and_then(|(topic, rest)| {
        let (partition, offset) = rest.split_once('=')?;
        Some((TopicPartition::new(topic, partition.parse().ok()?), offset.parse().ok()?))
    });
    parsed.ok_or("write it as in transfers:0=1500")
}

fn topic_from(text: &str) -> Result<(String, StartFrom), &'static str> {
    let (topic, position) = text.split_once('=').ok_or("write it as in rates=earliest")?;
    Ok((topic.into(), start_from(position)?))
}

fn start_from(text: &str) -> Result<StartFrom, &'static str> {
    match text.parse() {
        Ok(Position::Earliest) => Ok(StartFrom::Earliest),
        Ok(Position::Latest) => Ok(StartFrom::Latest),
        Ok(Position::Time(ms)) => Ok(StartFrom::TimestampMs(ms)),
        Ok(Position::Offset(_)) | Err(_) => {
            Err("use earliest, latest, or a UTC time such as 2026-01-31T09:30:00Z")
        }
    }
}

impl Job {
    pub async fn run(self) -> Result<(), Failure> {
        let Self { action, format, target } = self;
        let target = target.unchanged_if(
            matches!(
                action,
                Action::Describe { .. }
                    | Action::Export { .. }
                    | Action::Reset { force: false, .. }
                    | Action::Rewind(RewindArgs { force: false, .. })
            ) || matches!(&action, Action::Savepoints(args) if args.delete.is_empty()),
        );
        // An import may be the first thing in a new data directory.
        let if_missing =
            if matches!(action, Action::Import(_)) { IfMissing::Create } else { IfMissing::Fail };
        let work = async |client: &Client| match action {
            Action::Describe { job } => {
                format.print(&Description::from(StoredJob::describe(client, &job).await?))
            }
            Action::Reset { job, to, topic, accept_loss, force } => {
                let plan = semel::Reset::new(&job, to).accept_loss(accept_loss);
                let plan = topic.into_iter().fold(plan, |plan, (name, to)| plan.topic(name, to));
                format.print(&reset(client, job, plan, force).await?)
            }
            Action::Export { job, file } => {
                let records = StoredJob::export(client, &job, &file).await?;
                format.print(&Exported { job, file: file.display().to_string(), records })
            }
            Action::Savepoint { job } => format.print(&savepoints::take(client, job).await?),
            Action::Savepoints(args) => format.print(&args.run(client).await?),
            Action::Rewind(args) => format.print(&args.run(client).await?),
            Action::Import(args) => {
                format.print(&Description::from(Import::from(args).run(client).await?))
            }
        };
        target.with_client(if_missing, work).await
    }
}

#[derive(Serialize)]
struct Description {
    job: String,
    shards: Option<u32>,
    outputs: Vec<String>,
    inputs: Vec<Input>,
    stores: Vec<Store>,
}

#[derive(Serialize)]
struct Input {
    topic: String,
    partition: u32,
    offset: i64,
    stable: i64,
    watermark_ms: Option<i64>,
    finished: bool,
}

#[derive(Serialize)]
struct Store {
    name: String,
    kind: String,
    keys: String,
    upgrades: u8,
    changelog: String,
}

impl From<StoredJob> for Description {
    fn from(StoredJob { id, shards, inputs, outputs, stores, .. }: StoredJob) -> Self {
        let input = |InputInfo { partition, offset, end_offset, watermark_ms, .. }| Input {
            topic: partition.topic().into(),
            partition: partition.partition(),
            offset,
            stable: end_offset,
            watermark_ms: watermark_ms.filter(|&ms| ms < i64::MAX),
            finished: watermark_ms == Some(i64::MAX),
        };
        let store = |StoreInfo { name, kind, key_shape, version, changelog, .. }| Store {
            name,
            kind,
            keys: key_shape,
            upgrades: version,
            changelog,
        };
        let (inputs, stores) = (inputs.into_iter().map(input), stores.into_iter().map(store));
        Self { job: id, shards, outputs, inputs: inputs.collect(), stores: stores.collect() }
    }
}

impl Input {
    fn watermark(&self) -> String {
        match self.watermark_ms {
            None if self.finished => "finished".into(),
            None => String::new(),
            Some(ms) => moment(ms),
        }
    }
}

pub(super) fn moment(ms: i64) -> String {
    match u64::try_from(ms) {
        Ok(ms @ ..=LAST_DATE_MS) => {
            humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(ms)).to_string()
        }
        _ => format!("{ms}ms"),
    }
}

impl Report for Description {
    fn text(&self) -> String {
        let job =
            [Cell::text(&self.job), Cell::number_if_any(self.shards), Cell::list(&self.outputs)];
        let inputs = self.inputs.iter().map(|it| {
            let (topic, partition) = (Cell::text(&it.topic), Cell::number(it.partition));
            let (offset, stable) = (Cell::number(it.offset), Cell::number(it.stable));
            [topic, partition, offset, stable, Cell::text(it.watermark())]
        });
        let stores = self.stores.iter().map(|it| {
            let [name, keys, kind] = [&it.name, &it.keys, &it.kind].map(Cell::text);
            [name, Cell::number(it.upgrades), keys, kind]
        });
        format!(
            "{}{}{}",
            Table::new(["JOB", "SHARDS", "OUTPUTS"], [job]),
            Table::new(["TOPIC", "PARTITION", "OFFSET", "STABLE", "WATERMARK"], inputs).section(),
            Table::new(["STORE", "UPGRADES", "KEYS", "KIND"], stores).section()
        )
    }
}

#[derive(Serialize)]
struct Exported {
    job: String,
    file: String,
    records: u64,
}

impl Report for Exported {
    fn text(&self) -> String {
        let records = counted(self.records, "state record");
        format!("{}: {records} exported to {}\n", escaped(&self.job), escaped(&self.file))
    }
}

#[derive(Serialize)]
struct Reset {
    job: String,
    deleted_stores: Vec<String>,
    partitions: Vec<Move>,
}

#[derive(Serialize)]
struct Move {
    topic: String,
    partition: u32,
    from: Option<i64>,
    to: i64,
}

async fn reset(
    client: &Client,
    job: String,
    plan: semel::Reset,
    force: bool,
) -> Result<Reset, Failure> {
    let before = StoredJob::describe(client, &job).await?;
    let stores = Vec::from_iter(before.stores.into_iter().map(|store| store.name));
    if !force {
        let lost = match &stores[..] {
            [] => "forgets its place in its input".into(),
            stores => format!("deletes its state for good ({})", stores.join(", ")),
        };
        let repeats = "input that it reads again is written to its outputs again, makes its calls \
                       again under new idempotency keys, and has its dead letters dismissed";
        return Err(format!("resetting {job} {lost}, and {repeats}; add --force to do it").into());
    }
    plan.run(client).await?;
    let moves = StoredJob::describe(client, &job).await?.inputs.into_iter().map(|now| Move {
        topic: now.partition.topic().into(),
        partition: now.partition.partition(),
        from: before.inputs.iter().find(|it| it.partition == now.partition).map(|it| it.offset),
        to: now.offset,
    });
    Ok(Reset { partitions: moves.collect(), deleted_stores: stores, job })
}

impl Report for Reset {
    fn text(&self) -> String {
        let rows = self.partitions.iter().map(|Move { topic, partition, from, to }| {
            [
                Cell::text(topic),
                Cell::number(partition),
                Cell::number_if_any(*from),
                Cell::number(to),
            ]
        });
        let stores = counted(self.deleted_stores.len() as u64, "store");
        let moves = Table::new(["TOPIC", "PARTITION", "FROM", "TO"], rows).section();
        format!("{}: reset, {stores} deleted\n{moves}", escaped(&self.job))
    }
}
