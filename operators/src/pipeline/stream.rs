use std::fmt;
use std::sync::Arc;

use super::{Job, Keyed};
use crate::graph::{Graph, Node, located, topic_index};
use crate::steps::{Edge, Input, Merge, Split, Step, Transform, Write};
use crate::{Emitter, OnError, StepError, Topic};

/// Values of type `T` on their way through a job.
///
/// Each method adds a step. To use a stream twice, clone it. The closures run on several threads, and
/// again for the same record after an abort or a crash, so they should have no effects of their own.
/// An `Err` from a `try_` form, or a panic in any, is handled as [`on_error`](Self::on_error) says.
#[must_use = "a stream does nothing until it is written or aggregated"]
pub struct Stream<T> {
    pub(super) job: Job,
    pub(super) edge: Edge<T>,
    /// The step that `named` and `on_error` apply to.
    pub(super) node: usize,
    pub(super) wave: usize,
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
        self.transform("flat_map", expand)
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
        if !Arc::ptr_eq(&self.job.graph, &other.job.graph) {
            self.job.graph.lock().mistakes.push(format!("{name} is given a stream of another job"));
            return self;
        }
        let first = self.job.graph.lock().add_reader(self.edge);
        let later = Self { wave: self.wave.max(other.wave), ..other };
        later.then(name, move |_, second, output| Merge { inputs: [first, second], output })
    }

    /// Gives each value a key. A stateful step that follows gets all values of a key on one shard,
    /// however the input was partitioned.
    #[track_caller]
    pub fn key_by<K: Send + 'static>(
        self,
        key: impl Fn(&T) -> K + Send + Sync + 'static,
    ) -> Keyed<K, T> {
        self.map(move |value| (key(&value), value)).named(located("key_by")).into_keyed()
    }

    /// Writes the values to a topic, with null keys. Values that come straight from one input
    /// partition go to one output partition, in order.
    pub fn write(self, topic: &Topic<(), T>) {
        self.write_as(topic, |value| (&(), value));
    }

    /// Names the step that made this stream, for errors and dead letters.
    pub fn named(self, name: impl Into<String>) -> Self {
        self.job.graph.lock().nodes[self.node].name = name.into();
        self
    }

    /// Sets what happens when the step that made this stream fails.
    pub fn on_error(self, on_error: OnError) -> Self {
        self.job.graph.lock().nodes[self.node].on_error = Some(on_error);
        self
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
    }

    /// Adds a step that reads this stream and makes another.
    pub(super) fn then<U: Send + 'static, S: Step + 'static>(
        self,
        name: String,
        build: impl Fn(&Graph, Input<T>, Edge<U>) -> S + Send + Sync + 'static,
    ) -> Stream<U> {
        let mut graph = self.job.graph.lock();
        let (input, output) = (graph.add_reader(self.edge), graph.add_edge());
        let node =
            graph.add_node(Node::new(name, self.wave, move |graph| build(graph, input, output)));
        Stream { job: self.job.clone(), edge: output, node, wave: self.wave }
    }

    pub(super) fn write_as<K: 'static, V: 'static>(
        self,
        topic: &Topic<K, V>,
        key_and_value: impl Fn(&T) -> (&K, &V) + Copy + Send + Sync + 'static,
    ) {
        let mut graph = self.job.graph.lock();
        let input = graph.add_reader(self.edge);
        let topic_index = topic_index(&mut graph.outputs, topic.spec());
        let topic = topic.clone();
        graph.add_node(Node::new(format!("write {}", topic.name()), self.wave, move |_| Write {
            input,
            topic: topic.clone(),
            topic_index,
            key_and_value,
            record: Default::default(),
        }));
    }
}

impl<A: Send + 'static, B: Send + 'static> Stream<Result<A, B>> {
    /// Divides the stream into its `Ok` values and its `Err` values.
    #[track_caller]
    pub fn split(self) -> (Stream<A>, Stream<B>) {
        let (job, node, wave) = (self.job.clone(), self.node, self.wave);
        let err = job.graph.lock().add_edge();
        let ok = self.then(located("split"), move |_, input, ok| Split { input, ok, err });
        // A split cannot fail, so names and policies go to the step before it.
        (Stream { node, ..ok }, Stream { job, edge: err, node, wave })
    }
}

impl<K, V> Stream<(K, V)> {
    /// Takes the first of each pair as the key.
    pub fn into_keyed(self) -> Keyed<K, V> {
        Keyed { pairs: self, on_own_shard: false, every_update: false }
    }
}

/// A second stream with a copy of every value.
impl<T: Clone + 'static> Clone for Stream<T> {
    fn clone(&self) -> Self {
        self.job.graph.lock().edges[self.edge.index].share::<T>();
        Self { job: self.job.clone(), ..*self }
    }
}

impl<T> fmt::Debug for Stream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Stream").field(&self.job.graph.lock().nodes[self.node].name).finish()
    }
}
