use std::any::Any;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::{Exposed, TableOutput, Topology, reach};
use crate::aside::{Held, Reach, Shown};
use crate::call::CallSpec;
use crate::graph::{DeclaredChanges, Graph, Meeting, Node, ShuffleSpec, Timing};
use crate::lineage::Lineage;
use crate::pass::{Exchange, InOrder};
use crate::steps::Parcel;
use crate::store::{StoreId, StoreSpec};
use crate::time::Alarms;
use crate::topic::{Preparation, TopicSpec};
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

/// How an input takes part in the merge of records by their timestamps.
#[derive(Clone, Copy, Debug, Default)]
pub struct Merging {
    /// Whether it feeds a table that a stream is joined with. Its records go first in a tie.
    pub is_table: bool,
    /// Whether it feeds either side of such a join.
    pub is_joined: bool,
}

/// A job's description, checked and frozen.
pub struct Plan {
    pub(super) graph: Graph,
    pub(super) stores: Arc<[StoreSpec]>,
    waiting_steps: Vec<usize>,
    /// Each step's, for each [`Exchange`].
    reaches: [Vec<Reach>; 2],
    has_dead_letters: bool,
    merged_inputs: BTreeMap<usize, Merging>,
    /// The steps that are in order if their input has one partition.
    orderly_steps: Vec<InOrder>,
}

impl Plan {
    /// Freezes the job as it is now, or lists what is wrong with it.
    pub fn new(job: &Job) -> Result<Self, String> {
        let mut graph = job.graph.lock().clone();
        if graph.inputs.is_empty() {
            graph.mistakes.push("it reads no topic: start its pipeline with `Job::read`".into());
        }
        apply_changes(&mut graph);
        read_lookups_first(&mut graph);
        check_settings(&mut graph);
        graph.check_routing();
        if !graph.mistakes.is_empty() {
            return Err(graph.mistakes.join("; "));
        }
        let wave = graph.nodes.iter().map(|node| node.wave).max().unwrap_or(0);
        graph.nodes.extend(graph.last_nodes.drain(..).map(|node| Node { wave, ..node }));
        let reaches = [false, true].map(|through_topics| reach::of_steps(&graph, through_topics));
        for index in 0..graph.calls.len() {
            let step = graph.calls[index].step;
            graph.calls[index].is_contained = reach::is_contained_after(&graph, &reaches[0], step);
            if graph.on_error(step) == OnError::Retry {
                graph.calls[index].policy.attempts = None;
            }
        }
        let waiting_steps =
            (0..graph.nodes.len()).filter(|&step| graph.nodes[step].waits.is_some()).collect();
        let plan = Self {
            stores: std::mem::take(&mut graph.stores).into(),
            has_dead_letters: graph.on_error == OnError::DeadLetter
                || (0..graph.nodes.len()).any(|it| graph.on_error(it) == OnError::DeadLetter),
            merged_inputs: merged_inputs(&graph),
            orderly_steps: orderly_steps(&graph),
            graph,
            waiting_steps,
            reaches,
        };
        plan.check_rebuilds().map(|()| plan)
    }

    /// For each step that writes, its topic's name and what must succeed before the job runs.
    pub fn preparations(&self) -> &[(String, Preparation)] {
        &self.graph.preparations
    }

    /// The first schema registry that a codec uses.
    pub fn registry(&self) -> Option<Arc<dyn Any + Send + Sync>> {
        self.graph.registries.first().cloned()
    }

    /// The renames, drops and rebuilds that the job declares.
    pub fn changes(&self) -> &DeclaredChanges {
        &self.graph.changes
    }

    /// Whether an input's partitions have watermarks.
    pub fn is_timed(&self, input: usize) -> bool {
        self.graph.timed_inputs.contains_key(&input)
    }

    /// How an input's watermarks move, if it has any.
    pub fn timing(&self, input: usize) -> Option<Timing> {
        self.graph.timed_inputs.get(&input).copied()
    }

    /// Set if an input's records must be read in the order of their timestamps, with those of the others.
    pub fn merging(&self, input: usize) -> Option<Merging> {
        self.merged_inputs.get(&input).copied()
    }

    /// Whether any of those has event time.
    pub fn merges_timed_input(&self) -> bool {
        self.merged_inputs.keys().any(|&input| self.is_timed(input))
    }

    /// The steps that get their values in the order of one partition. `sole_watermark` gives the watermark
    /// of an input that has only one. Through topics, only the first shuffle keeps that order.
    pub fn in_order(
        &self,
        exchange: Exchange,
        sole_watermark: impl Fn(usize) -> Option<i64>,
    ) -> Vec<InOrder> {
        let (steps, through_topics) = (self.orderly_steps.iter(), exchange == Exchange::Topics);
        let steps = steps.filter(|it| !through_topics || self.graph.nodes[it.step].wave == 1);
        let in_order = |it: &InOrder| {
            let (watermark_ms, is_chained) =
                (sole_watermark(it.input)?, it.is_chained && !through_topics);
            Some(InOrder { watermark_ms, is_chained, ..it.clone() })
        };
        steps.filter_map(in_order).collect()
    }

    /// Whether the records that come too late for a step are kept.
    pub fn keeps_late(&self, step: usize) -> bool {
        let keeps = |input: &usize| !self.graph.timed_inputs[input].drops_late;
        self.clocks(step).is_some_and(|clocks| clocks.iter().any(keeps))
    }

    /// Whether any step keeps those.
    pub fn has_late_records(&self) -> bool {
        let has_timers = |&step: &usize| self.calls().iter().all(|call| call.step != step);
        self.waiting_steps.iter().any(|step| has_timers(step) && self.keeps_late(*step))
    }

    pub(super) fn reach(&self, step: usize, exchange: Exchange) -> Reach {
        self.reaches[exchange as usize][step]
    }

    /// Whether a record of this topic that its codec cannot read becomes a dead letter.
    pub fn sets_unreadable_aside(&self, topic: &str) -> bool {
        let Graph { nodes, inputs, on_error, .. } = &self.graph;
        let reads = |node: &&Node| node.source.is_some_and(|it| *inputs[it].name == *topic);
        let policies = nodes.iter().filter(reads).map(|node| node.on_error.unwrap_or(*on_error));
        let policies = Vec::from_iter(policies);
        match policies.is_empty() {
            true => *on_error == OnError::DeadLetter,
            false => policies.iter().all(|it| *it == OnError::DeadLetter),
        }
    }

    /// What a step does when it fails.
    pub fn on_error(&self, step: usize) -> OnError {
        self.graph.on_error(step)
    }

    /// What the job does about a failure outside its steps.
    pub fn job_on_error(&self) -> OnError {
        self.graph.on_error
    }

    /// How many steps it has.
    pub fn steps(&self) -> usize {
        self.graph.nodes.len()
    }

    /// The store by which a dead letter finds a table, or a step with timers or calls, again.
    pub fn anchor(&self, step: usize) -> Option<usize> {
        self.graph.nodes[step].anchor
    }

    /// The key and the value that a dead letter holds, for people to read.
    pub fn show(&self, held: &Held) -> Shown {
        let shape = match (self.graph.shuffle_at(held.step), self.anchor(held.step)) {
            (Some(shuffle), _) => &shuffle.key_shape,
            (_, store) => store.map_or("", |store| &self.stores[store].key_shape),
        };
        Shown::new(shape, &held.key, &held.value)
    }

    /// Whether an input is read before those that are not.
    pub fn is_read_first(&self, input: usize) -> bool {
        self.graph.first_inputs.contains(&input)
    }

    /// Whether any input is.
    pub fn reads_some_first(&self) -> bool {
        !self.graph.first_inputs.is_empty()
    }

    /// The steps that make asynchronous calls.
    pub fn calls(&self) -> &[CallSpec] {
        &self.graph.calls
    }

    /// The steps that have timers or calls.
    pub fn waiting_steps(&self) -> &[usize] {
        &self.waiting_steps
    }

    /// Whether a step's wall-clock timers fire without waiting for input.
    pub fn is_prompt(&self, step: usize) -> bool {
        self.graph.nodes[step].is_prompt
    }

    /// Whether later input may be fed while earlier input is still in later waves. Feeding must then
    /// look nothing up, and no join may put off a change that has to come before that input.
    pub fn may_feed_ahead(&self) -> bool {
        self.graph.fan_outs.is_empty()
            && !self.stores.iter().any(|it| it.placement == super::Placement::Everywhere)
    }

    /// Whether a table has yet to follow a change, by the alarms of the waiting steps.
    pub fn is_fanning_out(&self, alarms: impl FnOnce() -> Vec<Alarms>) -> bool {
        let fan_outs = &self.graph.fan_outs;
        !fan_outs.is_empty()
            && (self.waiting_steps.iter().zip(alarms()))
                .any(|(step, alarms)| fan_outs.contains(step) && alarms.wall_ms < i64::MAX)
    }

    /// The inputs whose watermarks a waiting step follows, if it has event time.
    pub fn clocks(&self, step: usize) -> Option<&BTreeSet<usize>> {
        self.timed_lineage(step).map(|lineage| &lineage.bounds.clocks)
    }

    /// The shuffle that a step is, if it is one.
    pub fn shuffle_at(&self, step: usize) -> Option<&ShuffleSpec> {
        self.graph.shuffle_at(step)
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

    /// The inputs whose watermarks travel through a shuffle.
    pub fn clocks_of<'a>(&self, shuffle: &'a ShuffleSpec) -> &'a BTreeSet<usize> {
        &shuffle.before.bounds.clocks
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

    /// Whether an output gets values from several shards that have one order.
    pub fn is_interleaved(&self, output: usize) -> bool {
        self.graph.interleaved_outputs.contains(&output)
    }

    /// The job's stores.
    pub fn stores(&self) -> &[StoreSpec] {
        &self.stores
    }

    /// The stores that can be queried by name.
    pub fn exposed(&self) -> &[Exposed] {
        &self.graph.exposed
    }

    /// The outputs that hold the rows of a table.
    pub fn table_outputs(&self) -> &[TableOutput] {
        &self.graph.table_outputs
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
        self.has_dead_letters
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

/// A setting that does nothing is most likely in the wrong place.
fn check_settings(Graph { unused_settings, needless_readers, edges, mistakes, .. }: &mut Graph) {
    mistakes.extend(unused_settings.drain(..).flatten());
    let read = needless_readers.drain(..).filter(|(edge, _)| edges[*edge].readers > 0);
    mistakes.extend(read.map(|(_, mistake)| mistake));
}

/// That takes a topic out of the order which a join with its table relies on.
fn read_lookups_first(graph: &mut Graph) {
    for (input, lookup) in &graph.lookup_inputs {
        let is_joined = |it: &Meeting| it.tables.contains(input) && !it.streams.contains(input);
        if graph.first_inputs.insert(*input) && graph.meetings.iter().any(is_joined) {
            graph.mistakes.push(format!(
                "topic {} is read first for the lookup `{lookup}`, so `join_table` would pair older \
                 records with its newest rows: use `join_as_of`, or accept that with `load_first` on \
                 the joined table",
                graph.inputs[*input].name
            ));
        }
    }
    for meeting in graph.meetings.iter().filter(|it| !it.tables.is_subset(&graph.first_inputs)) {
        graph.mistakes.extend(meeting.needs_tables_first.iter().map(|step| {
            format!(
                "{step} has a table that comes from a join on a foreign key, which cannot go back to \
                 the rows of a record's time: call `load_first` on it, to join with its newest rows"
            )
        }));
    }
    check_streams_read_first(graph);
}

/// A stream that is read first would meet a table that has no rows yet.
fn check_streams_read_first(graph: &mut Graph) {
    let joins = || graph.meetings.iter().filter(|it| !it.tables.is_subset(&it.streams));
    // The result of one join is the stream of the next.
    let is_table = |input: &&usize| joins().any(|it| it.tables.contains(input));
    let mut early = joins().flat_map(|it| it.streams.intersection(&graph.first_inputs));
    if let Some(&input) = early.find(|input| !is_table(input)) {
        graph.mistakes.push(format!(
            "topic {} is read first, for a lookup or `load_first`, so `join_table` would take its \
             records before the table has its rows: read one of the two from a copy of the topic",
            graph.inputs[input].name
        ));
    }
}

/// An input that is read first meets nothing.
fn merged_inputs(graph: &Graph) -> BTreeMap<usize, Merging> {
    let mut merged = BTreeMap::<usize, Merging>::new();
    for meeting in &graph.meetings {
        let [streams, tables] =
            [&meeting.streams, &meeting.tables].map(|it| it - &graph.first_inputs);
        let is_joined = !tables.is_empty() && !streams.is_empty();
        if is_joined || (meeting.tables.is_empty() && streams.len() > 1) {
            for &input in streams.union(&tables) {
                let merging = merged.entry(input).or_default();
                merging.is_joined |= is_joined;
                merging.is_table |= tables.contains(&input) && !streams.contains(&input);
            }
        }
    }
    merged
}

/// The steps that need an order and have one input and no call behind them, and the steps with timers that
/// feed those.
fn orderly_steps(graph: &Graph) -> Vec<InOrder> {
    let mut steps = BTreeMap::new();
    for (step, node) in graph.nodes.iter().enumerate().filter(|(_, node)| node.needs_order) {
        let Some(lineage) = node.waits.as_deref().filter(|it| it.untimed.is_none()) else {
            continue;
        };
        let (clocks, holders) = (&lineage.bounds.clocks, &lineage.bounds.holders);
        if let (Some(&input), 1) = (clocks.first(), clocks.len())
            && graph.calls.iter().all(|call| !holders.contains(&call.step))
        {
            steps.insert(step, (input, !holders.is_empty()));
            steps.extend(holders.iter().map(|&holder| (holder, (input, true))));
        }
    }
    let in_order = |(step, (input, is_chained))| InOrder {
        step,
        input,
        is_chained,
        watermark_ms: i64::MIN,
        rises: Arc::default(),
    };
    steps.into_iter().map(in_order).collect()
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
    for (name, field) in &changes.dropped_fields {
        match stores.iter_mut().find(|store| *store.name == **name) {
            Some(store) => store.format.dropped_fields.push(field.clone()),
            None => mistakes
                .push(format!("it drops a field of the store `{name}`, which it does not have")),
        }
    }
    let gone = changes.drops.iter().chain(changes.renames.iter().map(|(old, _)| old));
    for name in gone.filter(|name| stores.iter().any(|store| *store.name == ***name)) {
        mistakes
            .push(format!("it drops or renames the store `{name}`, and still has one so named"));
    }
}
