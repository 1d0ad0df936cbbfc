//! A job as its broker knows it, without its code.

use std::path::Path;

use semel_client::{Client, Offsets, ProducerConfig, TopicPartition};
use semel_operators::engine::is_pattern;

use super::export::export;
use crate::job::change::has_members;
use crate::job::manifest::Manifest;
use crate::job::notes::Notes;
use crate::job::routing::{Places, floor_at, has_places, places_topic, stored_matches};
use crate::job::topics::{
    JobTopic, OwnTopic, committed_from_start, stored_watermark, transactional_producer,
};
use crate::job::{hold_input, input_group, positions};
use crate::settings::check_job_id;
use crate::{Error, ErrorKind, Reset};

/// What a job keeps on its broker.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoredJob {
    /// The job's id.
    pub id: String,
    /// Its number of shards; none between a reset and the next run.
    pub shards: Option<u32>,
    /// Each partition that it reads.
    pub inputs: Vec<InputInfo>,
    /// The topics that it writes. Those that records choose are given as their prefix and a `*`.
    pub outputs: Vec<String>,
    /// Its stores.
    pub stores: Vec<StoreInfo>,
}

/// A job's place in one partition.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct InputInfo {
    /// The partition.
    pub partition: TopicPartition,
    /// The offset that it reads next.
    pub offset: i64,
    /// The offset after the last committed record.
    pub end_offset: i64,
    /// The partition's watermark, if it has one. It is `i64::MAX` once the input is finished.
    pub watermark_ms: Option<i64>,
}

/// One store of a job.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct StoreInfo {
    /// Its name. A step's further stores have the step's name, a dot and their part.
    pub name: String,
    /// What it is for, in words.
    pub kind: String,
    /// The [shape](crate::Key::shape) of its keys.
    pub key_shape: String,
    /// How many upgrades its values have had.
    pub version: u8,
    /// The topic that holds it.
    pub changelog: String,
}

/// Where a job that was reset starts to read.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum StartFrom {
    /// The oldest record of each partition.
    Earliest,
    /// What is written after the reset.
    Latest,
    /// Each partition's first record whose timestamp, in milliseconds since the Unix epoch, is at least this.
    TimestampMs(i64),
}

impl StoredJob {
    /// Reads a job's manifest and position.
    pub async fn describe(client: &Client, id: &str) -> Result<Self, Error> {
        let manifest = manifest(client, id).await?;
        let topics = input_topics(client, id, &manifest).await?;
        let partitions = Vec::from_iter(topics.iter().flat_map(|it| &it.partitions).cloned());
        let committed = positions::stored(client, id, &manifest, &topics).await?;
        let consumer = client.consumer(committed_from_start()).await?;
        let starts = consumer.start_offsets(&partitions).await?;
        let ends = consumer.end_offsets(&partitions).await?;
        let inputs = partitions.into_iter().map(|partition| InputInfo {
            offset: committed.get(&partition).or(starts.get(&partition)).unwrap_or(0),
            end_offset: ends.get(&partition).unwrap_or(0),
            watermark_ms: stored_watermark(&committed, &partition).filter(|&ms| ms > i64::MIN),
            partition,
        });
        let stores = manifest.stores.into_iter().map(|store| StoreInfo {
            name: store.name,
            kind: store.kind,
            key_shape: store.key_shape,
            version: store.version,
            changelog: store.changelog,
        });
        let (inputs, stores) = (inputs.collect(), stores.collect());
        Ok(Self {
            id: id.into(),
            shards: manifest.shards,
            inputs,
            outputs: manifest.outputs,
            stores,
        })
    }

    /// Runs a [`Reset`] with one position for all of the job's streams.
    pub async fn reset(client: &Client, id: &str, from: StartFrom) -> Result<(), Error> {
        Reset::new(id, from).run(client).await
    }

    /// Writes a stopped job's manifest, state, timers, watermarks and offsets to a new file, for an
    /// [`Import`](crate::Import). Returns the number of state records. The job itself is left as it is.
    ///
    /// It is refused if the job commits meanwhile, has pending calls, or has values in a repartition topic.
    pub async fn export(client: &Client, id: &str, path: impl AsRef<Path>) -> Result<u64, Error> {
        export(client, id, manifest(client, id).await?, path.as_ref()).await
    }
}

impl StartFrom {
    pub(super) async fn offsets(
        self,
        client: &Client,
        partitions: &[TopicPartition],
    ) -> Result<Offsets, Error> {
        let consumer = client.consumer(committed_from_start()).await?;
        let mut offsets = match self {
            Self::Earliest => consumer.start_offsets(partitions).await?,
            Self::Latest | Self::TimestampMs(_) => consumer.end_offsets(partitions).await?,
        };
        if let Self::TimestampMs(timestamp_ms) = self {
            for partition in partitions {
                let offset = consumer.offset_for_time(partition, timestamp_ms).await?;
                offsets.extend(offset.map(|offset| (partition.clone(), offset)));
            }
        }
        Ok(offsets)
    }
}

pub(super) async fn check_stopped(client: &Client, id: &str) -> Result<(), Error> {
    if has_members(client, id, None).await? {
        let message = format!(
            "job `{id}` is running: stop every instance, and give one that died 10 s to time out"
        );
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    Ok(())
}

/// Fences a job and deletes its state. It does not start again before [`start_at`].
pub(super) async fn clear(
    client: &Client,
    id: &str,
    mut manifest: Manifest,
) -> Result<Manifest, Error> {
    check_stopped(client, id).await?;
    transactional_producer(client, id, "rounds").await?;
    manifest.dropped.append(&mut manifest.cluster_topics);
    manifest
        .dropped
        .extend(manifest.succession.iter_mut().flat_map(|it| std::mem::take(it).topics()));
    manifest.dropped.push(positions::embedded_topic(id).name);
    manifest.dropped.extend(has_places(&manifest).then(|| places_topic(id).name));
    let (uses, rebuilds) =
        manifest.notes.take().map(|it| (it.uses, it.rebuilds)).unwrap_or_default();
    manifest.notes = Some(Notes { uses, rebuilds, ..Notes::default() });
    // Its position goes with those, and what has been read of it must not be read again.
    manifest.dropped.push(OwnTopic::returned(id).name);
    manifest.inputs.iter_mut().for_each(|input| input.first_partitions = 0);
    manifest.dropped.extend(manifest.stores.drain(..).map(|store| store.changelog));
    (manifest.shards, manifest.resetting) = (None, true);
    manifest.write(client, id).await?;
    Ok(manifest)
}

/// Stores where a job reads next, and lets it start.
pub(super) async fn start_at(
    client: &Client,
    id: &str,
    mut manifest: Manifest,
    inputs: &[JobTopic],
    mut offsets: Offsets,
) -> Result<(), Error> {
    let places = Places::first_records((client, id), &mut manifest, inputs, &offsets).await?;
    if !places.is_empty() {
        client.producer(ProducerConfig::new().idempotent(true)).await?.write_all(places).await?;
    }
    for input in &mut manifest.inputs {
        if is_pattern(&input.topic) {
            offsets.remove(&floor_at(&input.topic));
        }
        match inputs.iter().find(|topic| topic.name() == input.topic) {
            Some(topic) => input.start_at(topic, &offsets),
            None => input.first_offsets = None,
        }
    }
    hold_at(client, id, inputs, &offsets).await?;
    client.consumer(committed_from_start().group(id)).await?.commit_offsets(offsets).await?;
    manifest.resetting = false;
    manifest.write(client, id).await
}

/// Makes the built-in broker keep a job's input from these offsets on.
pub(super) async fn hold_at(
    client: &Client,
    id: &str,
    inputs: &[JobTopic],
    offsets: &Offsets,
) -> Result<(), Error> {
    if !client.is_remote() {
        client.admin().set_group_offsets(&input_group(id), offsets.clone()).await?;
        hold_input(client, id, inputs).await?;
    }
    Ok(())
}

pub(super) async fn manifest(client: &Client, id: &str) -> Result<Manifest, Error> {
    check_job_id(id)?;
    let missing =
        || Error::new(ErrorKind::UnknownJob, format!("no job `{id}` has run on this broker"));
    Manifest::read(client, id).await?.ok_or_else(missing)
}

pub(super) async fn input_topics(
    client: &Client,
    id: &str,
    manifest: &Manifest,
) -> Result<Vec<JobTopic>, Error> {
    let mut topics = Vec::new();
    for input in &manifest.inputs {
        topics.extend(JobTopic::find(client, &input.topic).await?);
    }
    topics.extend(stored_matches(client, id, manifest).await?);
    Ok(topics)
}
