use std::ops::AddAssign;
use std::sync::Arc;

use super::{Stream, Table};
use crate::graph::{Graph, located};
use crate::steps::{Aggregate, Combine, Process, Shuffle};
use crate::{Context, Key, Number, OnError, Operator, State, StepError, Topic};

/// A stream whose values have keys, ready to be aggregated, processed or written by key.
#[derive(Debug)]
#[must_use = "a stream does nothing until it is written or aggregated"]
pub struct Keyed<K, V> {
    pub(super) pairs: Stream<(K, V)>,
    /// Whether every pair is on its key's shard already.
    pub(super) on_own_shard: bool,
    pub(super) every_update: bool,
}

impl<K: Send + 'static, V: Send + 'static> Keyed<K, V> {
    /// Replaces each value and keeps its key.
    #[track_caller]
    pub fn map_values<U: Send + 'static>(
        self,
        map: impl Fn(V) -> U + Send + Sync + 'static,
    ) -> Keyed<K, U> {
        let pairs = self.pairs.map(move |(key, value)| (key, map(value)));
        Keyed { pairs, on_own_shard: self.on_own_shard, every_update: self.every_update }
    }

    /// The stream of keys and values.
    pub fn into_stream(self) -> Stream<(K, V)> {
        self.pairs
    }

    /// Writes the keys and values to a topic. A key goes to the partition that Kafka's Java client
    /// would choose.
    pub fn write(self, topic: &Topic<K, V>) {
        self.pairs.write_as(topic, |(key, value)| (key, value));
    }

    /// Names the step that made this stream, for errors and dead letters.
    pub fn named(self, name: impl Into<String>) -> Self {
        Self { pairs: self.pairs.named(name), ..self }
    }

    /// Sets what happens when the step that made this stream fails.
    pub fn on_error(self, on_error: OnError) -> Self {
        Self { pairs: self.pairs.on_error(on_error), ..self }
    }

    /// Makes the aggregate that follows pass on its value after every record, rather than the latest
    /// value of each changed key once in a round.
    pub fn every_update(self) -> Self {
        Self { every_update: true, ..self }
    }
}

impl<K: Key, V: Send + 'static> Keyed<K, V> {
    /// Counts the values of each key in the store `name`.
    ///
    /// The name finds the state again after a restart, so keep it when the code changes.
    pub fn count(self, name: &str) -> Table<K, u64> {
        let combines = !self.every_update;
        let ones = self.amounts(name, |_| 1u64, move |_, _| combines);
        ones.aggregate(name, "count", |count, more| {
            *count.get_or_insert(0) += more;
            Ok(())
        })
    }

    /// Adds up an amount from each value of a key, in the store `name`.
    ///
    /// A sum that would overflow, or stop being finite, fails the step.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let sales = Job::new("example").read_keyed(&Topic::<Text, (u32, i64)>::json("sales"));
    /// let revenue = sales.sum("revenue", |&(items, cents)| i64::from(items) * cents);
    /// ```
    pub fn sum<N: Number>(
        self,
        name: &str,
        amount: impl Fn(&V) -> N + Send + Sync + 'static,
    ) -> Table<K, N> {
        let may_combine = N::ASSOCIATIVE && !self.every_update;
        // One record's overflow can be set aside only if its amount arrives on its own.
        let combines =
            move |graph: &Graph, node| may_combine && graph.on_error(node) == OnError::Stop;
        let amounts = self.amounts(name, move |value| amount(value).widen(), combines);
        amounts.aggregate(name, "sum", |sum: &mut Option<N>, amount| {
            let next = sum.unwrap_or_default().checked_add_wide(amount);
            let out_of_range = || format!("the sum does not fit `{}`", std::any::type_name::<N>());
            *sum = Some(next.ok_or_else(out_of_range)?);
            Ok(())
        })
    }

    /// Keeps the first value of each key in the store `name`, and merges later ones into it.
    pub fn reduce(
        self,
        name: &str,
        merge: impl Fn(&mut V, V) + Send + Sync + 'static,
    ) -> Table<K, V>
    where
        V: State,
    {
        self.try_reduce(name, move |kept, value| {
            merge(kept, value);
            Ok(())
        })
    }

    /// As [`reduce`](Self::reduce), but a merge may fail, which undoes it.
    pub fn try_reduce(
        self,
        name: &str,
        merge: impl Fn(&mut V, V) -> Result<(), StepError> + Send + Sync + 'static,
    ) -> Table<K, V>
    where
        V: State,
    {
        self.aggregate(name, "reduce", move |kept, value| match kept {
            Some(kept) => merge(kept, value),
            None => {
                *kept = Some(value);
                Ok(())
            }
        })
    }

    /// Folds the values of each key, in order, into a copy of `initial` in the store `name`.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let readings = Job::new("example").read_keyed(&Topic::<Text, f64>::text("readings"));
    /// let totals = readings.fold("totals", (0u64, 0.0), |(count, sum), reading| {
    ///     *count += 1;
    ///     *sum += reading;
    /// });
    /// ```
    pub fn fold<A: State>(
        self,
        name: &str,
        initial: A,
        add: impl Fn(&mut A, V) + Send + Sync + 'static,
    ) -> Table<K, A> {
        self.try_fold(name, initial, move |folded, value| {
            add(folded, value);
            Ok(())
        })
    }

    /// As [`fold`](Self::fold), but adding a value may fail, which undoes it.
    pub fn try_fold<A: State>(
        self,
        name: &str,
        initial: A,
        add: impl Fn(&mut A, V) -> Result<(), StepError> + Send + Sync + 'static,
    ) -> Table<K, A> {
        self.aggregate(name, "fold", move |folded, value| {
            add(folded.get_or_insert_with(|| initial.clone()), value)
        })
    }

    /// Runs an [`Operator`] on each record.
    #[track_caller]
    pub fn process<O: Operator<Key = K, Input = V>>(self, operator: O) -> Stream<O::Output> {
        self.process_with(move |value, cx| operator.process(value, cx))
    }

    /// Runs a closure as an [`Operator`].
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let job = Job::new("example");
    /// # let visits = job.read_keyed(&Topic::<Text, Text>::text("visits"));
    /// let seen = job.map_state::<Text, Text, ()>("seen");
    /// let first_visits = visits.process_with(move |page, cx| {
    ///     if seen.insert(cx, &page, ()) {
    ///         cx.emit(page);
    ///     }
    ///     Ok(())
    /// });
    /// ```
    #[track_caller]
    pub fn process_with<U: Send + 'static>(
        self,
        process: impl Fn(V, &mut Context<'_, K, U>) -> Result<(), StepError> + Send + Sync + 'static,
    ) -> Stream<U> {
        let (name, process) = (located("process"), Arc::new(process));
        self.shuffled(&name).then(name, move |_, input, output| Process {
            input,
            output,
            process: process.clone(),
            key: Vec::new(),
        })
    }

    /// The pairs, each on the shard of its key.
    fn shuffled(self, for_step: &str) -> Stream<(K, V)> {
        if self.on_own_shard {
            return self.pairs;
        }
        let next_wave = Stream { wave: self.pairs.wave + 1, ..self.pairs };
        next_wave
            .then(format!("shuffle for {for_step}"), |_, input, output| Shuffle::new(input, output))
    }

    /// Turns values into amounts, as the first part of the aggregate `name`.
    fn amounts<A: AddAssign + Send + 'static>(
        self,
        name: &str,
        amount: impl Fn(&V) -> A + Send + Sync + 'static,
        combines: impl Fn(&Graph, usize) -> bool + Send + Sync + 'static,
    ) -> Amounts<K, A> {
        let (amount, node) = (Arc::new(amount), self.pairs.job.graph.lock().nodes.len());
        let pairs = self.pairs.then(name.into(), move |graph, input, output| {
            Combine::new(input, output, amount.clone(), combines(graph, node))
        });
        Amounts(Keyed { pairs, on_own_shard: self.on_own_shard, every_update: self.every_update })
    }

    fn aggregate<A: State>(
        self,
        name: &str,
        kind: &'static str,
        update: impl Fn(&mut Option<A>, V) -> Result<(), StepError> + Send + Sync + 'static,
    ) -> Table<K, A> {
        let store = self.pairs.job.graph.lock().add_store::<A>(name, kind, K::shape());
        let (update, every_update) = (Arc::new(update), self.every_update);
        let changes = self.shuffled(name).then(name.into(), move |_, input, output| {
            Aggregate::new(input, output, store, update.clone(), every_update)
        });
        Table { first_node: changes.node, changes, store }
    }
}

/// Amounts for an aggregate, whose step the one that made them is a part of.
struct Amounts<K, A>(Keyed<K, A>);

impl<K: Key, A: Send + 'static> Amounts<K, A> {
    fn aggregate<S: State>(
        self,
        name: &str,
        kind: &'static str,
        update: impl Fn(&mut Option<S>, A) -> Result<(), StepError> + Send + Sync + 'static,
    ) -> Table<K, S> {
        let first_node = self.0.pairs.node;
        Table { first_node, ..self.0.aggregate(name, kind, update) }
    }
}

/// A second stream with a copy of every key and value.
impl<K: Clone + 'static, V: Clone + 'static> Clone for Keyed<K, V> {
    fn clone(&self) -> Self {
        Self { pairs: self.pairs.clone(), ..*self }
    }
}
