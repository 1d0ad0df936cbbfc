//! The steps that read a table's store and keep nothing of their own.

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::sync::Arc;

use super::{Failure, Run, Step};
use crate::edges::{Edge, Input};
use crate::error::attempt;
use crate::record::{InputId, Item, Meta};
use crate::store::{Row, Slice, StoreId};
use crate::{Either, Key, State};

type Joined<K, V, T> = (K, (V, Option<T>));
/// A record of the stream, or the value that a change to the table replaced.
type RecordOrReplaced<K, V, T> = (K, Either<V, Row<T>>);

/// Pairs each record with the table's value as of that record's place in the input.
///
/// The table has taken the whole batch already. So a record that comes before a change to its key gets
/// the value that the change replaced, and the result does not depend on the size of batches.
pub(crate) struct JoinTable<K, V, T> {
    pub input: Input<RecordOrReplaced<K, V, T>>,
    pub output: Edge<Joined<K, V, T>>,
    pub table: StoreId,
}

impl<K: Key, V: 'static, T: State> Step for JoinTable<K, V, T> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        let table = run.stores.slice::<T>(self.table);
        let mut replaced = foldhash::HashMap::<K, Option<T>>::default();
        let (mut joined, mut encoded) = (VecDeque::new(), Vec::new());
        for Item { meta, value: (key, side) } in batch.drain(..).rev() {
            match side {
                Either::Right(before) => _ = replaced.insert(key, before.into_option()),
                Either::Left(value) => {
                    let row = replaced.get(&key).cloned().unwrap_or_else(|| {
                        encoded.clear();
                        key.encode(&mut encoded);
                        table.get(&encoded).cloned()
                    });
                    run.failures.require(meta.input, run.tally.add_owned(&row))?;
                    joined.push_front(Item { meta, value: (key, (value, row)) });
                }
            }
        }
        run.edges.buffer(self.output).extend(joined);
        run.edges.recycle(self.input, batch);
        Ok(())
    }
}

type Rows<K, L, R> = (K, (Option<L>, Option<R>));

/// Reads both tables' values for each key that changed in either, as they were just after that change.
pub(crate) struct JoinTables<K, L, R> {
    pub input: Input<(K, ())>,
    pub output: Edge<Rows<K, L, R>>,
    pub left: Past<K, L>,
    pub right: Past<K, R>,
}

/// A table, and what the changes that it has passed on one by one have replaced.
pub(crate) struct Past<K, V> {
    store: StoreId,
    history: Input<(K, Option<V>)>,
    replaced: foldhash::HashMap<K, Vec<Replaced<V>>>,
}

/// A change's place in the input, and the value before it.
type Replaced<V> = ((InputId, i64), Option<V>);

impl<K: Key, V: State> Past<K, V> {
    pub fn new(store: StoreId, history: Input<(K, Option<V>)>) -> Self {
        Self { store, history, replaced: Default::default() }
    }

    fn listen(&mut self, run: &mut Run<'_>) {
        let mut batch = run.edges.take(self.history);
        for Item { meta, value: (key, before) } in batch.drain(..) {
            self.replaced.entry(key).or_default().push((meta.order(), before));
        }
        run.edges.recycle(self.history, batch);
    }

    fn just_after(&self, meta: Meta, key: &K, encoded: &[u8], run: &mut Run<'_>) -> Option<V> {
        let changes = self.replaced.get(key).map_or(&[][..], |changes| changes);
        match changes.get(changes.partition_point(|(order, _)| *order <= meta.order())) {
            Some((_, before)) => before.clone(),
            None => run.stores.slice::<V>(self.store).get(encoded).cloned(),
        }
    }
}

impl<K: Key, L: State, R: State> JoinTables<K, L, R> {
    /// Places in the input can be compared only within a pass.
    fn forget(&mut self) {
        (self.left.replaced, self.right.replaced) = Default::default();
    }
}

impl<K: Key, L: State, R: State> Step for JoinTables<K, L, R> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        self.left.listen(run);
        self.right.listen(run);
        let (mut batch, mut encoded) = (run.edges.take(self.input), Vec::new());
        let has_changes = !batch.is_empty();
        for Item { meta, value: (key, ()) } in batch.drain(..) {
            encoded.clear();
            key.encode(&mut encoded);
            let left = self.left.just_after(meta, &key, &encoded, run);
            let right = self.right.just_after(meta, &key, &encoded, run);
            let rows = (left, right);
            run.failures.require(meta.input, run.tally.add_owned(&rows))?;
            run.edges.buffer(self.output).push(Item { meta, value: (key, rows) });
        }
        if has_changes {
            self.forget();
        }
        run.edges.recycle(self.input, batch);
        Ok(())
    }

    fn held_bytes(&self) -> usize {
        (self.left.replaced.len() + self.right.replaced.len()) * size_of::<K>().max(1)
    }

    fn close(&mut self, _: &mut Run<'_>) -> Result<(), Failure> {
        self.forget();
        Ok(())
    }
}

/// Pairs each value with an entry of a table that every shard has in full.
pub(crate) struct LookUp<T, K, S, V, F> {
    pub input: Input<T>,
    pub output: Edge<(T, Option<V>)>,
    pub table: StoreId,
    pub key_of: Arc<F>,
    /// Takes the encoded key and the time of the value.
    pub find: fn(&mut Slice<S>, &mut Vec<u8>, i64) -> Option<V>,
    pub key: PhantomData<fn() -> K>,
}

impl<T, K, S, V, F> Step for LookUp<T, K, S, V, F>
where
    T: 'static,
    K: Key,
    S: State,
    V: State,
    F: Fn(&T) -> K + Send + Sync,
{
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let (mut batch, mut encoded) = (run.edges.take(self.input), Vec::new());
        let (out, table) = (run.edges.buffer(self.output), run.stores.slice::<S>(self.table));
        for Item { meta, value } in batch.drain(..) {
            encoded.clear();
            match attempt(|| Ok((self.key_of)(&value))) {
                Ok(key) => {
                    key.encode(&mut encoded);
                    let row = (self.find)(table, &mut encoded, meta.timestamp_ms);
                    run.failures.require(meta.input, run.tally.add_owned(&row))?;
                    out.push(Item { meta, value: (value, row) });
                }
                Err(error) => run.failures.report(meta.input, error)?,
            }
        }
        run.edges.recycle(self.input, batch);
        Ok(())
    }
}
