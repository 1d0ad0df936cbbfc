//! What a job has on its broker: its topics and its manifest.

mod manifest;
mod records;
mod topics;

use std::sync::Arc;

use semel_client::{
    Client, Consumer, ConsumerConfig, Isolation, MissingOffset, Producer, ProducerConfig,
    TopicPartition,
};
use semel_operators::engine::{Plan, TopicSpec};

pub(crate) use records::{decode_versioned, encode_versioned, now_ms, read_to_end, unreadable};
pub(crate) use topics::JobTopic;

use crate::settings::{DEFAULT_SHARDS, Settings};
use crate::{Error, ErrorKind};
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
    /// In the order of the plan's outputs.
    pub outputs: Vec<JobTopic>,
    /// In the order of the plan's stores, with a partition for each shard.
    pub changelogs: Vec<JobTopic>,
    pub dead_letters: Option<JobTopic>,
}

impl Deployment {
    /// Checks the job against its manifest, and only then creates what it lacks.
    pub async fn prepare(
        id: String,
        plan: Plan,
        settings: Settings,
        client: Client,
    ) -> Result<Self, Error> {
        let manifest_topic = format!("{id}-manifest");
        let stored = Manifest::read(&client, &manifest_topic).await?;
        let shards =
            settings.shards.or(stored.as_ref().map(|m| m.shards)).unwrap_or(DEFAULT_SHARDS);
        let mut manifest = Manifest::of(&plan, shards, stored.as_ref());

        // A store's name has no dot, so no two jobs can arrive at the same topic.
        let changelog_names: Vec<_> =
            plan.stores().iter().map(|store| format!("{id}-changelog.{}", store.name)).collect();
        let differences = manifest.differences(stored.as_ref(), &client, &changelog_names).await?;
        if !differences.is_empty() {
            let message = format!(
                "job `{id}` does not fit its stored state: {}. Undo the change, or start afresh \
                 under another job id",
                differences.join("; ")
            );
            return Err(Error::new(ErrorKind::Incompatible, message));
        }

        let mut deployment = Self {
            inputs: ensure_all(&client, plan.inputs(), plan.outputs()).await?,
            outputs: ensure_all(&client, plan.outputs(), &[]).await?,
            changelogs: Vec::new(),
            dead_letters: None,
            plan: Arc::new(plan),
            id,
            settings,
            client,
            shards,
        };
        let client = &deployment.client;
        for (name, store) in changelog_names.iter().zip(&mut manifest.stores) {
            let changelog = JobTopic::ensure_compacted(client, name, shards).await?;
            store.changelog = changelog.incarnation;
            deployment.changelogs.push(changelog);
        }
        if deployment.plan.has_dead_letters() {
            let name = format!("{}-dead-letters", deployment.id);
            deployment.dead_letters = Some(JobTopic::ensure_roomy(client, &name).await?);
        }
        if stored.as_ref() != Some(&manifest) {
            let topic = JobTopic::ensure_compacted(client, &manifest_topic, 1).await?;
            manifest.write(&deployment.transactional_producer("rounds").await?, &topic).await?;
        }
        Ok(deployment)
    }

    /// A producer that has fenced any earlier one with this role, and aborted its open transaction.
    pub async fn transactional_producer(&self, role: &str) -> Result<Producer, Error> {
        let config = ProducerConfig::new().transactional_id(format!("{}-{role}", self.id));
        let producer = self.client.producer(config).await?;
        producer.init_transactions().await?;
        Ok(producer)
    }

    /// A consumer of committed records in the job's group.
    pub async fn group_consumer(&self) -> Result<Consumer, Error> {
        Ok(self.client.consumer(committed_from_start().group(&self.id)).await?)
    }

    pub fn input_partitions(&self) -> Vec<TopicPartition> {
        self.inputs.iter().flat_map(|topic| topic.partitions.iter().cloned()).collect()
    }

    /// The index in `inputs` of a partition's topic.
    pub fn input_index(&self, partition: &TopicPartition) -> Option<usize> {
        self.inputs.iter().position(|topic| topic.name() == partition.topic())
    }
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
