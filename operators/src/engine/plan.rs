use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::{Exposed, Topology};
use crate::call::CallSpec;
use crate::graph::{DeclaredChanges, Graph, Node, ShuffleSpec};
use crate::lineage::Lineage;
use crate::steps::Parcel;
use crate::store::{StoreId, StoreSpec};
use crate::time::Alarms;
use crate::topic::TopicSpec;
use crate::{Job, OnError};

/// What a process knows of event time while nothing is between its steps.
pub struct Known<'a> {
    /// For each input, the least watermark of the partitions that the process reads.
    pub inputs: &'a [i64],
    /// For each shuffle, the least watermark that has come through it; `None` if shuffles are in memory.
    pub shuffles: Option<&'a [i64]>,
    /// Those of the [waiting](Plan::waiting_steps) steps, over the process's shards.
    pub alarms: &'a [Alarms],
}

/// A job's description, checked and frozen.
pub struct Plan {
    pub(super) graph: Graph,
    pub(super) stores: Arc<[StoreSpec]>,
    waiting_steps: Vec<usize>,
}

impl Plan {
    /// Freezes the job as it is now, or lists what is wrong with it.
    pub fn new(job: &Job) -> Result<Self, String> {
        let mut graph = job.graph.lock().clone();
        if graph.inputs.is_empty() {
            graph.mistakes.push("it reads no topic: start its pipeline with `Job::read`".into());
        }
        apply_changes(&mut graph);
        if !graph.mistakes.is_empty() {
            return Err(graph.mistakes.join("; "));
        }
        let wave = graph.nodes.iter().map(|node| node.wave).max().unwrap_or(0);
        graph.nodes.extend(graph.last_nodes.drain(..).map(|node| Node { wave, ..node }));
        for index in 0..graph.calls.len() {
            if graph.on_error(graph.calls[index].step) == OnError::Retry {
                graph.calls[index].policy.attempts = None;
            }
        }
        let waiting_steps =
            (0..graph.nodes.len()).filter(|&step| graph.nodes[step].waits.is_some()).collect();
        Ok(Self { stores: std::mem::take(&mut graph.stores).into(), graph, waiting_steps })
    }

    /// The renames and drops that the job declares.
    pub fn changes(&self) -> &DeclaredChanges {
        &self.graph.changes
    }

    /// Whether an input's partitions have watermarks.
    pub fn is_timed(&self, input: usize) -> bool {
        self.graph.timed_inputs.contains_key(&input)
    }

    /// How long an input's partition is waited for; for ever if `None`.
    pub fn idle_timeout(&self, input: usize) -> Option<Duration> {
        *self.graph.timed_inputs.get(&input)?
    }

    /// Whether an input is read before those that are not.
    pub fn is_read_first(&self, input: usize) -> bool {
        self.graph.first_inputs.contains(&input)
    }

    /// The steps that make asynchronous calls.
    pub fn calls(&self) -> &[CallSpec] {
        &self.graph.calls
    }

    /// The steps that have timers or calls.
    pub fn waiting_steps(&self) -> &[usize] {
        &self.waiting_steps
    }

    /// The inputs whose watermarks a waiting step follows, if it has event time.
    pub fn clocks(&self, step: usize) -> Option<&BTreeSet<usize>> {
        self.timed_lineage(step).map(|lineage| &lineage.bounds.clocks)
    }

    /// The steps that move values between shards.
    pub fn shuffles(&self) -> &[ShuffleSpec] {
        &self.graph.shuffles
    }

    /// Each step's watermark.
    pub fn watermarks(&self, known: &Known<'_>) -> Vec<i64> {
        let watermark = |step| Some(self.watermark(self.timed_lineage(step)?, known));
        let steps = self.waiting_steps.last().map_or(0, |last| last + 1);
        (0..steps).map(|step| watermark(step).unwrap_or(i64::MIN)).collect()
    }

    /// What this process can promise of the values that it will send through a timed shuffle.
    pub fn outgoing_watermark(&self, shuffle: &ShuffleSpec, known: &Known<'_>) -> i64 {
        self.watermark(&shuffle.before, known)
    }

    fn watermark(&self, lineage: &Lineage, known: &Known<'_>) -> i64 {
        let bounds = if known.shuffles.is_some() { &lineage.local } else { &lineage.bounds };
        let holds = (self.waiting_steps.iter().zip(known.alarms))
            .filter(|(step, _)| bounds.holders.contains(step))
            .map(|(_, alarms)| alarms.hold_ms);
        let received = (self.shuffles().iter().zip(known.shuffles.unwrap_or_default()))
            .filter(|(shuffle, _)| bounds.shuffles.contains(&shuffle.step))
            .map(|(_, &ms)| ms);
        let read = bounds.clocks.iter().map(|&input| known.inputs[input]);
        read.chain(holds).chain(received).min().unwrap_or(i64::MIN)
    }

    fn timed_lineage(&self, step: usize) -> Option<&Lineage> {
        self.graph.nodes[step].waits.as_deref().filter(|lineage| lineage.untimed.is_none())
    }

    /// The topics that the job reads.
    pub fn inputs(&self) -> &[TopicSpec] {
        &self.graph.inputs
    }

    /// The topics that the job writes.
    pub fn outputs(&self) -> &[TopicSpec] {
        &self.graph.outputs
    }

    /// Whether an output gets a table's passing values, which depend on where rounds end.
    pub fn has_passing_values(&self, output: usize) -> bool {
        self.graph.sampled_outputs.contains(&output)
    }

    /// The job's stores.
    pub fn stores(&self) -> &[StoreSpec] {
        &self.stores
    }

    /// The stores that can be queried by name.
    pub fn exposed(&self) -> &[Exposed] {
        &self.graph.exposed
    }

    /// How many [counts](super::Engine::take_counts) an engine keeps: one for each edge, then each input.
    pub fn counts(&self) -> usize {
        self.graph.edges.len() + self.graph.inputs.len()
    }

    /// The steps and what flows between them.
    pub fn topology(&self) -> Topology {
        Topology::of(&self.graph)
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

/// Gives each store its upgrades, and checks that no declared change contradicts the job.
fn apply_changes(Graph { changes, stores, mistakes, .. }: &mut Graph) {
    for (name, upgrade) in &changes.upgrades {
        match stores.iter_mut().find(|store| *store.name == **name) {
            Some(store) if store.version() < u8::MAX => store.format.upgrades.push(upgrade.clone()),
            Some(_) => mistakes.push(format!("the store `{name}` has over 255 upgrades")),
            None => {
                mistakes.push(format!("it upgrades the store `{name}`, which it does not have"))
            }
        }
    }
    let gone = changes.drops.iter().chain(changes.renames.iter().map(|(old, _)| old));
    for name in gone.filter(|name| stores.iter().any(|store| *store.name == ***name)) {
        mistakes
            .push(format!("it drops or renames the store `{name}`, and still has one so named"));
    }
}
