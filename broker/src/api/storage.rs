//! What partitions take up, and who keeps their records from being removed.

use std::sync::Arc;

use super::TopicPartition;

/// Sets what a group holds, in place of what it held. It lasts until the group is deleted.
///
/// Retention and compaction wait at the group's committed offset in each partition of the topics,
/// and where it has none, at the partition's start. The group's offsets never expire.
#[derive(Clone, Debug, Default)]
pub struct HoldRequest {
    /// The group.
    pub group: Arc<str>,
    /// Up to 10,000 topics, which need not exist. With no topics and no ids the hold ends.
    pub topics: Vec<Arc<str>>,
    /// Hold nothing of the topics but their tombstones, for a reader that wants only latest values.
    pub only_tombstones: bool,
    /// Up to 16 transactional ids that shall not expire either.
    pub transactional_ids: Vec<Arc<str>>,
}

/// One partition in the answer to a [`HoldRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeldPartition {
    /// The partition.
    pub partition: TopicPartition,
    /// Where the group holds it. If that is before `start_offset`, the group has missed records.
    pub offset: i64,
    /// Its first offset.
    pub start_offset: i64,
    /// No tombstone at or after this offset has been dropped.
    pub tombstones_from: i64,
}

/// Describes what every partition has on disk, the internal ones included, by name.
#[derive(Clone, Debug, Default)]
pub struct DescribeStorageRequest;

/// One partition in the answer to a [`DescribeStorageRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PartitionStorage {
    /// The partition.
    pub partition: TopicPartition,
    /// Its first offset.
    pub start_offset: i64,
    /// The offset after its last batch.
    pub end_offset: i64,
    /// The size of its segments.
    pub bytes: u64,
    /// How many segments it has.
    pub segments: usize,
    /// Compaction has left one record for each key before this offset.
    pub compacted_before: i64,
    /// How many aborted transactions the broker has in memory for it.
    pub aborted_transactions: usize,
    /// Each group that holds it and the offset at which it does, the earliest first.
    pub holders: Vec<(Arc<str>, i64)>,
    /// The group without which records would have been removed by now.
    pub waits_for: Option<Arc<str>>,
    /// Why its last compaction failed, if it did.
    pub compaction_error: Option<String>,
}
