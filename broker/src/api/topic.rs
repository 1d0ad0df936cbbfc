//! Topics: their names, settings and administration.

use std::fmt;
use std::sync::Arc;

use super::History;
use super::{BrokerError, TopicConfig};

/// The internal topic that holds the state of every transactional id.
pub const TRANSACTION_STATE_TOPIC: &str = "__transaction_state";

/// The internal topic that holds every group's members and offsets.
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
    /// When it was restored or salvaged.
    pub history: History,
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

/// As [`DeleteTopicRequest`], but spares a later topic of the same name.
#[derive(Clone, Debug)]
pub struct DeleteTopicByIdRequest {
    /// The topic.
    pub name: Arc<str>,
    /// Its id.
    pub incarnation: Incarnation,
}
