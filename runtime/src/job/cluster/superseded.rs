//! What a repartition topic holds that must no longer arrive.

use semel_client::TopicPartition;
use serde::{Deserialize, Serialize};

use crate::job::topics::JobTopic;

/// Values that were on their way to a table when that was rebuilt, and whose effects it has already.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Superseded {
    /// The repartition topic.
    pub topic: String,
    pub incarnation: u128,
    /// The numbers of the shuffles that lead to the table.
    pub shuffles: Vec<usize>,
    /// Where each partition ended.
    pub ends: Vec<i64>,
}

impl Superseded {
    /// The offset before which it applies to a partition of one of these topics.
    pub fn end_in(&self, at: &TopicPartition, topics: &[JobTopic]) -> Option<i64> {
        let is_same = |it: &JobTopic| it.name() == self.topic && it.incarnation == self.incarnation;
        let end = self.ends.get(at.partition() as usize).copied();
        end.filter(|_| at.topic() == self.topic && topics.iter().any(is_same))
    }
}
