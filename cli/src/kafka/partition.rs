//! A partition's name.

use std::fmt;

use kafka_protocol::messages::TopicName;
use serde::Serialize;

use super::api::text;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Partition {
    pub topic: String,
    #[serde(rename = "partition")]
    pub index: i32,
}

impl Partition {
    pub fn new(topic: &str, index: i32) -> Self {
        Self { topic: topic.into(), index }
    }
}

impl fmt::Display for Partition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.topic, self.index)
    }
}

/// Nests partitions under their topics, as requests do. Those of one topic must be adjacent.
pub fn by_topic<P, T>(
    partitions: &[Partition],
    entry: impl Fn(&Partition) -> P,
    topic: impl Fn(TopicName, Vec<P>) -> T,
) -> Vec<T> {
    let runs = partitions.chunk_by(|a, b| a.topic == b.topic);
    runs.map(|run| topic(text(&run[0].topic), run.iter().map(&entry).collect())).collect()
}
