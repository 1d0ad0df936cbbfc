//! Topics and partitions.

use std::fmt;
use std::sync::Arc;

/// One partition of one topic. Cheap to clone.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TopicPartition {
    pub(crate) topic: Arc<str>,
    partition: u32,
}

impl TopicPartition {
    /// Names a partition.
    pub fn new(topic: impl Into<Arc<str>>, partition: u32) -> Self {
        Self { topic: topic.into(), partition }
    }

    /// The topic's name.
    #[inline]
    pub fn topic(&self) -> &str {
        &self.topic
    }

    /// The partition's number, from 0.
    #[inline]
    pub fn partition(&self) -> u32 {
        self.partition
    }
}

impl fmt::Display for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.topic, self.partition)
    }
}

impl fmt::Debug for TopicPartition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// A topic to create.
#[derive(Clone, Debug)]
#[must_use]
pub struct NewTopic {
    pub(crate) name: Arc<str>,
    pub(crate) partitions: u32,
    pub(crate) replication_factor: Option<u16>,
    pub(crate) compacted: bool,
    pub(crate) max_batch_bytes: Option<usize>,
    pub(crate) settings: Vec<(String, String)>,
}

impl NewTopic {
    /// A topic with one partition. A name is up to 249 ASCII letters, digits, `.`, `_` and `-`.
    pub fn new(name: impl AsRef<str>) -> Self {
        Self {
            name: name.as_ref().into(),
            partitions: 1,
            replication_factor: None,
            compacted: false,
            max_batch_bytes: None,
            settings: Vec::new(),
        }
    }

    /// Sets the number of partitions.
    pub fn partitions(self, partitions: u32) -> Self {
        Self { partitions, ..self }
    }

    /// Sets how many brokers keep each partition. The default is the client's or the cluster's, and
    /// the built-in broker allows only 1. With 3 or more, `min.insync.replicas` is 2 unless it is set.
    pub fn replication_factor(self, replicas: u16) -> Self {
        Self { replication_factor: Some(replicas), ..self }
    }

    /// Lets the topic forget all but the latest record of each key. Every record needs a key.
    pub fn compacted(self) -> Self {
        Self { compacted: true, ..self }
    }

    /// Sets the largest batch, and so the largest record: 1 MiB by default, 64 MiB at most.
    pub fn max_batch_bytes(self, bytes: usize) -> Self {
        Self { max_batch_bytes: Some(bytes), ..self }
    }

    /// Sets a setting by Kafka's name, such as `segment.bytes`. It overrides the methods above.
    pub fn setting(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.settings.push((name.into(), value.into()));
        self
    }
}

/// One setting of a topic.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicSetting {
    /// Kafka's name for it.
    pub name: String,
    /// Its value.
    pub value: String,
    /// Whether nobody has chosen a value for this topic.
    pub is_default: bool,
}

/// A topic as it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TopicInfo {
    /// Its name.
    pub name: String,
    /// How many partitions it has.
    pub partitions: u32,
    /// How many brokers keep each partition.
    pub replication_factor: u16,
    /// A random id that tells it from an earlier topic of the same name: Kafka's topic id.
    pub incarnation: u128,
    /// The largest batch that it accepts.
    pub max_batch_bytes: usize,
    /// Whether it may forget all but the latest record of each key.
    pub compacted: bool,
    /// When it was restored or salvaged. Only a broker in this process says.
    #[doc(hidden)]
    pub history: Option<semel_broker::api::History>,
}

impl TopicInfo {
    /// Every partition, in order.
    pub fn topic_partitions(&self) -> Vec<TopicPartition> {
        let name = Arc::<str>::from(&*self.name);
        (0..self.partitions).map(|partition| TopicPartition::new(name.clone(), partition)).collect()
    }
}
