//! `semel produce`.

mod input;
mod packer;

use std::fmt::Display;
use std::path::PathBuf;
use std::pin::{Pin, pin};
use std::time::Duration;

use clap::Args;
use clap::builder::{PossibleValuesParser, TypedValueParser};
use futures::FutureExt;
use semel::cli::process::{Failure, say, stop_signal};
use semel::cli::{FormatArgs, RegistryArgs};
use semel::internal::{Column, UntypedFile};
use semel::{Encoding, FileFormat, FileSource};
use semel_storage::batch::Compression;
use serde::Serialize;
use tokio::task::spawn_blocking;
use tokio::time::{Instant, sleep, timeout};

use self::input::Input;
use self::packer::{Layout, Packer};
use crate::kafka::topics::{self, Topic};
use crate::kafka::{self, Cluster, Producer};
use crate::output::{Format, Report, counted};
use crate::registry::{Encoders, Schemas};
use crate::target::{IfMissing, Target, duration};

/// Kafka's default for `max.message.bytes`.
const USUAL_BATCH_LIMIT: usize = (1 << 20) + 12;
const PROGRESS_INTERVAL: Duration = Duration::from_secs(5);
/// How long a load that is ending early waits for the broker.
const STOP_WAIT: Duration = Duration::from_secs(5);

#[derive(Args)]
pub struct Produce {
    /// The topic; created if it is missing and the broker allows that
    topic: String,
    /// Files, directories or globs; - is standard input. Text, unless named .csv, .tsv, .json or .jsonl
    #[arg(value_name = "FILE", default_value = "-")]
    files: Vec<PathBuf>,
    /// Write all the lines or none, in one transaction
    #[arg(long)]
    atomic: bool,
    /// The transaction's id; a later run with the same one aborts what this one leaves open
    #[arg(long, value_name = "ID", requires = "atomic")]
    transactional_id: Option<String>,
    /// How long the transaction may stay open
    #[arg(long, value_name = "TIME", requires = "atomic", default_value = "1m", value_parser = duration)]
    transaction_timeout: Duration,
    /// How to compress the records
    #[arg(long, value_name = "CODEC", default_value = "none", value_parser = codec())]
    compression: Compression,
    /// Of files with no byte-order mark; utf-8 keeps the bytes as they are [default: UTF-8]
    #[arg(long, value_name = "NAME")]
    encoding: Option<Encoding>,
    /// Columns that a table must have, each as NAME, NAME:text or NAME:number [default: by content]
    #[arg(long, value_name = "LIST", value_delimiter = ',')]
    columns: Vec<Column>,
    #[command(flatten)]
    layout: Layout,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    reading: FormatArgs,
    #[command(flatten)]
    registry: RegistryArgs,
    #[command(flatten)]
    schemas: Schemas,
}

fn codec() -> impl TypedValueParser<Value = Compression> {
    PossibleValuesParser::new(["none", "gzip", "snappy", "lz4", "zstd"]).map(|name| match &*name {
        "gzip" => Compression::Gzip,
        "snappy" => Compression::Snappy,
        "lz4" => Compression::Lz4,
        "zstd" => Compression::Zstd,
        _ => Compression::None,
    })
}

#[derive(Serialize)]
struct Written {
    topic: String,
    records: u64,
}

impl Report for Written {
    fn text(&self) -> String {
        format!("{}: wrote {}\n", self.topic, counted(self.records, "record"))
    }
}

/// A load under way.
struct Load<'a> {
    producer: Producer<'a>,
    packer: Packer<'a>,
    compression: Compression,
    acknowledged: u64,
    /// The records of a write that failed, any of which the broker may have kept.
    in_doubt: u64,
    /// When progress was last shown. Standard input may never end, so it has none.
    shown_at: Option<Instant>,
}

enum Ending {
    Complete,
    Stopped,
}

impl Produce {
    pub async fn run(mut self) -> Result<(), Failure> {
        self.target = self.target.with_cleaning();
        let mut files = self.sources()?;
        let encoders =
            Encoders::new(&self.registry, &self.schemas, &self.topic, self.layout.has_keys());
        self.layout.encoders = encoders.await?.map(std::sync::Arc::new);
        if let Some(encoders) = &self.layout.encoders {
            files.iter_mut().for_each(|file| file.declare(encoders.columns()));
        }
        let records =
            self.target.with(IfMissing::Create, async |it| self.load(it, files).await).await?;
        self.format.print(&Written { topic: self.topic, records })
    }

    /// Finds a mistyped name before anything is written.
    fn sources(&self) -> Result<Vec<UntypedFile>, Failure> {
        let mut files = Vec::new();
        for path in &self.files {
            let mut source = FileSource::untyped(path, self.columns.clone());
            if self.layout.has_keys() {
                source = source.format(FileFormat::Text);
            } else if !self.columns.is_empty() {
                source = source.format(FileFormat::Csv);
            }
            source = self.encoding.into_iter().fold(source, FileSource::encoding);
            files.extend(self.reading.apply(source).each_file()?);
        }
        Ok(files)
    }

    async fn load(&self, cluster: &Cluster, files: Vec<UntypedFile>) -> Result<u64, Failure> {
        let topic = self.topic(cluster).await?;
        let packer = Packer::new(&self.layout, &topic, self.batch_limit(cluster).await?)?;
        let id = self.transactional_id();
        let transaction = self.atomic.then_some((id.as_str(), self.transaction_timeout));
        let producer = Producer::start(cluster, transaction).await?;
        let shown_at = self.files.iter().all(|it| it != "-").then(Instant::now);
        let mut load = Load {
            producer,
            packer,
            compression: self.compression,
            acknowledged: 0,
            in_doubt: 0,
            shown_at,
        };

        let (signal, same_signal) = (pin!(stop_signal()?), stop_signal()?);
        let ending = tokio::select! {
            ending = load.read_files(files, !self.atomic, signal) => ending,
            () = same_signal.then(|()| sleep(STOP_WAIT)) => Err("stopped during a write".into()),
        };
        let Load { producer, acknowledged, in_doubt, .. } = load;
        match (ending, self.atomic) {
            (Ok(_), false) => Ok(acknowledged),
            (Ok(Ending::Complete), true) => Ok(producer.end(true).await.map(|()| acknowledged)?),
            (Ok(Ending::Stopped), true) => Err(abort(producer, "stopped before the end").await),
            (Err(cause), true) => Err(abort(producer, cause).await),
            (Err(cause), false) if acknowledged + in_doubt == 0 => {
                Err(format!("{cause}. Nothing is written").into())
            }
            (Err(cause), false) => {
                let doubt = (in_doubt > 0).then(|| format!(", and perhaps up to {in_doubt} more"));
                let (written, doubt) = (counted(acknowledged, "record"), doubt.unwrap_or_default());
                Err(format!("{cause}. Before that, it wrote {written}{doubt}").into())
            }
        }
    }

    async fn topic(&self, cluster: &Cluster) -> kafka::Result<Topic> {
        if let Some(topic) = topics::find(cluster, &self.topic).await? {
            return Ok(topic);
        }
        let topic = topics::create_by_use(cluster, &self.topic).await?;
        say(&format!("note: created the topic {}", topic.name));
        Ok(topic)
    }

    /// Also refuses what the topic's settings rule out, before anything is written.
    async fn batch_limit(&self, cluster: &Cluster) -> Result<usize, Failure> {
        // A user may be allowed to write but not to see the settings. The broker checks anyway.
        let settings = topics::settings(cluster, &self.topic).await.unwrap_or_default();
        let value = |name: &str| settings.iter().find(|it| it.name == name)?.value.as_deref();
        if !self.layout.has_keys()
            && value("cleanup.policy").is_some_and(|it| it.contains("compact"))
        {
            let topic = &self.topic;
            return Err(
                format!("{topic} is compacted, so records need keys; add --key-separator").into()
            );
        }
        Ok(value("max.message.bytes").and_then(|it| it.parse().ok()).unwrap_or(USUAL_BATCH_LIMIT))
    }

    fn transactional_id(&self) -> String {
        match &self.transactional_id {
            Some(id) => id.clone(),
            // The directory's lock rules out another load, so what this id has open was left by a crash.
            None if self.target.is_directory() => "semel-produce".into(),
            None => format!("semel-produce-{:016x}", fastrand::u64(..)),
        }
    }
}

async fn abort(producer: Producer<'_>, cause: impl Display) -> Failure {
    // If this fails, the transaction's timeout does the same.
    let _ = timeout(STOP_WAIT, producer.end(false)).await;
    format!("{cause}. Nothing is committed").into()
}

impl Load<'_> {
    /// A signal is heard between writes, so that the count of what was written is true.
    async fn read_files(
        &mut self,
        mut files: Vec<UntypedFile>,
        checks_first: bool,
        mut signal: Pin<&mut impl Future<Output = ()>>,
    ) -> Result<Ending, Failure> {
        // Nothing keeps a position, so the run after a refusal would repeat what this one had written.
        if checks_first {
            let (layout, limit) = (self.packer.layout.clone(), self.packer.max_batch_bytes);
            let checked = spawn_blocking(move || {
                let headers = layout.headers();
                let check = |line: &[u8]| layout.record(line, &headers, limit).map(drop);
                files.iter_mut().try_for_each(|file| file.check(limit, check)).map(|()| files)
            });
            files = tokio::select! {
                () = &mut signal => return Ok(Ending::Stopped),
                checked = checked => checked??,
            };
        }
        for file in &files {
            let mut input = Input::open(file, self.packer.max_batch_bytes)?;
            while !input.is_spent() {
                tokio::select! {
                    biased;
                    () = &mut signal => return Ok(Ending::Stopped),
                    filled = input.fill() => filled?,
                }
                // The lines before a bad one are written before it is reported.
                let packed = self.packer.pack(&mut input);
                self.flush().await?;
                packed?;
                if self.shown_at.is_some_and(|at| at.elapsed() >= PROGRESS_INTERVAL) {
                    say(&format!("note: {} so far", counted(self.acknowledged, "record")));
                    self.shown_at = Some(Instant::now());
                }
            }
        }
        Ok(Ending::Complete)
    }

    async fn flush(&mut self) -> kafka::Result<()> {
        while let Some(batches) = self.packer.next_write() {
            self.in_doubt = batches.values().map(|it| it.len() as u64).sum();
            self.producer.write(batches, self.compression).await?;
            self.acknowledged += std::mem::take(&mut self.in_doubt);
        }
        Ok(())
    }
}
