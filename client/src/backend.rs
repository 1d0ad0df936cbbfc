//! What the public clients need from a broker, at the level of a whole Kafka client library:
//! batching, sequences and retries lie below it. The traits are private, which seals them.

use std::any::Any;
use std::collections::BTreeSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::oneshot;

use crate::address::Address;
use crate::error::{Error, ErrorKind, Result};
use crate::info::{
    GroupInfo, GroupListing, HeldPartition, Hold, PartitionStorage, ProducerInfo, TransactionInfo,
};
use crate::offsets::Offsets;
use crate::reading::{ConsumerConfig, FetchedBatch, GroupMetadata, MemberSettings, Proof};
use crate::topic::{NewTopic, TopicInfo, TopicPartition, TopicSetting};
use crate::writing::{Delivery, ProducerRecord, ProducerSettings, RecordBuffer};

/// Records that a job has encoded, by destination.
pub(crate) type Writes = Vec<(TopicPartition, RecordBuffer)>;

/// The offset after the last record of each of some [`Writes`].
pub(crate) type Written = Vec<(TopicPartition, i64)>;

#[async_trait]
pub(crate) trait Backend: Any + Send + Sync {
    async fn writer(&self, settings: ProducerSettings) -> Result<Box<dyn Writer>>;
    async fn reader(&self, config: &ConsumerConfig) -> Result<Arc<dyn Reader>>;
    fn administrator(&self) -> Arc<dyn Administrator>;
    /// The wall clock, in milliseconds since the Unix epoch.
    fn now_ms(&self) -> i64;
    /// Whether other processes can reach the broker's groups as equals, so that a job may have several
    /// instances.
    fn is_remote(&self) -> bool {
        false
    }
    fn address(&self) -> Option<Address> {
        None
    }
    fn topics_version(&self) -> Option<u64> {
        None
    }
    async fn back_up(&self, _to: PathBuf) -> Result<()> {
        Err(built_in_only("be backed up"))
    }
    async fn close(&self) -> Result<()>;
}

/// The working half of an `Admin`, whose methods of the same names give the contract.
#[async_trait]
pub(crate) trait Administrator: Send + Sync {
    async fn create_topic(&self, topic: NewTopic) -> Result<TopicInfo>;
    async fn delete_topic(&self, name: &str) -> Result<()>;
    async fn describe_topic(&self, name: &str) -> Result<TopicInfo>;
    async fn topic_incarnation(&self, name: &str) -> Result<u128> {
        Ok(self.describe_topic(name).await?.incarnation)
    }
    async fn list_topics(&self) -> Result<Vec<TopicInfo>>;
    async fn topic_sizes(&self) -> Result<Vec<(String, u32)>> {
        Ok(self.list_topics().await?.into_iter().map(|it| (it.name, it.partitions)).collect())
    }
    async fn grow_topic(&self, name: &str, partitions: u32) -> Result<()>;
    async fn topic_settings(&self, name: &str) -> Result<Vec<TopicSetting>>;
    async fn alter_topic(&self, name: &str, changes: &[(&str, Option<&str>)]) -> Result<()>;
    async fn delete_records(&self, partition: &TopicPartition, before: Option<i64>) -> Result<i64>;
    async fn list_groups(&self) -> Result<Vec<GroupListing>>;
    async fn describe_group(&self, group: &str) -> Result<GroupInfo>;
    async fn delete_group(&self, group: &str) -> Result<()>;
    async fn remove_static_member(&self, group: &str, instance_id: &str) -> Result<()>;
    async fn group_offsets(&self, group: &str) -> Result<Offsets>;
    async fn set_group_offsets(&self, group: &str, offsets: Offsets) -> Result<()>;
    async fn delete_group_offsets(&self, group: &str, partitions: &[TopicPartition]) -> Result<()>;
    /// One transactional id, or all of them.
    async fn describe_transactions(&self, id: Option<&str>) -> Result<Vec<TransactionInfo>>;
    async fn describe_producers(&self, partition: &TopicPartition) -> Result<Vec<ProducerInfo>>;
    async fn abort_transaction(&self, seen: &TransactionInfo) -> Result<()>;
    async fn hold(&self, _group: &str, _hold: Hold) -> Result<Vec<HeldPartition>> {
        Err(built_in_only("hold topics"))
    }
    async fn describe_storage(&self) -> Result<Vec<PartitionStorage>> {
        Err(built_in_only("describe its storage"))
    }
}

fn built_in_only(action: &str) -> Error {
    Error::new(ErrorKind::Unsupported, format!("only a broker in this process can {action}"))
}

/// The working half of a `Producer`, whose methods of the same names give the contract.
#[async_trait]
pub(crate) trait Writer: Send + Sync {
    async fn send(&self, record: ProducerRecord<'_>) -> Result<Delivery>;
    async fn write_all(&self, writes: Writes) -> Result<Written>;
    async fn flush(&self) -> Result<()>;
    async fn init_transactions(&self) -> Result<()>;
    fn begin_transaction(&self) -> Result<()>;
    /// It must [`claim`](GroupMetadata::claim) the group, and doom the transaction if that fails.
    async fn send_offsets(&self, group: GroupMetadata, offsets: Offsets) -> Result<()>;
    async fn commit_transaction(&self) -> Result<()>;
    async fn abort_transaction(&self) -> Result<()>;
    async fn transact(
        &self,
        writes: Writes,
        offsets: Option<(GroupMetadata, Offsets)>,
    ) -> Result<Written>;
    fn is_spent(&self) -> bool {
        false
    }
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
    /// Commits as a consumer that assigns its own partitions.
    async fn commit(&self, group: &str, offsets: Offsets) -> Result<()>;
    async fn join(
        &self,
        settings: MemberSettings,
        topics: BTreeSet<Arc<str>>,
    ) -> Result<Box<dyn Membership>>;
}

/// A consumer's place in its group, which is kept up in the background. Dropping it leaves the
/// group as `leave(false)` does.
#[async_trait]
pub(crate) trait Membership: Send + Sync {
    /// Calling it shows that the consumer is alive. An error is final.
    fn poll_change(&self, context: &mut Context<'_>) -> Poll<Result<Change>>;
    /// It shows no generation that began after a loss until `poll_change` can give that loss.
    fn proof(&self) -> Proof;
    async fn commit(&self, offsets: Offsets) -> Result<()>;
    /// Unless it is `for_good`, a static member keeps its place.
    async fn leave(&self, for_good: bool) -> Result<()>;
}

/// What a group decides about one member's partitions.
pub(crate) enum Change {
    Assigned(Vec<TopicPartition>),
    /// The member keeps them, and does not join again, until the sender is dropped.
    Revoked(Vec<TopicPartition>, oneshot::Sender<()>),
    /// All of them.
    Lost,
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
