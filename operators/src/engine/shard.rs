use std::sync::Arc;

use super::Plan;
use crate::StepError;
use crate::call::{Completion, Request};
use crate::edges::Edges;
use crate::error::{Cause, attempt};
use crate::graph::Node;
use crate::record::Inputs;
use crate::state::StoreReader;
use crate::steps::{Failure, Failures, Outputs, Parcel, Run, Step};
use crate::store::{SliceStats, StoreId, StoreSlice, Stores};
use crate::time::{Alarms, Times};
use crate::topic::InputRecord;

/// A round's input records, and the place for what it writes.
pub struct Io<'a> {
    /// The input records of the round.
    pub inputs: &'a dyn Inputs,
    /// The clocks.
    pub times: &'a Times,
    /// Takes the output records.
    pub outputs: &'a mut dyn Outputs,
    /// Takes the failures that the job survives.
    pub dead_letters: &'a mut Vec<Failure>,
}

/// One shard's copy of a job's steps, and its slices of the stores.
///
/// After any failure the round is lost, and [`undo`](Self::undo) must come next. After that, and
/// after its stores are restored, it must [`resume`](Self::resume).
pub struct Engine {
    plan: Arc<Plan>,
    shard: u32,
    shards: u32,
    steps: Vec<Box<dyn Step>>,
    edges: Edges,
    stores: Stores,
    /// For each input, the records fed since the counts were last taken.
    fed: Vec<u64>,
}

impl Engine {
    /// The engine of one shard, with empty stores.
    pub fn new(plan: Arc<Plan>, shard: u32, shards: u32) -> Self {
        let (steps, edges) = instantiate(&plan);
        let stores = Stores::new(plan.graph.id, plan.stores.clone());
        let fed = vec![0; plan.inputs().len()];
        Self { plan, shard, shards, steps, edges, stores, fed }
    }

    /// Runs records from a partition of the plan's input with this index, as far as the shuffles, and
    /// moves the partition's watermark. No state is changed, so any shard's engine will do.
    pub fn feed(
        &mut self,
        input: usize,
        (partition, watermark): (u32, &mut i64),
        records: &[InputRecord<'_>],
        io: &mut Io<'_>,
    ) -> Result<(), Failure> {
        self.fed[input] += records.len() as u64;
        self.each_step_in(partition, watermark, io, |step, node, run| match node.source {
            Some(source) if source == input => step.read(records, run),
            _ => step.run(run),
        })
    }

    /// Runs the parcels of one wave for this shard, as far as the next shuffles.
    pub fn deliver(&mut self, parcels: Vec<Parcel>, io: &mut Io<'_>) -> Result<(), Failure> {
        for parcel in parcels {
            self.steps[parcel.step].receive(parcel.items, &mut self.edges);
        }
        self.each_step(io, |step, _, run| step.run(run))
    }

    /// Runs pairs that came through a topic, each with the index of its shuffle, as far as the next shuffles.
    pub fn receive(
        &mut self,
        records: &[(usize, InputRecord<'_>)],
        io: &mut Io<'_>,
    ) -> Result<(), Failure> {
        for &(step, ref record) in records {
            (self.steps[step].receive_encoded(record, &mut self.edges))
                .map_err(|error| Failure { step, input: Some(record.id), error })?;
        }
        self.each_step(io, |step, _, run| step.run(run))
    }

    /// Finds the timers and calls that the stores hold.
    pub fn resume(&mut self, io: &mut Io<'_>) -> Result<(), Failure> {
        self.each_step(io, |step, _, run| {
            step.resume(run);
            Ok(())
        })
    }

    /// What each of the plan's waiting steps waits for on this shard.
    pub fn alarms(&self) -> impl Iterator<Item = Alarms> {
        self.plan.waiting_steps().iter().map(|&step| self.steps[step].alarms())
    }

    /// Fires some of the timers that are due, and runs what they make as far as the shuffles.
    pub fn fire(&mut self, io: &mut Io<'_>) -> Result<(), Failure> {
        let held = &io.times.held;
        self.each_step(io, |step, _, run| {
            step.run(run)?;
            if held.contains(&run.failures.step) { Ok(()) } else { step.fire(run) }
        })
    }

    /// Runs the results of calls as far as the shuffles.
    pub fn complete(&mut self, mut ended: Vec<Completion>, io: &mut Io<'_>) -> Result<(), Failure> {
        self.each_step(io, |step, _, run| {
            let index = run.failures.step;
            step.run(run)?;
            ended
                .extract_if(.., |completion| completion.step == index)
                .try_for_each(|completion| step.complete(completion, run))
        })
    }

    /// Takes the calls that have been stored or found since this was last asked.
    pub fn take_requests(&mut self) -> Vec<Request> {
        let mut requests = Vec::new();
        self.plan
            .calls()
            .iter()
            .for_each(|call| self.steps[call.step].take_requests(&mut requests));
        requests
    }

    /// Runs what the steps of a wave held back. The wave must have had all the round's input.
    pub fn close(&mut self, wave: usize, io: &mut Io<'_>) -> Result<(), Failure> {
        self.each_step(io, |step, node, run| {
            step.run(run)?;
            if node.wave == wave {
                step.close(run);
            }
            Ok(())
        })
    }

    /// Takes what waits at the shuffles.
    pub fn take_parcels(&mut self) -> Vec<Parcel> {
        let mut parcels = Vec::new();
        self.steps.iter_mut().enumerate().for_each(|(index, step)| step.send(index, &mut parcels));
        parcels
    }

    /// Adds what has flowed since this was last asked to the [topology's](super::Topology) counts.
    pub fn take_counts(&mut self, counts: &mut [u64]) {
        let own = self.edges.taken().iter_mut().chain(&mut self.fed);
        counts.iter_mut().zip(own).for_each(|(count, own)| *count += std::mem::take(own));
    }

    /// Whether [`close`](Self::close) has work to do for a wave.
    pub fn holds_back(&self, wave: usize) -> bool {
        let mut steps = self.steps.iter().zip(&self.plan.graph.nodes);
        steps.any(|(step, node)| node.wave == wave && step.held_bytes() > 0)
    }

    /// An estimate of the memory that the open round ties up here; zero only if there is none.
    pub fn dirty_bytes(&self) -> usize {
        let held: usize = self.steps.iter().map(|step| step.held_bytes()).sum();
        held + self.stores.slices.iter().map(|slice| slice.dirty_bytes()).sum::<usize>()
    }

    /// Forgets all work that is not confirmed. The cost follows that work, not the size of the state.
    pub fn undo(&mut self) {
        (self.steps, self.edges) = instantiate(&self.plan);
        self.fed.fill(0);
        self.stores.slices.iter_mut().for_each(|slice| slice.undo());
    }

    /// The figures of this shard's slices, in the order of the plan's stores.
    pub fn slice_stats(&self) -> impl Iterator<Item = SliceStats> {
        self.stores.slices.iter().map(|slice| slice.stats())
    }

    /// This shard's slices, in the order of the plan's stores.
    pub fn slices(&mut self) -> &mut [Box<dyn StoreSlice>] {
        &mut self.stores.slices
    }

    /// Reads one of the plan's stores, with the changes of the open and the sealed round.
    pub fn query<R>(
        &mut self,
        id: StoreId,
        read: impl FnOnce(StoreReader<'_>) -> R,
    ) -> Result<R, StepError> {
        let answer = attempt(|| Ok(read(StoreReader { stores: &mut self.stores, id })));
        self.stores.check().and(answer)
    }

    fn each_step(
        &mut self,
        io: &mut Io<'_>,
        work: impl FnMut(&mut dyn Step, &Node, &mut Run<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.each_step_in(self.shard, &mut { i64::MIN }, io, work)
    }

    fn each_step_in(
        &mut self,
        lane: u32,
        partition_watermark: &mut i64,
        io: &mut Io<'_>,
        mut work: impl FnMut(&mut dyn Step, &Node, &mut Run<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let graph = &self.plan.graph;
        for (index, (step, node)) in self.steps.iter_mut().zip(&graph.nodes).enumerate() {
            let on_error = graph.on_error(index);
            let mut run = Run {
                edges: &mut self.edges,
                stores: &mut self.stores,
                inputs: io.inputs,
                outputs: io.outputs,
                failures: Failures { step: index, on_error, dead_letters: io.dead_letters },
                time: io.times.of_step(index),
                partition_watermark,
                shard: self.shard,
                shards: self.shards,
                lane,
            };
            // A user's `Clone`, `Hash` or `Drop` can panic outside any one record's closure.
            let outcome = attempt(|| Ok(work(&mut **step, node, &mut run)))
                .map_err(|panic| StepError::with_cause(Cause::Program, panic.into_inner()));
            // A store that could not be read may be why the step failed, so it is reported first.
            let outcome = self.stores.check().and(outcome);
            outcome.map_err(|error| Failure { step: index, input: None, error })??;
        }
        self.edges.clear_unread();
        Ok(())
    }
}

fn instantiate(plan: &Plan) -> (Vec<Box<dyn Step>>, Edges) {
    let graph = &plan.graph;
    (graph.nodes.iter().map(|node| (node.build)(graph)).collect(), Edges::new(&graph.edges))
}
