//! A broker with two topics, and short ways to write and read them.

use std::fmt::Debug;
use std::time::Duration;

use semel_client::testing::{self, Faults};
use semel_client::*;

pub const MS: Duration = Duration::from_millis(1);
pub const SECOND: Duration = Duration::from_secs(1);
pub const NOTHING: [&str; 0] = [];

pub struct Rig {
    /// Reaches the broker directly.
    pub direct: Client,
    /// Reaches it through `faults`.
    pub client: Client,
    pub faults: Faults,
}

impl Rig {
    /// Topics `in` and `out`, with three partitions each.
    pub async fn new() -> Self {
        Self::seeded(0).await
    }

    pub async fn seeded(seed: u64) -> Self {
        let (direct, faults) = (testing::in_memory(seed), Faults::new());
        for name in ["in", "out"] {
            direct.admin().create_topic(NewTopic::new(name).partitions(3)).await.unwrap();
        }
        Self { client: faults.wrap(&direct).unwrap(), direct, faults }
    }

    pub fn power_cut(&mut self) {
        self.direct = testing::power_cut(&self.direct).unwrap();
        self.client = self.faults.wrap(&self.direct).unwrap();
    }

    pub async fn producer(&self, config: ProducerConfig) -> Producer {
        self.client.producer(config).await.unwrap()
    }

    /// An initialised producer with this transactional id.
    pub async fn owner(&self, id: &str) -> Producer {
        self.owner_with(ProducerConfig::new().transactional_id(id)).await
    }

    pub async fn owner_with(&self, config: ProducerConfig) -> Producer {
        let producer = self.producer(config).await;
        producer.init_transactions().await.unwrap();
        producer
    }

    pub async fn consumer(&self, config: ConsumerConfig, at: &[TopicPartition]) -> Consumer {
        let mut consumer = self.client.consumer(config).await.unwrap();
        consumer.assign(at).await.unwrap();
        consumer
    }

    /// Writes each value as a batch of its own, without faults.
    pub async fn fill(&self, at: &TopicPartition, values: &[impl AsRef<str>]) {
        let producer = self.direct.producer(ProducerConfig::new()).await.unwrap();
        for value in values {
            send(&producer, at, value.as_ref()).await.await.unwrap();
        }
    }

    /// Every record that can be read now, without faults.
    pub async fn records(&self, at: &TopicPartition, isolation: Isolation) -> Vec<ConsumerRecord> {
        let config = ConsumerConfig::new().isolation(isolation);
        let mut consumer = self.direct.consumer(config).await.unwrap();
        consumer.assign([at]).await.unwrap();
        drain(&mut consumer).await
    }

    /// Where group `g` stands.
    pub async fn state(&self) -> GroupState {
        self.direct.admin().describe_group("g").await.unwrap().state
    }

    pub async fn committed(&self, at: &TopicPartition) -> Vec<String> {
        self.records(at, Isolation::ReadCommitted).await.iter().map(text).collect()
    }

    pub async fn everything(&self, at: &TopicPartition) -> Vec<String> {
        self.records(at, Isolation::ReadUncommitted).await.iter().map(text).collect()
    }
}

pub fn input(partition: u32) -> TopicPartition {
    TopicPartition::new("in", partition)
}

pub fn out(partition: u32) -> TopicPartition {
    TopicPartition::new("out", partition)
}

pub fn read_committed() -> ConsumerConfig {
    ConsumerConfig::new().isolation(Isolation::ReadCommitted)
}

pub fn record<'a>(at: &'a TopicPartition, value: &'a str) -> ProducerRecord<'a> {
    ProducerRecord::new(at.topic()).partition(at.partition()).value(value)
}

pub async fn send(producer: &Producer, at: &TopicPartition, value: &str) -> Delivery {
    producer.send(record(at, value)).await.unwrap()
}

/// Begins a transaction and gets one record into the log.
pub async fn begin_with(producer: &Producer, at: &TopicPartition, value: &str) {
    producer.begin_transaction().unwrap();
    send(producer, at, value).await.await.unwrap();
}

/// Reads until a virtual millisecond passes without a record.
pub async fn drain(consumer: &mut Consumer) -> Vec<ConsumerRecord> {
    let mut records = Vec::new();
    while let Ok(record) = tokio::time::timeout(MS, consumer.recv()).await {
        records.push(record.unwrap());
    }
    records
}

pub fn text(record: &ConsumerRecord) -> String {
    String::from_utf8(record.value.as_deref().unwrap().into()).unwrap()
}

pub fn numbers(range: std::ops::Range<usize>) -> Vec<String> {
    range.map(|number| number.to_string()).collect()
}

#[track_caller]
pub fn failure<T: Debug>(result: Result<T, Error>) -> (ErrorKind, Action) {
    let error = result.unwrap_err();
    (error.kind(), error.action())
}

#[track_caller]
pub fn assert_says<T: Debug>(result: Result<T, Error>, kind: ErrorKind, phrases: &[&str]) {
    let error = result.unwrap_err();
    assert_eq!(error.kind(), kind, "{error}");
    for phrase in phrases {
        assert!(error.to_string().contains(phrase), "{error} lacks {phrase:?}");
    }
}
