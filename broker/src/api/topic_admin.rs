//! Changing a topic that exists.

use std::sync::Arc;

use super::settings::SettingChange;
use super::{CreateTopicRequest, TopicPartition};

/// Answers as the [`CreateTopicRequest`] would be refused, and creates nothing.
#[derive(Clone, Debug)]
pub struct ValidateTopicRequest(pub CreateTopicRequest);

/// Adds empty partitions to a topic.
#[derive(Clone, Debug)]
pub struct GrowTopicRequest {
    /// The topic.
    pub name: Arc<str>,
    /// How many it shall have in all: more than it has.
    pub partitions: i32,
    /// Only say whether it would be refused.
    pub validate_only: bool,
}

/// Changes a topic's settings: all of them or none.
#[derive(Clone, Debug)]
pub struct AlterTopicRequest {
    /// The topic.
    pub name: Arc<str>,
    /// Return every setting to its default first.
    pub reset: bool,
    /// Settings by Kafka's names, each at most once.
    pub changes: Vec<(String, SettingChange)>,
    /// Only say whether it would be refused.
    pub validate_only: bool,
}

/// Moves the start of a partition forward, and answers with where it starts then.
///
/// It never passes the first record of an open transaction.
#[derive(Clone, Debug)]
pub struct DeleteRecordsRequest {
    /// The partition.
    pub partition: TopicPartition,
    /// The first offset to keep, or `None` for the last stable offset.
    pub before: Option<i64>,
}
