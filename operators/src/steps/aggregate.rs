use std::sync::Arc;

use super::{Failure, Run, Step};
use crate::aside::{Held, Point, packed};
use crate::edges::{Edge, Input};
use crate::error::attempt;
use crate::pass::Divert;
use crate::record::{InputId, Item, Meta, append};
use crate::store::{Prefetcher, StoreId};
use crate::{Change, Key, OnError, State, StepError};

/// The ways in which a table tells of its changes. Only those that are read are filled.
pub(crate) struct TableEdges<K, V> {
    /// When a round closes, the value of each key that it changed.
    pub latest: Edge<(K, Option<V>)>,
    /// For each record, the value after it.
    pub each: Edge<(K, Option<V>)>,
    /// As `each` after `every_update`, and else as `latest`, with the value before.
    pub with_old: Edge<(K, Change<V>)>,
    /// For each record, the value before it.
    pub replaced: Edge<(K, Option<V>)>,
    /// The same, but only while it passes on each change at once.
    pub history: Edge<(K, Option<V>)>,
}

impl<K, V> Clone for TableEdges<K, V> {
    fn clone(&self) -> Self {
        *self
    }
}
impl<K, V> Copy for TableEdges<K, V> {}

/// Folds the values of each key into one value in a store.
pub(crate) struct Aggregate<K, V, A, F> {
    input: Input<(K, V)>,
    outputs: TableEdges<K, A>,
    store: StoreId,
    update: Arc<F>,
    /// Whether it fills the edges for a round's close after each record.
    eager: bool,
    every_update: bool,
    /// The keys that the round changed, at the rank that the store gives them.
    changed: Vec<(Meta, K)>,
    key: Vec<u8>,
}

impl<K, V, A, F> Aggregate<K, V, A, F> {
    pub fn new(
        input: Input<(K, V)>,
        outputs: TableEdges<K, A>,
        store: StoreId,
        update: Arc<F>,
        eager: bool,
        every_update: bool,
    ) -> Self {
        Self {
            input,
            outputs,
            store,
            update,
            eager,
            every_update,
            changed: Vec::new(),
            key: Vec::new(),
        }
    }

    fn tells_old_at_once(&self) -> bool {
        self.eager || self.every_update
    }
}

impl<K, V, A: State, F> Aggregate<K, V, A, F> {
    /// Sets the change to the present key aside, which is from the first row to the second.
    #[cold]
    fn divert(&self, meta: Meta, rows: [Option<A>; 2], run: &mut Run<'_>) -> Result<(), Failure> {
        let (step, mut point) = (run.failures.step, Point::Row);
        if run.edges.is_read(self.outputs.with_old) {
            let slice = run.stores.slice::<A>(self.store);
            let [old, new] = rows.each_ref().map(|row| {
                let encoded = row.as_ref().map(|row| slice.encode(row)).transpose();
                encoded.map_err(|error| Failure { step, input: Some(meta.input), error })
            });
            point = Point::Change { rows: [old?, new?] };
        }
        let (key, value) = (self.key.clone(), packed(&rows[1]).unwrap_or_default());
        let Meta { timestamp_ms, watermark_ms, .. } = meta;
        run.diverted.push(Held { step, point, key, value, timestamp_ms, watermark_ms });
        Ok(())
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
        let TableEdges { latest, each, with_old, replaced, history } = self.outputs;
        let mut batch = run.edges.take(self.input);
        let (has_latest, has_each) = (run.edges.is_read(latest), run.edges.is_read(each));
        let has_old = run.edges.is_read(with_old);
        let diverts = run.times.divert == Divert::Rows && (has_latest || has_each || has_old);
        let diverts_old = diverts && has_old;
        let (has_latest, has_old) = (has_latest && !diverts, has_old && !diverts);
        let (tells_latest, tells_old) =
            (self.eager && has_latest, has_old && self.tells_old_at_once());
        let tells_at_close = (has_latest && !tells_latest) || (has_old && !tells_old);
        let (tells_each, tells_replaced) = (has_each && !diverts, run.edges.is_read(replaced));
        let survives = run.failures.on_error == OnError::DeadLetter;
        let tells_history = self.eager && run.edges.is_read(history);
        let mut prefetcher = Prefetcher::new(run.stores, run.failures.step, batch.len());
        let mut rest = batch.drain(..);
        while let Some(Item { meta, value: (key, value) }) = rest.next() {
            if let Some(prefetcher) = &mut prefetcher {
                prefetcher.look_ahead(run.stores, rest.as_slice(), |_, _| ());
            }
            let record = survives.then(|| run.stores.next_record());
            let slice = run.stores.claim::<A>(self.store, run.failures.step);
            slice.savepoint(record);
            self.key.clear();
            key.encode(&mut self.key);
            let (aggregate, rank) = slice.edit(&self.key);
            let tells_before = tells_replaced || tells_history || tells_old || diverts_old;
            let before = if tells_before { aggregate.clone() } else { None };
            if let Err(error) = attempt(|| (self.update)(aggregate, value)) {
                run.failures.report(meta.input, error)?;
                record.into_iter().for_each(|record| run.stores.undo_record(record));
                continue;
            }
            if tells_before || tells_latest || tells_each {
                run.failures.require(meta.input, run.tally.add_owned(aggregate))?;
            }
            let diverted = diverts.then(|| [before.clone(), aggregate.clone()]);
            if tells_latest {
                run.edges
                    .buffer(latest)
                    .push(Item { meta, value: (key.clone(), aggregate.clone()) });
            }
            if tells_old && (before.is_some() || aggregate.is_some()) {
                let change = Change { old: before.clone(), new: aggregate.clone() };
                run.edges.buffer(with_old).push(Item { meta, value: (key.clone(), change) });
            }
            if tells_history {
                run.edges.buffer(history).push(Item { meta, value: (key.clone(), before.clone()) });
            }
            if tells_replaced {
                run.edges.buffer(replaced).push(Item { meta, value: (key.clone(), before) });
            }
            if tells_each {
                run.edges.buffer(each).push(Item { meta, value: (key.clone(), aggregate.clone()) });
            }
            diverted.into_iter().try_for_each(|rows| self.divert(meta, rows, run))?;
            if let Some((last, _)) = self.changed.get_mut(rank) {
                *last = Meta { timestamp_ms: last.timestamp_ms.max(meta.timestamp_ms), ..meta };
            } else if tells_at_close {
                append(&mut self.changed, (meta, key));
            }
        }
        drop(rest);
        run.edges.recycle(self.input, batch);
        Ok(())
    }

    fn take_back(&mut self, held: &Held, input: InputId, run: &mut Run<'_>) -> Result<(), Failure> {
        let key = held.key::<K>().inspect_err(|error| run.failures.refuse_letter(input, error));
        let Ok(key) = key else { return Ok(()) };
        if let Point::Change { rows } = &held.point {
            let slice = run.stores.slice::<A>(self.store);
            match rows.each_ref().map(|row| row.as_ref().map(|it| slice.decode(it)).transpose()) {
                [Ok(old), Ok(new)] => {
                    let value = (key.clone(), Change { old, new });
                    run.edges
                        .buffer(self.outputs.with_old)
                        .push(Item { meta: held.meta(input), value });
                }
                [Err(error), _] | [_, Err(error)] => run.failures.refuse_letter(input, &error),
            }
        }
        let row = run.stores.slice::<A>(self.store).get(&held.key).cloned();
        for edge in [self.outputs.latest, self.outputs.each] {
            if run.edges.is_read(edge) {
                let value = (key.clone(), row.clone());
                run.edges.buffer(edge).push(Item { meta: held.meta(input), value });
            }
        }
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        size_of_val(&self.changed[..])
    }

    fn close(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let TableEdges { latest, with_old, .. } = self.outputs;
        let tells_latest = !self.eager && run.edges.is_read(latest);
        let tells_old = !self.tells_old_at_once() && run.edges.is_read(with_old);
        let changes = self.changed.drain(..).zip(run.stores.slice::<A>(self.store).changes());
        let mut out = std::mem::take(run.edges.buffer(latest));
        for ((meta, key), (_, old, new)) in
            changes.filter(|(_, it)| it.1.is_some() || it.2.is_some())
        {
            if tells_old {
                let change = Change { old: old.clone(), new: new.clone() };
                run.edges.buffer(with_old).push(Item { meta, value: (key.clone(), change) });
            }
            if tells_latest {
                let new = new.clone();
                append(&mut out, Item { meta, value: (key, new) });
            }
        }
        *run.edges.buffer(latest) = out;
        Ok(())
    }
}
