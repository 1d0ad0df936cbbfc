//! What a job has on its broker: its topics and its manifest.

mod change;
mod manifest;
mod records;
mod stored;
mod topics;

use std::ops::Range;
use std::sync::Arc;

use semel_client::{
    Client, Consumer, ConsumerConfig, Isolation, MissingOffset, Producer, ProducerConfig,
    TopicPartition,
};
use semel_operators::engine::{Plan, TopicSpec};

use tokio::sync::Mutex;

pub(crate) use change::misread;
pub(crate) use records::{
    decode_versioned, encode_versioned, now_ms, read_batch_at, read_batches, read_to_end,
    stored_watermark, unreadable, watermark_metadata,
};
pub use stored::{InputInfo, StartFrom, StoreInfo, StoredJob};
pub(crate) use topics::JobTopic;

use crate::Error;
use crate::settings::{DEFAULT_SHARDS, Settings};
use manifest::Manifest;

/// Enough for a few passes. More would only push the records out of the processor's cache.
const FETCH_BYTES: usize = 4 << 20;

/// A job joined to a broker. It does not change while the job runs.
pub(crate) struct Deployment {
    pub id: String,
    pub plan: Arc<Plan>,
    pub settings: Settings,
    pub client: Client,
    pub shards: u32,
    /// In the order of the plan's inputs.
    pub inputs: Vec<JobTopic>,
    /// The partitions of the inputs, in order. The driver knows each by its index here.
    pub slots: Vec<Slot>,
    /// In the order of the plan's outputs.
    pub outputs: Vec<JobTopic>,
    /// In the order of the plan's stores, with a partition for each shard.
    pub changelogs: Vec<JobTopic>,
    pub dead_letters: Option<JobTopic>,
    unrecorded: Mutex<Option<Manifest>>,
}

/// An input partition.
pub(crate) struct Slot {
    /// The index in the plan's inputs of its topic.
    pub input: usize,
    pub partition: TopicPartition,
}

impl Deployment {
    /// Checks the job against its manifest, and only then creates what it lacks.
    pub async fn prepare(
        id: String,
        plan: Plan,
        settings: Settings,
        client: Client,
    ) -> Result<Self, Error> {
        let stored = Manifest::read(&client, &id).await?;
        let mut manifest =
            change::plan(&client, &id, &plan, settings.shards, stored.as_ref()).await?;
        let shards = manifest.shards.unwrap_or(DEFAULT_SHARDS);
        manifest.shards = Some(shards);

        let inputs = ensure_all(&client, plan.inputs(), plan.outputs()).await?;
        let outputs = ensure_all(&client, plan.outputs(), &[]).await?;
        let mut changelogs = Vec::new();
        for store in &mut manifest.stores {
            let changelog = JobTopic::ensure_compacted(&client, &store.changelog, shards).await?;
            store.incarnation = changelog.incarnation;
            changelogs.push(changelog);
        }
        let dead_letters = match plan.has_dead_letters() {
            true => Some(JobTopic::ensure_roomy(&client, &format!("{id}-dead-letters")).await?),
            false => None,
        };
        let slots = inputs.iter().enumerate().flat_map(|(input, topic)| {
            topic
                .partitions
                .iter()
                .map(move |partition| Slot { input, partition: partition.clone() })
        });
        let is_recorded = stored.as_ref() == Some(&manifest) && manifest.dropped.is_empty();
        Ok(Self {
            slots: slots.collect(),
            unrecorded: Mutex::new((!is_recorded).then_some(manifest)),
            plan: Arc::new(plan),
            id,
            settings,
            client,
            shards,
            inputs,
            outputs,
            changelogs,
            dead_letters,
        })
    }

    /// Stores the manifest if it has changed. This must come before the first round.
    pub async fn record_manifest(&self) -> Result<(), Error> {
        let mut unrecorded = self.unrecorded.lock().await;
        if let Some(manifest) = &mut *unrecorded {
            manifest.write(&self.client, &self.id).await?;
        }
        *unrecorded = None;
        Ok(())
    }

    /// A producer that has fenced any earlier one with this role, and aborted its open transaction.
    pub async fn transactional_producer(&self, role: &str) -> Result<Producer, Error> {
        transactional_producer(&self.client, &self.id, role).await
    }

    /// A consumer of committed records in the job's group.
    pub async fn group_consumer(&self) -> Result<Consumer, Error> {
        Ok(self.client.consumer(committed_from_start().group(&self.id)).await?)
    }

    pub fn input_partitions(&self) -> Vec<TopicPartition> {
        self.slots.iter().map(|slot| slot.partition.clone()).collect()
    }

    /// The index in `inputs` of a partition's topic.
    pub fn input_index(&self, partition: &TopicPartition) -> Option<usize> {
        self.inputs.iter().position(|topic| topic.name() == partition.topic())
    }

    /// The indexes in `slots` of an input's partitions.
    pub fn slots_of(&self, input: usize) -> Range<usize> {
        let start = self.slots.partition_point(|slot| slot.input < input);
        start..start + self.inputs[input].partitions.len()
    }

    pub fn slot_of(&self, partition: &TopicPartition) -> Option<usize> {
        self.slots_of(self.input_index(partition)?).nth(partition.partition() as usize)
    }
}

async fn transactional_producer(client: &Client, job: &str, role: &str) -> Result<Producer, Error> {
    let producer =
        client.producer(ProducerConfig::new().transactional_id(format!("{job}-{role}"))).await?;
    producer.init_transactions().await?;
    Ok(producer)
}

pub(crate) fn committed_from_start() -> ConsumerConfig {
    ConsumerConfig::new()
        .isolation(Isolation::ReadCommitted)
        .missing_offset(MissingOffset::Earliest)
        .fetch_bytes(FETCH_BYTES)
}

async fn ensure_all(
    client: &Client,
    specs: &[TopicSpec],
    other_uses: &[TopicSpec],
) -> Result<Vec<JobTopic>, Error> {
    let mut topics = Vec::new();
    for spec in specs {
        let mut merged = spec.clone();
        other_uses
            .iter()
            .filter(|other| other.name == spec.name)
            .for_each(|other| merged.merge(other));
        topics.push(JobTopic::ensure(client, &merged).await?);
    }
    Ok(topics)
}
