//! Creating and deleting topics.

use std::ops::RangeInclusive;
use std::sync::Arc;

use semel_storage::log::LogId;

use super::State;
use super::catalog::{INTERNAL_TOPICS, Topic, check_not_internal};
use crate::api::{
    BrokerError, CleanupPolicy, CreateTopicRequest, DeleteTopicRequest, ErrorCode, Incarnation,
    TopicConfig, TopicMetadata,
};

const MAX_NAME_BYTES: usize = 249;
const BATCH_BYTES: RangeInclusive<usize> = 128..=TopicConfig::MAX_BATCH_BYTES_LIMIT;
const SEGMENT_BYTES: RangeInclusive<usize> = 1 << 10..=1 << 30;

impl State {
    pub fn is_compacted(&self, topic: &str) -> bool {
        self.logs.catalog.topics.get(topic).is_some_and(|topic| topic.compact)
    }

    pub fn cluster(&self) -> Incarnation {
        Incarnation(self.logs.catalog.cluster)
    }

    pub(super) fn create_topic(
        &mut self,
        request: CreateTopicRequest,
    ) -> Result<TopicMetadata, BrokerError> {
        let CreateTopicRequest { name, partitions, config } = request;
        self.check_name(&name)?;
        check_setting("max_batch_bytes", config.max_batch_bytes, BATCH_BYTES)?;
        check_setting("segment_bytes", config.segment_bytes, SEGMENT_BYTES)?;
        let limit = self.config.max_partitions;
        let room = limit.saturating_sub(self.logs.partitions.len() - INTERNAL_TOPICS.len());
        match usize::try_from(partitions) {
            Ok(count) if (1..=room).contains(&count) => Ok(self.add_topic(name, count, &config)),
            _ => Err(BrokerError::new(
                ErrorCode::InvalidPartitions,
                format!(
                    "topic {name:?} cannot have {partitions} partitions: it needs at least 1, and \
                     the broker's max_partitions of {limit} leaves room for {room}"
                ),
            )),
        }
    }

    pub(super) fn delete_topic(&mut self, request: DeleteTopicRequest) -> Result<(), BrokerError> {
        check_not_internal(&request.name)?;
        self.logs.catalog.topic(&request.name)?;
        self.logs.delete_topic(request.name);
        Ok(())
    }

    pub(super) fn create_internal_topics(&mut self) {
        let config = TopicConfig::default().cleanup_policy(CleanupPolicy::Compact);
        for name in INTERNAL_TOPICS {
            if !self.logs.catalog.topics.contains_key(name) {
                self.add_topic(name.into(), 1, &config);
            }
        }
    }

    fn add_topic(&mut self, name: Arc<str>, count: usize, config: &TopicConfig) -> TopicMetadata {
        let topic = Topic {
            incarnation: self.rng.u128(..),
            logs: (self.logs.catalog.next_log_id..).take(count).map(LogId).collect(),
            compact: config.cleanup_policy == CleanupPolicy::Compact,
            max_batch_bytes: config.max_batch_bytes,
            segment_bytes: config.segment_bytes,
        };
        let metadata = topic.metadata(&name);
        self.logs.create_topic(name, topic);
        metadata
    }

    /// Kafka's rules, so that a job that runs here also runs there.
    fn check_name(&self, name: &str) -> Result<(), BrokerError> {
        let is_legal = |byte: u8| byte.is_ascii_alphanumeric() || b"._-".contains(&byte);
        if matches!(name, "" | "." | "..")
            || name.len() > MAX_NAME_BYTES
            || !name.bytes().all(is_legal)
        {
            let shown: String = name.chars().take(MAX_NAME_BYTES + 1).collect();
            let message = format!(
                "{shown:?} cannot name a topic: use 1 to {MAX_NAME_BYTES} ASCII letters, digits, \
                 '.', '_' and '-', and not \".\" or \"..\""
            );
            return Err(BrokerError::new(ErrorCode::InvalidTopic, message));
        }
        let topics = &self.logs.catalog.topics;
        if topics.contains_key(name) {
            let message = format!("topic {name:?} exists already");
            return Err(BrokerError::new(ErrorCode::TopicAlreadyExists, message));
        }
        let unify = |byte| if byte == b'.' { b'_' } else { byte };
        match topics.keys().find(|other| other.bytes().map(unify).eq(name.bytes().map(unify))) {
            Some(other) => Err(BrokerError::new(
                ErrorCode::InvalidTopic,
                format!("topic {name:?} differs from {other:?} only in '.' and '_'; rename it"),
            )),
            None => Ok(()),
        }
    }
}

fn check_setting(
    name: &str,
    value: usize,
    range: RangeInclusive<usize>,
) -> Result<(), BrokerError> {
    if !range.contains(&value) {
        let message = format!("{name} is {value}; use {} to {}", range.start(), range.end());
        return Err(BrokerError::new(ErrorCode::InvalidConfig, message));
    }
    Ok(())
}
