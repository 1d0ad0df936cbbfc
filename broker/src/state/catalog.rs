//! What no log can tell: which topics exist, who holds them, who may use them, and which ids have been used.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use semel_storage::log::LogId;
use serde::{Deserialize, Serialize};

use super::acls::{self, Acls};
use super::compacted::Compacted;
use super::partition::Remembered;
use crate::api::{
    Acl, BrokerError, CONSUMER_OFFSETS_TOPIC, ErrorCode, History, Incarnation, MetadataRequest,
    MetadataResponse, PartitionId, TRANSACTION_STATE_TOPIC, TopicConfig, TopicMetadata,
    TopicPartition,
};

/// The internal topics come first, in this order, with one partition each.
pub(super) const INTERNAL_TOPICS: [&str; 2] = [TRANSACTION_STATE_TOPIC, CONSUMER_OFFSETS_TOPIC];
pub(super) const TRANSACTION_LOG: LogId = LogId(0);
pub(super) const OFFSETS_LOG: LogId = LogId(1);

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Catalog {
    pub cluster: u128,
    pub next_log_id: u64,
    pub next_producer_id: i64,
    pub topics: BTreeMap<Arc<str>, Topic>,
    /// For each log whose front was deleted or compacted, what those records said of its producers.
    pub trimmed: BTreeMap<LogId, Remembered>,
    pub compacted: BTreeMap<LogId, Compacted>,
    /// By group.
    pub holds: BTreeMap<Arc<str>, Hold>,
    /// The directory is a backup or was salvaged, and has not been opened since.
    pub must_branch: bool,
    /// Rises with each change to the topics or the ACLs, from 0 at each start.
    #[serde(skip)]
    pub version: u64,
    /// This must stay the last field.
    #[serde(with = "acls::stored", skip_serializing_if = "Acls::is_empty")]
    pub acls: Acls,
}

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Topic {
    pub incarnation: u128,
    /// One for each partition.
    pub logs: Vec<LogId>,
    pub config: TopicConfig,
    pub history: History,
}

/// A change to the catalog, as the journal holds it.
#[derive(Serialize, Deserialize)]
pub(super) enum Note {
    /// Created, grown or given other settings.
    TopicSet(Arc<str>, Topic),
    TopicDeleted(Arc<str>),
    ProducerIdUsed(i64),
    /// The log starts at this offset.
    Trimmed(LogId, i64, Remembered),
    Compacted(LogId, Compacted, Remembered),
    Held(Arc<str>, Option<Hold>),
    Branched,
    AclsAdded(Vec<Acl>),
    AclsRemoved(Vec<Acl>),
}

impl Catalog {
    pub fn describe(&self, request: &MetadataRequest) -> MetadataResponse {
        let describe = |name: &Arc<str>| self.topic(name).map(|topic| topic.metadata(name));
        let topics = match &request.topics {
            Some(names) => names.iter().map(describe).collect(),
            None => self.topics.keys().map(describe).collect(),
        };
        MetadataResponse { cluster: Incarnation(self.cluster), topics }
    }

    pub fn topic(&self, name: &str) -> Result<&Topic, BrokerError> {
        self.topics.get(name).ok_or_else(|| {
            let message = format!("there is no topic {name:?}; create it first");
            BrokerError::new(ErrorCode::UnknownTopicOrPartition, message)
        })
    }

    pub fn log(&self, partition: &TopicPartition) -> Result<(LogId, &Topic), BrokerError> {
        let topic = self.topics.get(&partition.topic);
        let log =
            topic.and_then(|topic| topic.logs.get(usize::try_from(partition.partition).ok()?));
        let found = log.copied().zip(topic);
        found.ok_or_else(|| unknown_partition(partition, topic.map(|topic| topic.logs.len())))
    }

    pub fn partition_id(&self, topic: &str, partition: i32) -> Option<PartitionId> {
        let topic = self.topics.get(topic)?;
        topic.logs.get(usize::try_from(partition).ok()?)?;
        Some(PartitionId { topic: Incarnation(topic.incarnation), partition })
    }

    pub fn names_by_id(&self) -> BTreeMap<Incarnation, &Arc<str>> {
        self.topics.iter().map(|(name, topic)| (Incarnation(topic.incarnation), name)).collect()
    }

    /// Every partition, by name.
    pub fn partitions(&self) -> impl Iterator<Item = (LogId, TopicPartition)> {
        self.topics.iter().flat_map(|(name, topic)| {
            (0..).zip(&topic.logs).map(|(at, log)| (*log, TopicPartition::new(name.clone(), at)))
        })
    }

    /// The log of a partition that clients may write to.
    pub fn writable_log(&self, partition: &TopicPartition) -> Result<(LogId, &Topic), BrokerError> {
        check_not_internal(&partition.topic)?;
        self.log(partition)
    }

    /// The log that a client's batch of this size goes to.
    pub fn destination(&self, to: &TopicPartition, bytes: usize) -> Result<LogId, BrokerError> {
        let (log, topic) = self.writable_log(to)?;
        let max_batch_bytes = topic.config.max_batch_bytes;
        if bytes > max_batch_bytes {
            let or_else = match bytes <= TopicConfig::MAX_BATCH_BYTES_LIMIT {
                true => ", or raise the topic's max.message.bytes",
                false => ", since no topic takes more than 64 MiB",
            };
            let message = format!(
                "a batch of {bytes} bytes is too large for {to}, whose limit is \
                 {max_batch_bytes}; send less at once{or_else}"
            );
            return Err(BrokerError::new(ErrorCode::MessageTooLarge, message));
        }
        Ok(log)
    }
}

impl Topic {
    pub fn metadata(&self, name: &Arc<str>) -> TopicMetadata {
        TopicMetadata {
            name: name.clone(),
            partitions: self.logs.len() as i32,
            config: self.config.clone(),
            incarnation: Incarnation(self.incarnation),
            history: self.history.clone(),
            internal: INTERNAL_TOPICS.contains(&&**name),
        }
    }
}

pub(super) fn check_not_internal(name: &str) -> Result<(), BrokerError> {
    if INTERNAL_TOPICS.contains(&name) {
        let message = format!("{name} is internal: only the broker changes it");
        return Err(BrokerError::new(ErrorCode::InvalidTopic, message));
    }
    Ok(())
}

/// The error for a partition that is not there, given its topic's partition count if it has one.
pub(crate) fn unknown_partition(partition: &TopicPartition, count: Option<usize>) -> BrokerError {
    let TopicPartition { topic, partition } = partition;
    let message = match count {
        Some(count) => format!("topic {topic:?} has no partition {partition}; it has {count}"),
        None => format!("there is no topic {topic:?}; create it first"),
    };
    BrokerError::new(ErrorCode::UnknownTopicOrPartition, message)
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Hold {
    /// By name, so that it covers a topic that grows or is made anew.
    pub topics: BTreeSet<Arc<str>>,
    /// Where logs started when they were first held, unless that was 0.
    pub starts: BTreeMap<LogId, i64>,
    pub only_tombstones: bool,
    pub transactional_ids: BTreeSet<Arc<str>>,
}

impl Hold {
    pub fn start(&self, log: LogId) -> i64 {
        self.starts.get(&log).copied().unwrap_or(0)
    }
}
