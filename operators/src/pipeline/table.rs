use super::{Keyed, Stream};
use crate::state::{Queryable, Sealed};
use crate::store::StoreId;
use crate::{Key, OnError, State, Topic};

/// The result of an aggregate: a value for each key, kept in a store.
///
/// It passes on the latest value of each changed key once in a round, unless
/// [`every_update`](Keyed::every_update) came before it. Keep it to query the running job.
#[derive(Clone, Debug)]
pub struct Table<K: Key, V: State> {
    pub(super) changes: Stream<(K, V)>,
    pub(super) store: StoreId,
    /// The aggregate is made of the nodes from this one to that of `changes`.
    pub(super) first_node: usize,
}

impl<K: Key, V: State> Table<K, V> {
    /// Writes the changes to a topic.
    pub fn write(&self, topic: &Topic<K, V>) {
        self.changes().write(topic);
    }

    /// The changes as a stream. Which of a key's passing values it holds depends on where rounds end.
    pub fn changes(&self) -> Keyed<K, V> {
        Keyed { on_own_shard: true, ..self.changes.clone().into_keyed() }
    }

    /// Sets what happens when the aggregate fails.
    ///
    /// With dead letters the stored value is cloned for each record, so that the record can be undone.
    /// Choose [`OnError::Stop`] for a large value and a fold that cannot fail.
    #[must_use]
    pub fn on_error(self, on_error: OnError) -> Self {
        for node in &mut self.changes.job.graph.lock().nodes[self.first_node..=self.changes.node] {
            node.on_error = Some(on_error);
        }
        self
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
