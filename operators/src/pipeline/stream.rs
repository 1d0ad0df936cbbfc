use std::any::type_name;
use std::fmt;
use std::sync::Arc;

use super::Job;
use crate::edges::{Edge, Input};
use crate::graph::{Graph, Node, ShuffleSpec, located, topic_index};
use crate::lineage::Lineage;
use crate::steps::{Decorate, Decoration, Merge, Shuffle, Split, Step, Transform, Write};
use crate::{Emitter, Key, OnError, Outgoing, Payload, SideOutput, StepError, Topic};

/// Values of type `T` on their way through a job.
///
/// Each method adds a step. To use a stream twice, clone it. The closures run on several threads, and
/// again for the same record after an abort or a crash, so they should have no effects of their own:
/// what one must remember belongs in [state](Job::value_state).
/// An `Err` from a `try_` form, or a panic in any, is handled as [`on_error`](Self::on_error) says.
#[must_use = "a stream does nothing until it is written or aggregated"]
pub struct Stream<T> {
    pub(super) job: Job,
    pub(super) edge: Edge<T>,
    /// The step that `named` and `on_error` apply to.
    pub(super) node: usize,
    pub(super) wave: usize,
    pub(super) lineage: Arc<Lineage>,
}

impl<T: Send + 'static> Stream<T> {
    /// Replaces each value.
    #[track_caller]
    pub fn map<U: Send + 'static>(self, map: impl Fn(T) -> U + Send + Sync + 'static) -> Stream<U> {
        self.try_map(move |value| Ok::<_, StepError>(map(value)))
    }

    /// Replaces each value, or fails.
    #[track_caller]
    pub fn try_map<U: Send + 'static, E: Into<StepError>>(
        self,
        map: impl Fn(T) -> Result<U, E> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.transform("map", move |value, out| map(value).map(|mapped| out.emit(mapped)))
    }

    /// Keeps the values for which `keep` is true.
    #[track_caller]
    pub fn filter(self, keep: impl Fn(&T) -> bool + Send + Sync + 'static) -> Self {
        self.try_filter(move |value| Ok::<_, StepError>(keep(value)))
    }

    /// Keeps the values for which `keep` is true, or fails.
    #[track_caller]
    pub fn try_filter<E: Into<StepError>>(
        self,
        keep: impl Fn(&T) -> Result<bool, E> + Send + Sync + 'static,
    ) -> Self {
        self.transform("filter", move |value, out| {
            keep(&value).map(|keep| out.extend(keep.then_some(value)))
        })
    }

    /// Replaces each value or drops it.
    #[track_caller]
    pub fn filter_map<U: Send + 'static>(
        self,
        map: impl Fn(T) -> Option<U> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.try_filter_map(move |value| Ok::<_, StepError>(map(value)))
    }

    /// Replaces each value or drops it, or fails.
    #[track_caller]
    pub fn try_filter_map<U: Send + 'static, E: Into<StepError>>(
        self,
        map: impl Fn(T) -> Result<Option<U>, E> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.transform("filter_map", move |value, out| map(value).map(|mapped| out.extend(mapped)))
    }

    /// Replaces each value with any number of others.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let lines = Job::new("example").read(&Topic::<(), Text>::text("lines"));
    /// let words = lines.flat_map(|line, out| out.extend(line.split(' ').map(Text::from)));
    /// ```
    #[track_caller]
    pub fn flat_map<U: Send + 'static>(
        self,
        expand: impl Fn(T, &mut Emitter<'_, U>) + Send + Sync + 'static,
    ) -> Stream<U> {
        self.try_flat_map(move |value, out| {
            expand(value, out);
            Ok(())
        })
    }

    /// Replaces each value with any number of others, or fails, which takes back those emitted for it.
    #[track_caller]
    pub fn try_flat_map<U: Send + 'static>(
        self,
        expand: impl Fn(T, &mut Emitter<'_, U>) -> Result<(), StepError> + Send + Sync + 'static,
    ) -> Stream<U> {
        self.transform("flat_map", expand).with_node(|node| node.is_plain = false)
    }

    /// Looks at each value, for logging. It sees the values of aborted rounds too.
    #[track_caller]
    pub fn inspect(self, look: impl Fn(&T) + Send + Sync + 'static) -> Self {
        self.try_inspect(move |value| {
            look(value);
            Ok::<_, StepError>(())
        })
    }

    /// Looks at each value and may fail it, for validation.
    #[track_caller]
    pub fn try_inspect<E: Into<StepError>>(
        self,
        check: impl Fn(&T) -> Result<(), E> + Send + Sync + 'static,
    ) -> Self {
        self.transform("inspect", move |value, out| check(&value).map(|()| out.emit(value)))
    }

    /// Divides the stream into the values for which `test` is true, and the rest.
    #[track_caller]
    pub fn branch(self, test: impl Fn(&T) -> bool + Send + Sync + 'static) -> (Self, Self) {
        let sorted = self.map(move |value| if test(&value) { Ok(value) } else { Err(value) });
        sorted.named(located("branch")).split()
    }

    /// Joins two streams of one job.
    ///
    /// Values from one input partition stay in its order if neither stream was aggregated or processed
    /// by key.
    #[track_caller]
    pub fn merge(self, other: Self) -> Self {
        let name = located("merge");
        if !self.shares_job(&other.job, &name) {
            return self;
        }
        let first = self.job.graph.lock().add_reader(self.edge, self.node);
        let lineage = Arc::new(self.lineage.union(&other.lineage));
        let later = Self { wave: self.wave.max(other.wave), lineage, ..other };
        later.then(name, move |_, second, output| Merge { inputs: [first, second], output }).plain()
    }

    /// Writes the values to a topic, with null keys. Values that come straight from one input
    /// partition go to one output partition, in order.
    pub fn write(self, topic: &Topic<(), T>) {
        self.write_as(topic, |value| (&(), Some(value)), None);
    }

    /// As [`write`](Self::write), and lets `decorate` add headers or choose the partition.
    pub fn write_with(
        self,
        topic: &Topic<(), T>,
        decorate: impl Fn(&T, &mut Outgoing<'_>) + Send + Sync + 'static,
    ) {
        self.write_as(topic, |value| (&(), Some(value)), Some(Arc::new(decorate)));
    }

    /// What the operator that made this stream [emits to](crate::Context::emit_to) a side output.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let job = Job::new("example");
    /// # let payments = job.read_keyed(&Topic::<Text, i64>::text("payments"));
    /// let alerts = job.side_output::<String>();
    /// let accepted = payments.process_with(move |cents, cx| {
    ///     if cents > 1_000_000 {
    ///         cx.emit_to(alerts, format!("{} paid {cents}", cx.key()));
    ///     }
    ///     cx.emit(cents);
    ///     Ok(())
    /// });
    /// accepted.side(alerts).write(&Topic::text("alerts"));
    /// accepted.write(&Topic::text("accepted"));
    /// ```
    #[track_caller]
    pub fn side<U: Send + 'static>(&self, side: SideOutput<U>) -> Stream<U> {
        let mut graph = self.job.graph.lock();
        let is_taken = |node: &Node| node.sides.iter().flatten().any(|&e| e == side.edge.index);
        let is_free = side.job == graph.id && !graph.nodes.iter().any(is_taken);
        if let Some(sides) = graph.nodes[self.node].sides.as_mut().filter(|_| is_free) {
            sides.push(side.edge.index);
            return self.beside(side.edge);
        }
        let at = located("side");
        graph.mistakes.push(format!(
            "{at} must come straight after `process`, with a side output of this job that no other has"
        ));
        self.beside(graph.add_edge())
    }

    /// Names the step that made this stream, for errors and dead letters.
    pub fn named(self, name: impl Into<String>) -> Self {
        self.with_node(|node| node.name = name.into())
    }

    /// Sets what happens when the step that made this stream fails.
    pub fn on_error(self, on_error: OnError) -> Self {
        self.with_node(|node| node.on_error = Some(on_error))
    }

    #[track_caller]
    fn transform<U: Send + 'static, E: Into<StepError>>(
        self,
        kind: &str,
        apply: impl Fn(T, &mut Emitter<'_, U>) -> Result<(), E> + Send + Sync + 'static,
    ) -> Stream<U> {
        let apply =
            Arc::new(move |value, out: &mut Emitter<'_, U>| apply(value, out).map_err(E::into));
        self.then(located(kind), move |_, input, output| Transform {
            input,
            output,
            apply: apply.clone(),
        })
        .plain()
    }

    /// Changes the step that made this stream.
    pub(super) fn with_node(self, change: impl FnOnce(&mut Node)) -> Self {
        change(&mut self.job.graph.lock().nodes[self.node]);
        self
    }

    /// Marks that step as one that changes no state, and makes at most one value of each.
    pub(super) fn plain(self) -> Self {
        self.with_node(|node| node.is_plain = true)
    }

    /// Marks that step as one that reads or writes a store.
    pub(super) fn using_state(self) -> Self {
        self.with_node(|node| node.uses_state = true)
    }

    /// Changes the shuffle that made this stream, if one did.
    pub(super) fn with_shuffle(self, change: impl FnOnce(&mut ShuffleSpec)) -> Self {
        self.job.graph.lock().shuffles.iter_mut().find(|it| it.step == self.node).map(change);
        self
    }

    /// Has names and policies that follow go to an earlier step.
    pub(super) fn standing_for(self, node: usize) -> Self {
        self.job.graph.lock().edges[self.edge.index].writer = Some(self.node);
        Self { node, ..self }
    }

    /// Another output of the step that made this stream.
    pub(super) fn beside<U>(&self, edge: Edge<U>) -> Stream<U> {
        let (job, lineage) = (self.job.clone(), self.lineage.clone());
        Stream { job, edge, node: self.node, wave: self.wave, lineage }
    }

    /// Notes a mistake unless `job` is this stream's.
    pub(super) fn shares_job(&self, job: &Job, step: &str) -> bool {
        let same = Arc::ptr_eq(&self.job.graph, &job.graph);
        if !same {
            self.job.graph.lock().mistakes.push(format!("{step} is given a stream of another job"));
        }
        same
    }

    /// Marks the step that made this stream as one with timers or calls.
    pub(super) fn waiting(self) -> Self {
        self.job.graph.lock().nodes[self.node].waits = Some(self.lineage.clone());
        Self { lineage: Arc::new(self.lineage.held_by(self.node)), ..self }
    }

    /// Adds a step that reads this stream and makes another.
    pub(super) fn then<U: Send + 'static, S: Step + 'static>(
        self,
        name: String,
        build: impl Fn(&Graph, Input<T>, Edge<U>) -> S + Send + Sync + 'static,
    ) -> Stream<U> {
        let mut graph = self.job.graph.lock();
        let (input, output) = (graph.add_reader(self.edge, self.node), graph.add_edge());
        let node =
            graph.add_node(Node::new(name, self.wave, move |graph| build(graph, input, output)));
        Stream { node, ..self.beside(output) }
    }

    pub(super) fn write_as<K: 'static, V: 'static>(
        self,
        topic: &Topic<K, V>,
        key_and_value: impl Fn(&T) -> (&K, Option<&V>) + Copy + Send + Sync + 'static,
        decorate: Option<Arc<Decorate<T>>>,
    ) {
        let mut graph = self.job.graph.lock();
        let input = graph.add_reader(self.edge, self.node);
        let topic_index = topic_index(&mut graph.outputs, topic.spec());
        if !self.lineage.late_tables.is_empty() {
            graph.sampled_outputs.insert(topic_index);
        } else if self.wave > 0 {
            graph.interleaved_outputs.insert(topic_index);
        }
        graph.preparations.push((topic.name().into(), topic.preparation(true)));
        let decoration = Decoration::of(decorate, topic);
        graph.registries.extend(topic.registries().into_iter().flatten());
        let topic = topic.clone();
        let node = Node::new(format!("write {}", topic.name()), self.wave, move |_| Write {
            input,
            topic: topic.clone(),
            topic_index,
            key_and_value,
            decoration: decoration.clone(),
            record: Default::default(),
        });
        graph.add_node(Node { target: Some(topic_index), is_plain: true, ..node });
    }
}

impl<A: Send + 'static, B: Send + 'static> Stream<Result<A, B>> {
    /// Divides the stream into its `Ok` values and its `Err` values.
    #[track_caller]
    pub fn split(self) -> (Stream<A>, Stream<B>) {
        let err = self.job.graph.lock().add_edge();
        let errors = self.beside(err);
        let ok = self.then(located("split"), move |_, input, ok| Split { input, ok, err }).plain();
        for edge in [ok.edge.index, err.index] {
            ok.job.graph.lock().edges[edge].writer = Some(ok.node);
        }
        // A split cannot fail, so names and policies go to the step before it.
        (Stream { node: errors.node, ..ok }, errors)
    }
}

impl<K: Key, V: Payload> Stream<(K, V)> {
    /// Adds a shuffle, whose pairs arrive in `wave`.
    pub(super) fn cross(
        self,
        name: &str,
        wave: usize,
        new: impl Fn(Input<(K, V)>, Edge<(K, V)>) -> Shuffle<K, V> + Send + Sync + 'static,
    ) -> Self {
        let (before, node) = (self.lineage.clone(), self.job.graph.lock().nodes.len());
        let crossed = Self { wave, ..self }.then(name.into(), move |graph, input, output| {
            let mut shuffle = new(input, output);
            shuffle.carries_rows = graph.shuffle_at(node).is_some_and(|it| it.carries_rows);
            shuffle
        });
        let spec = ShuffleSpec {
            step: node,
            wave,
            identity: shuffle_identity::<K, V>(name),
            carries_rows: false,
            needs_all: false,
            meets_table: false,
            key_shape: K::shape(),
            before,
        };
        crossed.job.graph.lock().shuffles.push(spec);
        Self { lineage: Arc::new(crossed.lineage.through(crossed.node)), ..crossed }
    }

    /// Notes that the pairs become a table of each key's latest row, which an older row must not replace.
    pub(super) fn into_rows(self) -> Self {
        self.with_shuffle(|shuffle| match shuffle.wave {
            1 => shuffle.carries_rows = true,
            _ => shuffle.needs_all = true,
        })
    }
}

/// The place in the code is left out, as any edit above it would move it.
pub(super) fn shuffle_identity<K: Key, V>(name: &str) -> String {
    let step = name.split(" at ").next().unwrap_or(name);
    format!("{step} of {} {}", K::shape(), without_paths(type_name::<V>()))
}

/// A type's name without its modules, which a move or another compiler would change.
fn without_paths(name: &str) -> String {
    let pieces = name.split_inclusive(|c: char| !c.is_alphanumeric() && c != '_');
    pieces.filter(|piece| !piece.ends_with(':')).collect()
}

/// A second stream with a copy of every value.
impl<T: Clone + 'static> Clone for Stream<T> {
    fn clone(&self) -> Self {
        self.job.graph.lock().edges[self.edge.index].share::<T>();
        Self { job: self.job.clone(), lineage: self.lineage.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Stream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.job.graph.lock().nodes[self.node].name).finish()
    }
}

#[test]
fn a_shuffled_type_is_named_without_its_modules() {
    let name = type_name::<(crate::Text, Option<Vec<[u8; 2]>>)>();
    assert_eq!(without_paths(name), "(Text, Option<Vec<[u8; 2]>>)");
}
