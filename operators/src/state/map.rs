use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use super::{Expiring, Queryable, Walk, handle};
use crate::key::shard_of;
use crate::raw::stored_key;
use crate::store::{KeyBytes, Slice, StoreId, after_prefix, successor};
use crate::{AsKey, Context, Key, State, Upcoming};

handle! {
    /// A sorted map from `M` to `V` for each key. Each entry is stored on its own, so a change costs
    /// the same in a map of any size. Declare it with [`Job::map_state`](crate::Job::map_state).
    ///
    /// A query sees it as one map from `(K, M)` to `V`.
    MapState<K, M, V>
}

impl<K: Key, M: Key, V: State> MapState<K, M, V> {
    pub(crate) fn of(store: StoreId) -> Self {
        Self { store, types: PhantomData }
    }

    /// An entry's place, which may be empty, to change in place.
    #[inline]
    pub(crate) fn slot<'c, Out>(
        &self,
        cx: &'c mut Context<'_, K, Out>,
        entry: &M,
    ) -> &'c mut Option<V> {
        let (slice, key) = self.open(cx, entry);
        slice.edit(key).0
    }

    #[inline(always)]
    fn open<'c, Out>(
        &self,
        cx: &'c mut Context<'_, K, Out>,
        entry: &(impl AsKey<M> + ?Sized),
    ) -> (&'c mut Slice<V>, &'c [u8]) {
        let (slice, key) = cx.state.open(self.store);
        entry.encode_key(key);
        (slice, key)
    }

    /// Says that a record will soon need an entry; see [`Operator::prefetch`](crate::Operator::prefetch).
    #[inline]
    pub fn prefetch(&self, upcoming: &mut Upcoming<'_, K>, entry: &(impl AsKey<M> + ?Sized)) {
        upcoming.note(self.store, |key| entry.encode_key(key));
    }

    /// The value of an entry.
    #[inline]
    pub fn get<'c, Out>(
        &self,
        cx: &'c mut Context<'_, K, Out>,
        entry: &(impl AsKey<M> + ?Sized),
    ) -> Option<&'c V> {
        let (slice, key) = self.open(cx, entry);
        slice.get(key)
    }

    /// Sets an entry, and says whether it is new.
    #[inline]
    pub fn insert<Out>(
        &self,
        cx: &mut Context<'_, K, Out>,
        entry: &(impl AsKey<M> + ?Sized),
        value: V,
    ) -> bool {
        let (slice, key) = self.open(cx, entry);
        !slice.put(key, Some(value))
    }

    /// The value of an entry, to change in place. If there is none, `initial` makes it.
    #[inline]
    pub fn get_or_insert_with<'c, Out>(
        &self,
        cx: &'c mut Context<'_, K, Out>,
        entry: &(impl AsKey<M> + ?Sized),
        initial: impl FnOnce() -> V,
    ) -> &'c mut V {
        let (slice, key) = self.open(cx, entry);
        slice.edit(key).0.get_or_insert_with(initial)
    }

    /// Deletes an entry, and returns its value.
    pub fn take<Out>(
        &self,
        cx: &mut Context<'_, K, Out>,
        entry: &(impl AsKey<M> + ?Sized),
    ) -> Option<V> {
        let (slice, key) = self.open(cx, entry);
        slice.take(key)
    }

    /// Deletes an entry, and says whether it was there.
    pub fn remove<Out>(
        &self,
        cx: &mut Context<'_, K, Out>,
        entry: &(impl AsKey<M> + ?Sized),
    ) -> bool {
        let (slice, key) = self.open(cx, entry);
        slice.put(key, None)
    }

    /// Copies of the entries, in the order of their keys. To use `cx` meanwhile, [`walk`](Self::walk) instead.
    ///
    /// The first use makes the store keep its keys sorted, which slows its inserts from then on.
    pub fn iter<'c, Out>(
        &self,
        cx: &'c mut Context<'_, K, Out>,
    ) -> impl Iterator<Item = (M, V)> + use<'c, K, M, V, Out> {
        self.range(cx, ..)
    }

    /// As [`iter`](Self::iter), for the entries whose keys are in `range`.
    pub fn range<'c, Out, R: RangeBounds<M>>(
        &self,
        cx: &'c mut Context<'_, K, Out>,
        range: R,
    ) -> impl Iterator<Item = (M, V)> + use<'c, K, M, V, Out, R> {
        self.range_of(cx, range, V::clone)
    }

    /// Steps through the entries whose keys are in `range`, and leaves the context free between steps.
    pub fn walk(&self, range: impl RangeBounds<M>) -> Walk<M, V> {
        Walk::new(self.store, true, range)
    }

    /// As [`range`](Self::range), copying only a part of each value.
    pub(crate) fn range_of<'c, Out, R: RangeBounds<M>, P>(
        &self,
        cx: &'c mut Context<'_, K, Out>,
        range: R,
        part: fn(&V) -> P,
    ) -> impl Iterator<Item = (M, P)> + use<'c, K, M, V, Out, R, P> {
        let (slice, key) = cx.state.open(self.store);
        let prefix_len = key.len();
        let mut encoded = |entry: &M| {
            entry.encode(key);
            let encoded = KeyBytes::from_slice(key);
            key.truncate(prefix_len);
            encoded
        };
        let (start, end) = (range.start_bound().map(&mut encoded), range.end_bound().map(encoded));
        let start = match start {
            Bound::Included(start) => start,
            Bound::Excluded(before) => successor(&before),
            Bound::Unbounded => KeyBytes::from_slice(key),
        };
        let end = match end {
            Bound::Included(last) => Some(successor(&last)),
            Bound::Excluded(end) => Some(end),
            Bound::Unbounded => after_prefix(key),
        };
        let entries = slice.range_of(&start, end.as_deref(), part);
        entries.map(move |(key, value)| (stored_key(&mut &key[prefix_len..]), value))
    }

    /// Deletes all entries.
    pub fn clear<Out>(&self, cx: &mut Context<'_, K, Out>) {
        let (slice, prefix) = cx.state.open::<V>(self.store);
        slice.delete_all(prefix);
    }
}

impl<K: Key, M: Key, V: State> Expiring for MapState<K, M, V> {
    type Entry = V;
}

impl<K: Key, M: Key, V: State> Queryable for MapState<K, M, V> {
    type Key = (K, M);
    type Value = V;

    fn store(&self) -> StoreId {
        self.store
    }

    fn shard(key: &[u8], shards: u32) -> u32 {
        let mut rest = key;
        K::decode(&mut rest);
        shard_of(&key[..key.len() - rest.len()], shards)
    }

    fn sharding_len(start: &[u8]) -> Option<usize> {
        super::encoded_len::<K>(start)
    }
}
