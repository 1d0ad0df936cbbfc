use std::sync::Arc;

use super::Plan;
use crate::allowance::Tally;
use crate::aside::{Aside, Failure, Failures, Held, Reach};
use crate::call::{Completion, Request};
use crate::edges::Edges;
use crate::error::{Cause, attempt};
use crate::graph::Node;
use crate::key_shape::show_key;
use crate::pass::Times;
use crate::record::{InputId, Inputs, Meta};
use crate::state::StoreReader;
use crate::steps::{Outputs, Parcel, Partition, Run, Step};
use crate::store::{SliceStats, StoreId, StoreSlice, Stores, WriteEntry};
use crate::time::Alarms;
use crate::topic::InputRecord;
use crate::{Clock, OnError, StepError};

/// A round's input records, and the place for what it writes.
pub struct Io<'a> {
    /// The input records of the round.
    pub inputs: &'a dyn Inputs,
    /// The clocks.
    pub times: &'a Times,
    /// Takes the output records.
    pub outputs: &'a mut dyn Outputs,
    /// Takes what the steps set aside.
    pub aside: &'a mut Aside,
    /// Counts what the steps make.
    pub tally: Tally,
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
    /// The counts of the segments before the present one.
    counted: Vec<u64>,
    /// Whether every step survives its failures, whatever the job says.
    is_trial: bool,
}

impl Engine {
    /// The engine of one shard, with empty stores.
    pub fn new(plan: Arc<Plan>, shard: u32, shards: u32) -> Self {
        let (steps, edges) = instantiate(&plan);
        let stores = Stores::new(plan.graph.id, plan.stores.clone());
        let (fed, counted) = (vec![0; plan.inputs().len()], vec![0; plan.counts()]);
        let is_trial = false;
        Self { plan, shard, shards, steps, edges, stores, fed, counted, is_trial }
    }

    /// An engine that is [fed](Self::feed) records only to see what they send through the shuffles.
    pub fn for_trials(plan: Arc<Plan>) -> Self {
        Self { is_trial: true, ..Self::new(plan, 0, 1) }
    }

    /// Runs records from a partition of the plan's input with this index, as far as the shuffles, and
    /// moves the partition's watermark. No state is changed, so any shard's engine will do.
    pub fn feed(
        &mut self,
        input: usize,
        partition: &mut Partition,
        records: &[InputRecord<'_>],
        io: &mut Io<'_>,
    ) -> Result<(), Failure> {
        self.fed[input] += records.len() as u64;
        self.each_step_in(partition, io, |step, node, run| match node.source {
            Some(source) if source == input => step.read(records, run),
            _ => step.run(run),
        })
    }

    /// Runs a wave's parcels for this shard and fires its timers, as far as the next shuffles.
    pub fn advance(
        &mut self,
        wave: usize,
        parcels: Vec<Parcel>,
        io: &mut Io<'_>,
    ) -> Result<(), Failure> {
        // One at a time they need not be copied together, and what is made of them stays in the cache. But
        // they must not overtake what a timer makes, which is fired after the last.
        let in_turn = io.times.firing.is_none()
            && io.times.in_order.is_empty()
            && parcels.is_sorted_by(Parcel::precedes);
        let mut parcels = parcels.into_iter();
        while let Some(parcel) = parcels.next() {
            self.steps[parcel.step].receive(parcel.items, &mut self.edges);
            if in_turn && parcels.len() > 0 {
                self.each_step(io, |step, _, run| step.run(run))?;
            }
        }
        self.each_step(io, |step, node, run| {
            let (times, index) = (run.times, run.failures.step);
            // The timers that are due are earlier than any value that an earlier step can make. A step
            // that is in order fires them as it takes its values.
            match (firing_wave(times, index, node) == wave, waits_for_values(times, index)) {
                (false, _) => step.run(run),
                (true, false) => step.fire(run).and_then(|()| step.run(run)),
                (true, true) => step.run(run).and_then(|()| step.fire(run)),
            }
        })
    }

    /// Whether a wave has timers to fire here.
    pub fn has_timers(&self, wave: usize, times: &Times) -> bool {
        self.plan.waiting_steps().iter().zip(self.alarms()).any(|(&step, alarms)| {
            let is_due = |(clock, until_ms, _)| alarms.first_ms(clock) < until_ms;
            firing_wave(times, step, &self.plan.graph.nodes[step]) == wave
                && (alarms.event_ms < times.frontier_ms(step)
                    || times.fires(step).is_some_and(is_due))
        })
    }

    /// The earliest time before which some step has more than `count` event timers that a pass could fire.
    pub fn crowded_from_ms(&mut self, count: usize, times: &Times) -> Result<i64, StepError> {
        let crowded = attempt(|| {
            let steps = self.plan.waiting_steps().iter().filter_map(|&step| {
                let chained = times.order_of(step).filter(|order| order.is_chained);
                let due_ms = chained.map_or(times.due_ms(step, Clock::Event), |it| it.watermark_ms);
                self.steps[step].timer_after(&mut self.stores, count, due_ms)
            });
            Ok(steps.min().unwrap_or(i64::MAX))
        });
        self.stores.check().and(crowded)
    }

    /// Runs pairs that came through a topic, each with the index of its shuffle, as far as the next shuffles.
    pub fn receive(
        &mut self,
        pairs: &[(usize, Meta, [&[u8]; 2])],
        io: &mut Io<'_>,
    ) -> Result<(), Failure> {
        for &(step, meta, pair) in pairs {
            (self.steps[step].receive_encoded(meta, pair, &mut self.edges))
                .map_err(|error| Failure { step, input: Some(meta.input), error })?;
        }
        self.each_step(io, |step, _, run| step.run(run))
    }

    /// Goes on with what a dead letter held, as far as the shuffles. Unless it is to cross a shuffle, this
    /// must be the shard of its key.
    pub fn take_back(
        &mut self,
        held: &Held,
        input: InputId,
        io: &mut Io<'_>,
    ) -> Result<(), Failure> {
        self.each_step(io, |step, _, run| match run.failures.step == held.step {
            true => step.take_back(held, input, run),
            false => step.run(run),
        })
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

    /// Runs the results of calls as far as the shuffles.
    pub fn complete(&mut self, mut ended: Vec<Completion>, io: &mut Io<'_>) -> Result<(), Failure> {
        self.each_step(io, |step, _, run| {
            let index = run.failures.step;
            step.run(run)?;
            ended
                .extract_if(.., |completion| completion.request.step == index)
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
            if node.wave == wave { step.close(run) } else { Ok(()) }
        })
    }

    /// Writes the entries of a store that have changed since it was last sealed. A value that cannot be
    /// stored is a failure of the step that wrote it.
    pub fn seal(
        &mut self,
        store: usize,
        write: &mut WriteEntry<'_>,
        aside: &mut Aside,
    ) -> Result<(), Failure> {
        let Err((key, error)) = self.stores.slices[store].seal(write) else { return Ok(()) };
        let (spec, owner) = (&self.plan.stores[store], self.stores.owner(store));
        let key = show_key(&spec.key_shape, &key);
        let error =
            format!("the store `{}` cannot keep the value of key {key:?}: {error}", spec.name);
        // To try again would not help.
        let on_error =
            owner.map(|step| self.plan.on_error(step)).filter(|&it| it != OnError::Retry);
        let mut failures = Failures {
            step: owner.unwrap_or(0),
            on_error: on_error.unwrap_or(OnError::Stop),
            reach: Reach::Stateful,
            survived: &mut aside.failures,
        };
        failures.report_with(None, Reach::Stateful, error.into())
    }

    /// Takes what waits at the shuffles.
    pub fn take_parcels(&mut self) -> Vec<Parcel> {
        let mut parcels = Vec::new();
        self.steps.iter_mut().enumerate().for_each(|(index, step)| step.send(index, &mut parcels));
        parcels
    }

    /// Adds what has flowed since this was last asked to the [topology's](super::Topology) counts.
    pub fn take_counts(&mut self, counts: &mut [u64]) {
        self.keep_counts();
        counts.iter_mut().zip(&mut self.counted).for_each(|(all, own)| *all += std::mem::take(own));
    }

    fn keep_counts(&mut self) {
        let new = self.edges.taken().iter_mut().chain(&mut self.fed);
        self.counted.iter_mut().zip(new).for_each(|(count, new)| *count += std::mem::take(new));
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

    /// Begins a segment. The last one must have been closed and sealed.
    pub fn begin_segment(&mut self) {
        self.keep_counts();
        self.steps.iter_mut().for_each(|step| step.begin_segment());
        self.stores.slices.iter_mut().for_each(|slice| slice.begin_segment());
    }

    /// Forgets the work of the present segment. Calls that are running go on.
    pub fn undo_segment(&mut self, io: &mut Io<'_>) -> Result<(), Failure> {
        self.stores.slices.iter_mut().for_each(|slice| slice.undo_segment());
        self.edges = Edges::new(&self.plan.graph.edges);
        self.fed.fill(0);
        let (graph, mut is_new) = (&self.plan.graph, Vec::new());
        for (step, node) in self.steps.iter_mut().zip(&graph.nodes) {
            is_new.push(!step.undo_segment());
            if is_new.last() == Some(&true) {
                *step = (node.build)(graph);
            }
        }
        self.each_step(io, |step, _, run| {
            if is_new[run.failures.step] {
                step.resume(run);
            }
            Ok(())
        })
    }

    /// Forgets all work that is not confirmed. The cost follows that work, not the size of the state.
    pub fn undo(&mut self) {
        (self.steps, self.edges) = instantiate(&self.plan);
        self.fed.fill(0);
        self.counted.fill(0);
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
        self.each_step_in(&mut Partition::new(self.shard, i64::MIN), io, work)
    }

    fn each_step_in(
        &mut self,
        partition: &mut Partition,
        io: &mut Io<'_>,
        mut work: impl FnMut(&mut dyn Step, &Node, &mut Run<'_>) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        let (graph, rebuilding) = (&self.plan.graph, io.times.rebuilding.as_deref());
        for (index, (step, node)) in self.steps.iter_mut().zip(&graph.nodes).enumerate() {
            let on_error = if self.is_trial { OnError::DeadLetter } else { graph.on_error(index) };
            let (on_error, reach) = match rebuilding {
                None => (on_error, self.plan.reach(index, io.times.exchange)),
                Some(table) if table.has_step(index) => {
                    (table.on_error(on_error), Reach::Contained)
                }
                Some(_) => continue,
            };
            let mut run = Run {
                edges: &mut self.edges,
                stores: &mut self.stores,
                inputs: io.inputs,
                outputs: io.outputs,
                failures: Failures {
                    step: index,
                    on_error,
                    reach,
                    survived: &mut io.aside.failures,
                },
                late: &mut io.aside.late,
                diverted: &mut io.aside.diverted,
                tally: &mut io.tally,
                times: io.times,
                partition,
                shard: self.shard,
                shards: self.shards,
            };
            // A user's `Clone`, `Hash` or `Drop` can panic outside any one record's closure.
            let outcome = attempt(|| Ok(work(&mut **step, node, &mut run)))
                .map_err(|panic| StepError::with_cause(Cause::Program, panic.into_inner()));
            // A store that could not be read may be why the step failed, so it is reported first.
            let outcome = self.stores.check().and(outcome);
            outcome.map_err(|error| Failure { step: index, input: None, error })??;
        }
        self.edges.clear(|readers| readers == 0 || rebuilding.is_some());
        Ok(())
    }
}

/// Whether a step fires only once it has had the values of its wave.
fn waits_for_values(times: &Times, step: usize) -> bool {
    times.order_of(step).is_some() && times.firing.is_none_or(|it| it.clock == Clock::Event)
}

fn firing_wave(times: &Times, step: usize, node: &Node) -> usize {
    if waits_for_values(times, step) { node.wave } else { 0 }
}

fn instantiate(plan: &Plan) -> (Vec<Box<dyn Step>>, Edges) {
    let graph = &plan.graph;
    (graph.nodes.iter().map(|node| (node.build)(graph)).collect(), Edges::new(&graph.edges))
}
