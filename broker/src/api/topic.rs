//! Topics: their names, settings and administration.

use std::fmt;
use std::sync::Arc;

use super::BrokerError;

/// The internal topic that holds the state of every transactional id.
pub const TRANSACTION_STATE_TOPIC: &str = "__transaction_state";

/// The internal topic that holds every group's offsets.
pub const CONSUMER_OFFSETS_TOPIC: &str = "__consumer_offsets";

/// One partition of one topic. Cheap to clone.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    /// The topic's name.
    pub topic: Arc<str>,
    /// The partition's number, from 0.
    pub partition: i32,
}

impl TopicPartition {
    /// Names a partition.
    pub fn new(topic: impl Into<Arc<str>>, partition: i32) -> Self {
        Self { topic: topic.into(), partition }
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

/// A random id that tells a topic, or a data directory, from an earlier one of the same name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Incarnation(pub u128);

impl fmt::Display for Incarnation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", self.0)
    }
}

/// What a topic may forget (`cleanup.policy`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum CleanupPolicy {
    /// Whole old segments, if a retention limit is set.
    #[default]
    Delete,
    /// All but the latest record of each key. Every record needs a key.
    Compact,
}

/// A topic's settings.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicConfig {
    /// What the topic may forget.
    pub cleanup_policy: CleanupPolicy,
    /// The largest batch that it accepts (`max.message.bytes`).
    pub max_batch_bytes: usize,
    /// The size at which a new segment file begins (`segment.bytes`).
    pub segment_bytes: usize,
}

impl TopicConfig {
    /// The default for `max_batch_bytes`, which is Kafka's.
    pub const DEFAULT_MAX_BATCH_BYTES: usize = (1 << 20) + 12;
    /// The greatest value of `max_batch_bytes`.
    pub const MAX_BATCH_BYTES_LIMIT: usize = 64 << 20;

    /// Sets what the topic may forget.
    pub fn cleanup_policy(mut self, policy: CleanupPolicy) -> Self {
        self.cleanup_policy = policy;
        self
    }

    /// Sets the largest batch, up to 64 MiB.
    pub fn max_batch_bytes(mut self, bytes: usize) -> Self {
        self.max_batch_bytes = bytes;
        self
    }

    /// Sets the segment size, from 1 KiB to 1 GiB. The default is 128 MiB.
    pub fn segment_bytes(mut self, bytes: usize) -> Self {
        self.segment_bytes = bytes;
        self
    }
}

impl Default for TopicConfig {
    fn default() -> Self {
        Self {
            cleanup_policy: CleanupPolicy::Delete,
            max_batch_bytes: Self::DEFAULT_MAX_BATCH_BYTES,
            segment_bytes: 128 << 20,
        }
    }
}

/// A topic as it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TopicMetadata {
    /// Its name.
    pub name: Arc<str>,
    /// How many partitions it has.
    pub partitions: i32,
    /// Its settings.
    pub config: TopicConfig,
    /// Chosen when it was created.
    pub incarnation: Incarnation,
    /// Whether only the broker may write to it.
    pub internal: bool,
}

/// Describes topics.
#[derive(Clone, Debug, Default)]
pub struct MetadataRequest {
    /// The topics to describe, or `None` for all, by name.
    pub topics: Option<Vec<Arc<str>>>,
}

/// The answer to a [`MetadataRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MetadataResponse {
    /// Chosen when the data directory was created.
    pub cluster: Incarnation,
    /// Each topic, in the order asked.
    pub topics: Vec<Result<TopicMetadata, BrokerError>>,
}

/// Creates a topic, and answers with its [`TopicMetadata`].
#[derive(Clone, Debug)]
pub struct CreateTopicRequest {
    /// Up to 249 ASCII letters, digits, `.`, `_` and `-`.
    pub name: Arc<str>,
    /// At least 1.
    pub partitions: i32,
    /// Its settings.
    pub config: TopicConfig,
}

/// Deletes a topic, its records and every group's offsets for it.
#[derive(Clone, Debug)]
pub struct DeleteTopicRequest {
    /// The topic.
    pub name: Arc<str>,
}
