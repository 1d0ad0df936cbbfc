//! What the public clients need from a broker, at the level of a whole Kafka client library:
//! batching, sequences and retries lie below it. The traits are private, which seals them.

use std::any::Any;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use crate::consumer::{ConsumerConfig, FetchedBatch};
use crate::error::Result;
use crate::offsets::Offsets;
use crate::producer::{Delivery, ProducerRecord, ProducerSettings, RecordBuffer};
use crate::topic::{NewTopic, TopicInfo, TopicPartition};

/// Records that a job has encoded, by destination.
pub(crate) type Writes = Vec<(TopicPartition, RecordBuffer)>;

/// The offset after the last record of each of some [`Writes`].
pub(crate) type Written = Vec<(TopicPartition, i64)>;

#[async_trait]
pub(crate) trait Backend: Any + Send + Sync {
    async fn writer(&self, settings: ProducerSettings) -> Result<Box<dyn Writer>>;
    async fn reader(&self, config: &ConsumerConfig) -> Result<Arc<dyn Reader>>;
    async fn create_topic(&self, topic: NewTopic) -> Result<TopicInfo>;
    async fn delete_topic(&self, name: &str) -> Result<()>;
    async fn describe_topic(&self, name: &str) -> Result<TopicInfo>;
    async fn list_topics(&self) -> Result<Vec<TopicInfo>>;
    /// What a group has committed, without waiting for open transactions.
    async fn group_offsets(&self, group: &str) -> Result<Offsets>;
    /// The wall clock, in milliseconds since the Unix epoch.
    fn now_ms(&self) -> i64;
    async fn close(&self) -> Result<()>;
}

/// The working half of a `Producer`, whose methods of the same names give the contract.
#[async_trait]
pub(crate) trait Writer: Send + Sync {
    async fn send(&self, record: ProducerRecord<'_>) -> Result<Delivery>;
    async fn write_all(&self, writes: Writes) -> Result<Written>;
    async fn flush(&self) -> Result<()>;
    async fn init_transactions(&self) -> Result<()>;
    fn begin_transaction(&self) -> Result<()>;
    async fn send_offsets(&self, group: &str, offsets: Offsets) -> Result<()>;
    async fn commit_transaction(&self) -> Result<()>;
    async fn abort_transaction(&self) -> Result<()>;
    async fn transact(&self, writes: Writes, offsets: Option<(&str, Offsets)>) -> Result<Written>;
    async fn close(&self) -> Result<()>;
}

/// The working half of a `Consumer`, which keeps the positions itself.
#[async_trait]
pub(crate) trait Reader: Send + Sync {
    /// Reads from these positions, earlier ones first, and answers in the same order. It waits
    /// up to `max_wait` for any position to be able to move. Dropping the call loses nothing.
    async fn fetch(
        &self,
        from: &[(TopicPartition, i64)],
        max_wait: Duration,
    ) -> Result<Vec<Fetched>>;
    /// The offset of `place` in each partition that has one.
    async fn locate(&self, partitions: &[TopicPartition], place: Place) -> Result<Offsets>;
    /// The group's offsets, once no open transaction holds any of them.
    async fn committed(&self, group: &str, partitions: &[TopicPartition]) -> Result<Offsets>;
    async fn commit(&self, group: &str, offsets: Offsets) -> Result<()>;
}

/// A place in a partition.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Place {
    Start,
    /// As far as the reader's isolation lets it read.
    End,
    Time(i64),
}

/// What a fetch found in one partition.
#[derive(Debug)]
pub(crate) struct Fetched {
    /// The batches to show, none of them empty.
    pub batches: Vec<FetchedBatch>,
    /// Where to fetch next: past `batches` and whatever was skipped after them.
    pub next_offset: i64,
    /// How far the reader may read at present.
    pub end_offset: i64,
}
