//! The aggregates that make a table of a keyed stream.

use std::ops::AddAssign;
use std::sync::Arc;

use super::{Keyed, Table};
use crate::graph::Graph;
use crate::steps::{Combine, add_to};
use crate::store::Row;
use crate::{Key, Number, OnError, Payload, State, StepError};

// The bounds are on the methods, where the compiler explains one that is not met.
impl<K, V: Send + 'static> Keyed<K, V> {
    /// Counts the values of each key in the store `name`.
    ///
    /// The name finds the state again after a restart, so keep it when the code changes.
    pub fn count(self, name: &str) -> Table<K, u64>
    where
        K: Key,
    {
        let add = |count: &mut Option<u64>, more| {
            *count.get_or_insert(0) += more;
            Ok(())
        };
        self.add_up((name, "count"), |_| 1u64, |_| true, add)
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
    ) -> Table<K, N>
    where
        K: Key,
    {
        // One record's overflow can be set aside only if its amount arrives on its own.
        let may_combine = |on_error| N::FLOAT.is_none() && on_error != OnError::DeadLetter;
        self.add_up((name, "sum"), move |value| amount(value).widen(), may_combine, add_to)
    }

    /// Keeps the first value of each key in the store `name`, and merges later ones into it.
    pub fn reduce(
        self,
        name: &str,
        merge: impl Fn(&mut V, V) + Send + Sync + 'static,
    ) -> Table<K, V>
    where
        K: Key,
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
        K: Key,
        V: State,
    {
        self.meet();
        Table::new(self, name, "reduce", move |kept, value| match kept {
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
    ) -> Table<K, A>
    where
        K: Key,
        V: Payload,
    {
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
    ) -> Table<K, A>
    where
        K: Key,
        V: Payload,
    {
        self.meet();
        Table::new(self, name, "fold", move |folded, value| {
            add(folded.get_or_insert_with(|| initial.clone()), value)
        })
    }
}

impl<K: Key, V: State> Keyed<K, Option<V>> {
    /// Keeps the latest value of each key in the store `name`. `None` deletes its key.
    pub fn into_table(self, name: &str) -> Table<K, V> {
        self.meet();
        let rows = self.rows();
        let every_update = rows.every_update;
        let rows = Keyed { every_update, ..Keyed::settled(rows.shuffled(name).into_rows()) };
        Table::new(rows, name, "table", |kept, row| {
            *kept = row.into_option();
            Ok(())
        })
    }

    pub(super) fn rows(self) -> Keyed<K, Row<V>> {
        let rows = self.map_values(Row::of);
        rows.pairs.job.graph.lock().row_steps.insert(rows.pairs.node);
        rows
    }
}

impl<K: Key, V: Send + 'static> Keyed<K, V> {
    /// An aggregate of amounts, which may be added up before the shuffle.
    fn add_up<A: AddAssign + Payload, S: State>(
        self,
        (name, kind): (&str, &str),
        amount: impl Fn(&V) -> A + Send + Sync + 'static,
        may_combine: impl Fn(OnError) -> bool + Send + Sync + 'static,
        update: impl Fn(&mut Option<S>, A) -> Result<(), StepError> + Send + Sync + 'static,
    ) -> Table<K, S> {
        let (amount, every_update) = (Arc::new(amount), self.every_update.is_some());
        let (node, outputs) = {
            let mut graph = self.pairs.job.graph.lock();
            (graph.nodes.len(), Table::<K, S>::edges(&mut graph))
        };
        let amounts = self.then(name.into(), move |graph: &Graph, input, output| {
            let tells_each = graph.is_read(outputs.each)
                || graph.is_read(outputs.replaced)
                || (every_update && graph.is_read(outputs.with_old));
            let combines =
                !tells_each && !graph.is_eager(outputs) && may_combine(graph.on_error(node));
            Combine::new(input, output, amount.clone(), combines)
        });
        let amounts = Keyed { pairs: amounts.pairs.plain(), ..amounts };
        Table { first_node: node, ..Table::with_edges(amounts, (name, kind), outputs, update) }
    }
}
