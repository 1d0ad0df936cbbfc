use std::sync::Arc;

use crate::topic::TopicPartition;

/// What a group keeps the built-in broker from forgetting. See [`Admin::hold`](crate::Admin::hold).
///
/// Retention and compaction wait at the group's committed offset in each partition of the topics, or
/// where it has none, at the partition's start. The group's offsets never expire.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Hold {
    pub(crate) topics: Vec<Arc<str>>,
    pub(crate) only_tombstones: bool,
    pub(crate) transactional_ids: Vec<Arc<str>>,
}

impl Hold {
    /// Holds these topics, which need not exist yet.
    pub fn topics(topics: impl IntoIterator<Item = impl AsRef<str>>) -> Self {
        let topics = topics.into_iter().map(|name| name.as_ref().into()).collect();
        Self { topics, ..Self::default() }
    }

    /// Holds nothing of the topics but their tombstones, for a reader that wants only latest values.
    pub fn only_tombstones(self) -> Self {
        Self { only_tombstones: true, ..self }
    }

    /// Keeps a transactional id from expiring too.
    pub fn transactional_id(mut self, id: impl AsRef<str>) -> Self {
        self.transactional_ids.push(id.as_ref().into());
        self
    }
}

/// A partition that a group holds.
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

/// What a partition of the built-in broker has on disk.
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
    pub holders: Vec<(String, i64)>,
    /// The group without which records would have been removed by now.
    pub waits_for: Option<String>,
    /// Why its last compaction failed, if it did.
    pub compaction_error: Option<String>,
}
