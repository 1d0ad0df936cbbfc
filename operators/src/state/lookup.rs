//! Handles to the tables that every shard has in full. Operators only read them.

use std::marker::PhantomData;
use std::ops::RangeBounds;

use super::{Walk, handle};
use crate::raw::stored_key;
use crate::store::{Row, Slice, StoreId, after_prefix};
use crate::{AsKey, Context, Key, State};

handle! {
    /// A table that every shard has in full. Make one with [`Job::read_lookup`](crate::Job::read_lookup).
    ///
    /// Any operator can read it beside its own state. It is loaded before the job's streams.
    Lookup<K, V>
}

handle! {
    /// Every version of a table's rows, on every shard. Make one with
    /// [`Job::read_versions`](crate::Job::read_versions).
    Versions<K, V>
}

impl<K: Key, V: State> Lookup<K, V> {
    pub(crate) fn of(store: StoreId) -> Self {
        Self { store, types: PhantomData }
    }

    /// The row of a key.
    pub fn get<'c, Own, Out>(
        &self,
        cx: &'c mut Context<'_, Own, Out>,
        key: &(impl AsKey<K> + ?Sized),
    ) -> Option<&'c V> {
        let (slice, encoded) = cx.state.share(self.store);
        let start = encoded.len();
        key.encode_key(encoded);
        slice.get(&encoded[start..])
    }

    /// Copies of all rows, in the order of their keys. To use `cx` meanwhile, [`walk`](Self::walk) instead.
    pub fn iter<'c, Own, Out>(
        &self,
        cx: &'c mut Context<'_, Own, Out>,
    ) -> impl Iterator<Item = (K, V)> + use<'c, K, V, Own, Out> {
        let rows = cx.state.share::<V>(self.store).0.range(&[], None);
        rows.map(|(key, row)| (stored_key(&mut &key[..]), row))
    }

    /// Steps through the rows whose keys are in `range`, and leaves the context free between steps.
    pub fn walk(&self, range: impl RangeBounds<K>) -> Walk<K, V> {
        Walk::new(self.store, false, range)
    }
}

impl<K: Key, V: State> Versions<K, V> {
    pub(crate) fn of(store: StoreId) -> Self {
        Self { store, types: PhantomData }
    }

    /// Newer versions come first, so a scan from a time finds the one in force.
    pub(crate) fn place(time_ms: i64) -> i64 {
        !time_ms
    }

    /// The version that was in force at a time, of the row with an encoded key.
    pub(crate) fn find(slice: &mut Slice<Row<V>>, key: &mut Vec<u8>, time_ms: i64) -> Option<V> {
        let end = after_prefix(key);
        Self::place(time_ms).encode(key);
        slice.range(key, end.as_deref()).next()?.1.into_option()
    }

    /// A copy of the version of a key's row that was in force at a time.
    pub fn at<Own, Out>(
        &self,
        cx: &mut Context<'_, Own, Out>,
        key: &(impl AsKey<K> + ?Sized),
        time_ms: i64,
    ) -> Option<V> {
        let mut encoded = Vec::new();
        key.encode_key(&mut encoded);
        Self::find(cx.state.share(self.store).0, &mut encoded, time_ms)
    }
}
