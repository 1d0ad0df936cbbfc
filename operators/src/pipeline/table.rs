use std::fmt;
use std::sync::Arc;

use super::{Keyed, Stream};
use crate::edges::Edge;
use crate::graph::Graph;
use crate::state::{Queryable, Sealed, TableOutput};
use crate::steps::{Aggregate, TableEdges};
use crate::store::{Layout, StoreId};
use crate::{Change, Key, OnError, Payload, State, StepError, Topic};

/// A value for each key, kept in a store: an aggregate, or a topic's latest records.
///
/// It passes on the latest value of each changed key once in a round, unless
/// [`every_update`](Keyed::every_update) came before it. Keep it to query the running job.
pub struct Table<K, V> {
    /// Stands for the step, whose edges are in `outputs`.
    pub(super) step: Stream<()>,
    pub(super) outputs: TableEdges<K, V>,
    pub(super) store: StoreId,
    pub(super) every_update: bool,
    /// The table is made of the nodes from this one to that of `step`.
    pub(super) first_node: usize,
}

impl<K: Key, V: State> Table<K, V> {
    /// Writes the changes to a topic. A deleted key gets a null value.
    pub fn write(&self, topic: &Topic<K, V>) {
        self.changes().pairs.write_as(topic, |(key, value)| (key, value.as_ref()), None);
        self.step.job.graph.lock().table_outputs.push(TableOutput::new(self.store, topic));
    }

    /// The changes as a stream, with `None` for a deletion. Which of a key's passing values it holds
    /// depends on where rounds end.
    pub fn changes(&self) -> Keyed<K, Option<V>> {
        if self.every_update {
            self.at_once(self.outputs.each)
        } else {
            self.at_close(self.outputs.latest)
        }
    }

    /// As [`changes`](Self::changes), each with the row that it replaces.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let prices = Job::new("example").read_table("prices", &Topic::<Text, i64>::text("prices"));
    /// let rises = prices.changes_with_old().filter_map_values(|it| Some(it.new? - it.old?));
    /// ```
    pub fn changes_with_old(&self) -> Keyed<K, Change<V>> {
        if self.every_update {
            self.at_once(self.outputs.with_old)
        } else {
            self.at_close(self.outputs.with_old)
        }
    }

    /// As [`changes`](Self::changes), without the deletions.
    #[track_caller]
    pub fn updates(&self) -> Keyed<K, V> {
        self.changes().filter_map_values(|value| value)
    }

    /// The table, in the store `name`, of what `map` makes of each row. A row that it drops is deleted.
    ///
    /// ```
    /// # use semel_operators::{Job, Text, Topic};
    /// # let balances = Job::new("example").read_table("balances", &Topic::<Text, i64>::text("balances"));
    /// let debts = balances.filter_map("debts", |_account, cents| (cents < 0).then_some(-cents));
    /// ```
    #[track_caller]
    pub fn filter_map<U: State>(
        &self,
        name: &str,
        map: impl Fn(&K, V) -> Option<U> + Send + Sync + 'static,
    ) -> Table<K, U> {
        let mapped = self.changes().map_with_key(move |key, row| map(key, row?));
        let table = mapped.into_table(name);
        table.follow(self.store);
        table
    }

    /// Sets what happens when the aggregate fails.
    ///
    /// With dead letters the stored value is cloned for each record, so that the record can be undone.
    /// Choose [`OnError::Stop`] for a large value and a fold that cannot fail.
    #[must_use]
    pub fn on_error(self, on_error: OnError) -> Self {
        for node in &mut self.step.job.graph.lock().nodes[self.first_node..=self.step.node] {
            node.on_error = Some(on_error);
        }
        self
    }

    /// Reads the topics behind this table before the job's others: at each start, all that they hold by
    /// then, and from there on whatever they have whenever they have it.
    #[must_use]
    pub fn load_first(self) -> Self {
        self.step.job.graph.lock().first_inputs.extend(&self.step.lineage.inputs);
        self
    }

    pub(super) fn new<U: Payload>(
        values: Keyed<K, U>,
        name: &str,
        kind: &str,
        update: impl Fn(&mut Option<V>, U) -> Result<(), StepError> + Send + Sync + 'static,
    ) -> Self {
        let outputs = Self::edges(&mut values.pairs.job.graph.lock());
        Self::with_edges(values, (name, kind), outputs, update)
    }

    /// The table of each key's latest row, of rows that are on their shards.
    pub(super) fn replacing(rows: Keyed<K, Option<V>>, name: &str, kind: &str) -> Self {
        Self::new(rows, name, kind, |kept, row| {
            *kept = row;
            Ok(())
        })
    }

    pub(super) fn edges(graph: &mut Graph) -> TableEdges<K, V> {
        let (latest, each, with_old) = (graph.add_edge(), graph.add_edge(), graph.add_edge());
        TableEdges { latest, each, with_old, replaced: graph.add_edge(), history: graph.add_edge() }
    }

    pub(super) fn with_edges<U: Payload>(
        values: Keyed<K, U>,
        (name, kind): (&str, &str),
        outputs: TableEdges<K, V>,
        update: impl Fn(&mut Option<V>, U) -> Result<(), StepError> + Send + Sync + 'static,
    ) -> Self {
        let store = values.pairs.job.graph.lock().add_store::<K, V>(name, kind, Layout::Plain);
        values.pairs.job.graph.lock().expose::<Self>(store);
        let (update, every_update) = (Arc::new(update), values.use_every_update());
        let step = values.shuffled(name).then(name.into(), move |graph, input, _| {
            Aggregate::new(
                input,
                outputs,
                store,
                update.clone(),
                graph.is_eager(outputs),
                every_update,
            )
        });
        let step = step.using_state().with_node(|node| {
            node.anchor = Some(store.index);
            node.changes = Some([outputs.latest.index, outputs.each.index, outputs.with_old.index]);
        });
        Self { first_node: step.node, step, outputs, store, every_update }
    }

    /// One of the edges that are filled record by record.
    pub(super) fn at_once<U: Clone + Send + 'static>(&self, edge: Edge<(K, U)>) -> Keyed<K, U> {
        Keyed::settled(self.step.beside(edge).clone())
    }

    /// One of the edges that are filled when a round closes, by when the watermark has moved on.
    pub(super) fn at_close<U: Clone + Send + 'static>(&self, edge: Edge<(K, U)>) -> Keyed<K, U> {
        let why = "a table passes on its changes when a round ends; put `every_update` before it";
        let mut lineage = self.step.lineage.without_time(why);
        lineage.late_tables.insert(self.outputs.latest.index);
        Keyed::settled(Stream { lineage: Arc::new(lineage), ..self.at_once(edge).pairs })
    }

    /// Notes that this table is right only if it has seen every change of another.
    pub(super) fn follow(&self, source: StoreId) {
        let mut graph = self.step.job.graph.lock();
        if source.job == graph.id {
            let name = graph.stores[source.index].name.clone();
            graph.stores[self.store.index].follows.push(name);
        }
    }
}

impl<K, V> Clone for Table<K, V> {
    fn clone(&self) -> Self {
        Self { step: self.step.beside(self.step.edge), ..*self }
    }
}

impl<K, V> fmt::Debug for Table<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Table").field(&self.step).finish()
    }
}

impl<K: Key, V: State> Sealed for Table<K, V> {}

impl<K: Key, V: State> Queryable for Table<K, V> {
    type Key = K;
    type Value = V;

    fn store(&self) -> StoreId {
        self.store
    }
}
