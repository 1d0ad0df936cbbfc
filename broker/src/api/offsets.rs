//! Groups' committed offsets.

use std::sync::Arc;

use super::{BrokerError, TopicPartition};

/// A group's position in one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct CommittedOffset {
    /// The next offset to read.
    pub offset: i64,
    /// Up to 4 KiB of the client's own text, returned intact.
    pub metadata: String,
}

impl CommittedOffset {
    /// The longest `metadata`.
    pub const MAX_METADATA_BYTES: usize = 4096;
}

/// A consumer that got its partitions from the group.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct GroupMember {
    /// The id that the group gave it.
    pub member_id: Arc<str>,
    /// The generation in which it got its partitions.
    pub generation: i32,
    /// Its own name, if it is a static member.
    pub instance_id: Option<Arc<str>>,
}

/// Offsets to commit for one group. They are accepted or refused together.
#[derive(Clone, Debug)]
pub struct GroupOffsets {
    /// The group.
    pub group: Arc<str>,
    /// `None` for a consumer that assigns its own partitions. That is refused while the group
    /// has members, except in a classic transaction, where Kafka allows it too.
    pub member: Option<GroupMember>,
    /// The positions.
    pub offsets: Vec<(TopicPartition, CommittedOffset)>,
}

/// Commits offsets outside any transaction.
#[derive(Clone, Debug)]
pub struct OffsetCommitRequest {
    /// What to commit.
    pub offsets: GroupOffsets,
}

/// Reads a group's committed offsets.
#[derive(Clone, Debug)]
pub struct OffsetFetchRequest {
    /// The group.
    pub group: Arc<str>,
    /// The partitions, or `None` for all that have an offset.
    pub partitions: Option<Vec<TopicPartition>>,
    /// Refuse a partition with `UnstableOffsetCommit` while a transaction holds an offset for it.
    pub require_stable: bool,
}

/// The answer to an [`OffsetFetchRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OffsetFetchResponse {
    /// Each partition, in the order asked, with `None` if it has no offset.
    pub offsets: Vec<(TopicPartition, Result<Option<CommittedOffset>, BrokerError>)>,
}
