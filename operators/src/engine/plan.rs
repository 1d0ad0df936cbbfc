use std::sync::Arc;

use crate::graph::Graph;
use crate::steps::Parcel;
use crate::store::{StoreId, StoreSpec};
use crate::topic::TopicSpec;
use crate::{Job, OnError};

/// A job's description, checked and frozen.
pub struct Plan {
    pub(super) graph: Graph,
    pub(super) stores: Arc<[StoreSpec]>,
}

impl Plan {
    /// Freezes the job as it is now, or lists what is wrong with it.
    pub fn new(job: &Job) -> Result<Self, String> {
        let mut graph = job.graph.lock().clone();
        if graph.inputs.is_empty() {
            graph.mistakes.push("it reads no topic: start its pipeline with `Job::read`".into());
        }
        if !graph.mistakes.is_empty() {
            return Err(graph.mistakes.join("; "));
        }
        Ok(Self { stores: std::mem::take(&mut graph.stores).into(), graph })
    }

    /// The topics that the job reads.
    pub fn inputs(&self) -> &[TopicSpec] {
        &self.graph.inputs
    }

    /// The topics that the job writes.
    pub fn outputs(&self) -> &[TopicSpec] {
        &self.graph.outputs
    }

    /// The job's stores.
    pub fn stores(&self) -> &[StoreSpec] {
        &self.stores
    }

    /// Whether a handle's store is one of this plan's.
    pub fn has_store(&self, store: StoreId) -> bool {
        store.job == self.graph.id && store.index < self.stores.len()
    }

    /// Whether any step sends its failures to dead letters.
    pub fn has_dead_letters(&self) -> bool {
        (0..self.graph.nodes.len()).any(|node| self.graph.on_error(node) == OnError::DeadLetter)
    }

    /// The number of the last wave.
    pub fn last_wave(&self) -> usize {
        self.graph.nodes.iter().map(|node| node.wave).max().unwrap_or(0)
    }

    /// The wave in which a parcel is due.
    pub fn wave_of(&self, parcel: &Parcel) -> usize {
        self.graph.nodes[parcel.step].wave
    }

    /// The name of a step.
    pub fn step_name(&self, step: usize) -> &str {
        &self.graph.nodes[step].name
    }
}
