use std::sync::Arc;

use super::{Edge, Failure, Input, Run, Step};
use crate::error::attempt;
use crate::record::{Item, Meta};
use crate::store::StoreId;
use crate::{Key, State, StepError};

/// Folds the values of each key into one value in a store.
pub(crate) struct Aggregate<K, V, A, F> {
    input: Input<(K, V)>,
    output: Edge<(K, A)>,
    store: StoreId,
    update: Arc<F>,
    every_update: bool,
    /// The keys that the round changed, at the rank that the store gives them.
    changed: Vec<(Meta, K)>,
    key: Vec<u8>,
}

impl<K, V, A, F> Aggregate<K, V, A, F> {
    pub fn new(
        input: Input<(K, V)>,
        output: Edge<(K, A)>,
        store: StoreId,
        update: Arc<F>,
        every_update: bool,
    ) -> Self {
        Self { input, output, store, update, every_update, changed: Vec::new(), key: Vec::new() }
    }
}

impl<K, V, A, F> Step for Aggregate<K, V, A, F>
where
    K: Key,
    V: 'static,
    A: State,
    F: Fn(&mut Option<A>, V) -> Result<(), StepError> + Send + Sync,
{
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        let is_read = run.edges.is_read(self.output);
        let out = run.edges.buffer(self.output);
        for Item { meta, value: (key, value) } in batch.drain(..) {
            let record = run.failures.survives().then(|| run.stores.next_record());
            let slice = run.stores.slice::<A>(self.store);
            slice.savepoint(record);
            self.key.clear();
            key.encode(&mut self.key);
            let (aggregate, rank) = slice.edit(&self.key);
            if let Err(error) = attempt(|| (self.update)(aggregate, value)) {
                run.failures.report(meta.input, error)?;
                record.into_iter().for_each(|record| run.stores.undo_record(record));
            } else if !is_read {
                continue;
            } else if self.every_update {
                out.extend(aggregate.clone().map(|value| Item { meta, value: (key, value) }));
            } else if let Some((last, _)) = self.changed.get_mut(rank) {
                *last = Meta { timestamp_ms: last.timestamp_ms.max(meta.timestamp_ms), ..meta };
            } else {
                self.changed.push((meta, key));
            }
        }
        run.edges.recycle(self.input, batch);
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        size_of_val(&self.changed[..])
    }

    fn close(&mut self, run: &mut Run<'_>) {
        let slice = run.stores.slice::<A>(self.store);
        let latest = self.changed.drain(..).enumerate().filter_map(|(rank, (meta, key))| {
            Some(Item { meta, value: (key, slice.changed(rank)?.clone()) })
        });
        run.edges.buffer(self.output).extend(latest);
    }
}
