//! The input of a simulation, and the process that writes it.

use std::time::Duration;

use semel_client::{Client, Offsets, Producer, ProducerConfig, ProducerRecord, TopicPartition};
use semel_operators::Topic;
use semel_operators::engine::EncodedRecord;

use super::history::Content;
use super::world::{Goal, World};
use crate::Error;
use crate::app::send::encode;
use crate::job::committed_from_start;
use crate::testing::Input;

/// Where the simulated clock starts.
const START_MS: i64 = 1_700_000_000_000;

/// The feeder's transactional id, its group, and the topic whose offset counts the records that it has fed.
pub(super) const FEEDER: &str = "semel-simulation-feeder";

#[derive(Default)]
pub(super) struct Script {
    pub records: Vec<ScriptedRecord>,
    steps: Vec<Step>,
    /// The time that all steps together let pass.
    pub duration: Duration,
}

pub(super) struct ScriptedRecord {
    pub topic: String,
    partition: Option<u32>,
    timestamp_ms: i64,
    content: Content,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

enum Step {
    FeedUpTo(usize),
    Advance(Duration),
    Finish,
}

impl Script {
    pub fn send<K: 'static, V: 'static>(
        &mut self,
        topic: &Topic<K, V>,
        records: impl Iterator<Item = Input<K, V>>,
    ) -> Result<(), Error> {
        let now_ms = START_MS + self.duration.as_millis() as i64;
        let mut encoded = EncodedRecord::default();
        for Input { key, value, partition, timestamp_ms, headers } in records {
            encode(topic, &key, value.as_ref(), &mut encoded)?;
            let of_codecs = encoded.headers().into_iter();
            let of_codecs = of_codecs.map(|(name, value)| (name.into(), value.map(Vec::from)));
            self.records.push(ScriptedRecord {
                topic: topic.name().into(),
                // A producer would spread these by how its batches happen to fall.
                partition: partition.or(encoded.key().is_none().then_some(0)),
                timestamp_ms: timestamp_ms.unwrap_or(now_ms),
                content: Content::new(encoded.key(), encoded.value()),
                headers: of_codecs.chain(headers).collect(),
            });
        }
        self.steps.push(Step::FeedUpTo(self.records.len()));
        Ok(())
    }

    pub fn advance(&mut self, time: Duration) {
        self.duration += time;
        self.steps.push(Step::Advance(time));
    }

    pub fn finish(&mut self) {
        self.steps.push(Step::Finish);
    }

    pub fn bytes(&self) -> usize {
        let size = |Content { key, value }: &Content| {
            [key, value].into_iter().flatten().map(|bytes| bytes.len()).sum::<usize>()
        };
        self.records.iter().map(|record| 8 + size(&record.content)).sum()
    }

    /// Takes the steps in turn, each once the job has done all that the one before it allows.
    pub async fn direct(&self, world: &World<'_>) {
        world.until(|| world.job_topics.get()).await;
        for (number, step) in (1..).zip(&self.steps) {
            match *step {
                Step::FeedUpTo(count) => {
                    world.set(&world.released, count);
                    world.until(|| (world.fed.get() >= count).then_some(())).await;
                }
                Step::Advance(time) => tokio::time::advance(time).await,
                Step::Finish => {}
            }
            let goal = Goal { number, finishes: matches!(step, Step::Finish) };
            loop {
                world.set(&world.goal, Some(goal));
                world.until(|| world.goal.get().is_none().then_some(())).await;
                // An instance that was fenced unawares knows how far the input is read, but not of
                // the timers that its rival has set.
                if matches!(step, Step::FeedUpTo(_)) || !world.has_had_zombie_job.get() {
                    break;
                }
                world.set(&world.ousts_zombies, true);
                world.until(|| (!world.ousts_zombies.get()).then_some(())).await;
            }
        }
    }
}

impl ScriptedRecord {
    async fn send(&self, producer: &Producer) -> Result<(), Error> {
        let mut record = ProducerRecord::new(&self.topic).timestamp(self.timestamp_ms);
        if let Some(partition) = self.partition {
            record = record.partition(partition);
        }
        if let Some(key) = &self.content.key {
            record = record.key(key);
        }
        if let Some(value) = &self.content.value {
            record = record.value(value);
        }
        let record = self.headers.iter().fold(record, |record, (name, value)| match value {
            Some(value) => record.header(name, value),
            None => record.null_header(name),
        });
        producer.send(record).await?;
        Ok(())
    }
}

/// Commits each released record once, in transactions that count them. Some it aborts, and sends again.
pub(super) async fn feed(world: &World<'_>, client: &Client) -> Result<(), Error> {
    world.until(|| world.job_topics.get()).await;
    let producer = client.producer(ProducerConfig::new().transactional_id(FEEDER)).await?;
    producer.init_transactions().await?;
    let counter = TopicPartition::new(FEEDER, 0);
    let group = client.consumer(committed_from_start().group(FEEDER)).await?;
    let committed = group.committed(std::slice::from_ref(&counter)).await?.get(&counter);
    // The broker may forget a group that has rested through a long step.
    let mut fed = committed.map_or(world.fed.get(), |count| count as usize);
    loop {
        world.set(&world.fed, fed.max(world.fed.get()));
        let released = world.until(|| Some(world.released.get()).filter(|&it| it > fed)).await;
        let most = (released - fed).min(world.conditions.chunk_records);
        let count = if world.conditions.is_clean() { most } else { world.pick(1..most + 1) };
        producer.begin_transaction()?;
        for record in &world.scenario.script.records[fed..fed + count] {
            record.send(&producer).await?;
        }
        producer
            .send_offsets(FEEDER, Offsets::from_iter([(counter.clone(), (fed + count) as i64)]))
            .await?;
        if world.mischief(4) {
            producer.flush().await?;
            world.pause().await;
            if world.mischief(2) {
                producer.abort_transaction().await?;
                world.count("aborted input");
                continue;
            }
        }
        producer.commit_transaction().await?;
        fed += count;
        world.pause().await;
    }
}
