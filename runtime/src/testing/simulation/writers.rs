//! Producers beside the job, which note each record that they send and what they learn of its fate.

use std::cell::Cell;
use std::time::Duration;

use semel_client::testing::machine::Process;
use semel_client::{
    Action, Client, Compression, Delivery, NewTopic, Producer, ProducerConfig, ProducerRecord,
    TopicPartition,
};

use super::conditions::spread;
use super::history::{Content, Event};
use super::world::World;
use crate::Error;

const KEPT: &str = "semel-simulation-kept";
const COMPACTED: &str = "semel-simulation-compacted";
const TRIMMED: &str = "semel-simulation-trimmed";

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Protocol {
    Idempotent,
    Transactional,
    /// Transactions as Kafka's own clients make them.
    Classic,
}

pub(super) fn topics() -> [NewTopic; 3] {
    [
        NewTopic::new(KEPT).partitions(2),
        NewTopic::new(COMPACTED).compacted(),
        NewTopic::new(TRIMMED).setting("retention.bytes", "512"),
    ]
}

pub(super) fn partitions() -> [TopicPartition; 4] {
    [(KEPT, 0), (KEPT, 1), (COMPACTED, 0), (TRIMMED, 0)]
        .map(|(topic, partition)| TopicPartition::new(topic, partition))
}

pub(super) fn is_compacted(partition: &TopicPartition) -> bool {
    partition.topic() == COMPACTED
}

struct Writer<'a> {
    world: &'a World<'a>,
    number: u64,
    tasks_left: &'a Cell<u32>,
}

/// A record that the history knows as sent.
struct Sent {
    partition: TopicPartition,
    key: String,
    value: Option<String>,
}

impl Protocol {
    pub const ALL: [Self; 3] = [Self::Idempotent, Self::Transactional, Self::Classic];

    pub async fn write(
        self,
        world: &World<'_>,
        process: &Process,
        tasks_left: &Cell<u32>,
    ) -> Result<(), Error> {
        let writer = Writer { world, number: world.number(), tasks_left };
        match self {
            _ if tasks_left.get() == 0 => Ok(()),
            Self::Idempotent => writer.write_plainly(process.client()).await,
            Self::Transactional => writer.write_transactions(process.client()).await,
            Self::Classic => writer.write_classically(process).await,
        }
    }
}

impl Writer<'_> {
    /// Goes on after a failed delivery, which makes the producer raise its epoch.
    async fn write_plainly(&self, client: &Client) -> Result<(), Error> {
        let (world, producer) = (self.world, client.producer(self.config()).await?);
        while self.tasks_left.get() > 0 {
            let mut deliveries = Vec::new();
            for _ in 0..world.pick(1..8) {
                let transaction = world.number();
                let sent = self.invent(transaction);
                world.record(Event::Committing(transaction));
                deliveries.push((transaction, sent.send(&producer).await?, sent));
                if world.one_in(2) {
                    world.pause().await;
                }
            }
            let mut failure = None;
            for (transaction, delivery, sent) in deliveries {
                match delivery.await {
                    Ok(delivered) => {
                        self.acknowledge(&sent, delivered.offset);
                        world.record(Event::Committed(transaction));
                    }
                    Err(error) => failure = Some(self.note_failure(transaction, error)),
                }
            }
            match failure {
                None => self.complete_task(),
                Some(error) if world.one_in(4) => return Err(error.into()),
                Some(_) => world.pause().await,
            }
        }
        Ok(())
    }

    async fn write_transactions(&self, client: &Client) -> Result<(), Error> {
        let (world, (id, timeout)) = (self.world, self.transactional_id("writer"));
        let config = self.config().transactional_id(id).transaction_timeout(timeout);
        let producer = client.producer(config).await?;
        producer.init_transactions().await?;
        while self.tasks_left.get() > 0 {
            let transaction = world.number();
            producer.begin_transaction()?;
            for _ in 0..world.pick(1..6) {
                let sent = self.invent(transaction);
                let delivery = sent.send(&producer).await?;
                // The checker must know where a tombstone was.
                if sent.value.is_none() || world.one_in(3) {
                    self.acknowledge(&sent, delivery.await?.offset);
                }
            }
            if world.mischief(4) {
                producer.flush().await?;
                world.record(Event::Aborted(transaction));
                producer.abort_transaction().await?;
                continue;
            }
            world.record(Event::Committing(transaction));
            match producer.commit_transaction().await {
                Ok(()) => self.complete(transaction).await,
                Err(error) if error.action() == Action::Abort => {
                    world.record(Event::Aborted(transaction));
                    producer.abort_transaction().await?;
                }
                Err(error) => return Err(self.note_failure(transaction, error).into()),
            }
        }
        Ok(())
    }

    async fn write_classically(&self, process: &Process) -> Result<(), Error> {
        let (world, (id, timeout)) = (self.world, self.transactional_id("classic"));
        let mut producer = process.classic_producer();
        producer.init(&id, timeout).await?;
        while self.tasks_left.get() > 0 {
            let transaction = world.number();
            for _ in 0..world.pick(1..4) {
                let sent = self.invent(transaction);
                let (key, value) = (sent.key.as_bytes(), sent.value());
                self.acknowledge(&sent, Some(producer.write(&sent.partition, key, value).await?));
            }
            if world.mischief(4) {
                world.record(Event::Aborted(transaction));
                producer.end(false).await?;
            } else {
                world.record(Event::Committing(transaction));
                producer.end(true).await?;
                self.complete(transaction).await;
            }
        }
        Ok(())
    }

    fn config(&self) -> ProducerConfig {
        let rng = &mut *self.world.rng.borrow_mut();
        let config = ProducerConfig::new()
            .batch_bytes(spread(rng, 64..=64 << 10) as usize)
            .compression(if rng.u8(..8) == 0 { Compression::Snappy } else { Compression::None });
        match !self.world.is_calm.get() && rng.bool() {
            true => config.delivery_timeout(Duration::from_millis(spread(rng, 8..=1000))),
            false => config,
        }
    }

    /// Under an id of its own nobody takes over from it, and only the timeout ends what it leaves open.
    fn transactional_id(&self, kind: &str) -> (String, Duration) {
        let suffix = if self.world.one_in(4) { self.number } else { 0 };
        let timeout_ms = spread(&mut self.world.rng.borrow_mut(), 200..=10_000);
        (format!("semel-simulation-{kind}-{suffix}"), Duration::from_millis(timeout_ms))
    }

    fn invent(&self, transaction: u64) -> Sent {
        let (world, partitions) = (self.world, partitions());
        let partition = match world.one_in(4) {
            true => TopicPartition::new(COMPACTED, 0),
            false => partitions[world.pick(0..partitions.len())].clone(),
        };
        let first_key = world.deleted_keys.get();
        // A key gets one tombstone at most, so that no two records are alike.
        let (key, value) = if is_compacted(&partition) && world.one_in(4) {
            world.deleted_keys.set(first_key + 1);
            (first_key, None)
        } else {
            // A large batch takes another way into its segment.
            let padding = if world.one_in(200) { 33 << 10 } else { world.pick(0..400) };
            let value = format!("w{}{}", world.number(), " ".repeat(padding));
            (first_key + world.pick(0..2), Some(value))
        };
        let sent = Sent { partition, key: format!("k{key}"), value };
        let (partition, content) = (sent.partition.clone(), sent.content());
        world.record(Event::Sent { writer: self.number, transaction, partition, content });
        sent
    }

    fn acknowledge(&self, sent: &Sent, offset: Option<i64>) {
        let (partition, content) = (sent.partition.clone(), sent.content());
        let offset = offset.expect("these producers ask for acknowledgements");
        self.world.record(Event::Acknowledged { partition, offset, content });
    }

    fn note_failure(&self, transaction: u64, error: semel_client::Error) -> semel_client::Error {
        self.world.count("failed delivery or commit");
        if error.action() != Action::OutcomeUnknown {
            self.world.record(Event::Aborted(transaction));
        }
        error
    }

    async fn complete(&self, transaction: u64) {
        self.world.record(Event::Committed(transaction));
        self.complete_task();
        self.world.pause().await;
    }

    fn complete_task(&self) {
        self.world.set(self.tasks_left, self.tasks_left.get().saturating_sub(1));
    }
}

impl Sent {
    fn content(&self) -> Content {
        Content::new(Some(self.key.as_bytes()), self.value())
    }

    fn value(&self) -> Option<&[u8]> {
        self.value.as_deref().map(str::as_bytes)
    }

    async fn send(&self, producer: &Producer) -> Result<Delivery, Error> {
        let record = ProducerRecord::new(self.partition.topic()).key(&self.key);
        let record = self.value.iter().fold(record, |record, value| record.value(value));
        Ok(producer.send(record.partition(self.partition.partition())).await?)
    }
}
