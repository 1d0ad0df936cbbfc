//! The second record of a job's manifest, which format 1 did not have.

use std::collections::BTreeMap;

use semel_client::{Offsets, TopicPartition};
use semel_operators::engine::InputUse;
use serde::{Deserialize, Serialize};

use crate::job::cluster::Superseded;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Notes {
    /// By topic. It is empty until the job has run.
    pub uses: Vec<(String, InputUse)>,
    /// The inputs that deploys have removed, each with the offsets to go on from if it comes back.
    pub removed: Vec<Input>,
    /// The incarnation that each input had when the job's state began to be made from it; 0 if that is not known.
    pub first_read: BTreeMap<String, u128>,
    /// By changelog.
    pub stores: BTreeMap<String, StoreNotes>,
    /// How many rebuilds of tables have begun.
    pub rebuilds: u32,
    pub superseded: Vec<Superseded>,
    /// The name and the incarnation of the topic that has the job's position, once it has run.
    pub positions: Option<(String, u128)>,
    /// By topic.
    pub refills: BTreeMap<String, Refill>,
    /// By topic, the offsets from which the last reset had its partitions read.
    pub reset_to: BTreeMap<String, Vec<i64>>,
}

/// The reading again of an input's tables, whose tombstones may have gone while the job was stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Refill {
    /// Stands for the job's last commit, or its position, before that.
    pub after_commit: i64,
    /// `None` until it is done.
    pub done_ms: Option<i64>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Input {
    pub topic: String,
    /// How many it had when the job first read it; 0 until that is known. In a cluster it is
    /// [`ONE_READER`](super::manifest::ONE_READER) while the topic is joined with a table.
    pub first_partitions: u32,
    /// The topic's incarnation, and each partition's offset and metadata, as a reset or an import set
    /// them. The group has them too, but on Kafka they may expire before a round moves them.
    pub first_offsets: Option<(u128, Vec<(i64, String)>)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StoreNotes {
    /// The fingerprint of the type that all its values were last found to fit.
    pub type_print: u64,
    /// The reasons that the job gives for rebuilding it, and for which that has been done.
    pub rebuilt_for: Vec<String>,
    /// Whether it must be rebuilt before the job runs. Its changelog may hold part of an earlier try.
    pub is_unfilled: bool,
    /// While it is unfilled, whether it is new, and so has no rows to lose.
    pub is_new: bool,
    /// While it is unfilled, whether its rows have been upgraded since they were passed on.
    pub is_upgraded: bool,
}

impl Notes {
    pub fn awaits_any_refill(&self) -> bool {
        self.refills.values().any(|refill| refill.done_ms.is_none())
    }

    /// Whether the tables of this topic's rows must be read again, to its end.
    pub fn awaits_refill(&self, topic: &str) -> bool {
        self.refills.get(topic).is_some_and(|refill| refill.done_ms.is_none())
    }

    /// Moves the starts of partitions past the records that a reset has left out.
    pub fn skip_left_out(&self, starts: &mut Offsets) {
        for (topic, offsets) in &self.reset_to {
            for (partition, &offset) in (0..).zip(offsets) {
                let at = TopicPartition::new(&**topic, partition);
                if starts.get(&at).is_some_and(|start| start < offset) {
                    starts.insert(at, offset);
                }
            }
        }
    }

    pub fn has_unfilled(&self) -> bool {
        self.stores.values().any(|store| store.is_unfilled)
    }
}
