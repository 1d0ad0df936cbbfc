use std::marker::PhantomData;

use super::{Queryable, handle};
use crate::error::misuse;
use crate::graph::Graph;
use crate::key::shard_of;
use crate::store::{Slice, StoreId};
use crate::{AsKey, Context, Key, State};

handle! {
    /// A sorted map from `M` to `V` for each key. Each entry is stored on its own, so a change costs
    /// the same in a map of any size. Declare it with [`Job::map_state`](crate::Job::map_state).
    ///
    /// A query sees it as one map from `(K, M)` to `V`.
    MapState<K, M, V>
}

impl<K: Key, M: Key, V: State> MapState<K, M, V> {
    pub(crate) fn declare(graph: &mut Graph, name: &str) -> Self {
        Self { store: graph.add_store::<V>(name, "map", <(K, M)>::shape()), types: PhantomData }
    }

    #[inline]
    fn open<'c, Out>(
        &self,
        cx: &'c mut Context<'_, K, Out>,
        entry: &(impl AsKey<M> + ?Sized),
    ) -> (&'c mut Slice<V>, &'c [u8]) {
        let (slice, key) = cx.state.open(self.store);
        entry.encode_key(key);
        (slice, key)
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

    /// Deletes an entry, and says whether it was there.
    pub fn remove<Out>(
        &self,
        cx: &mut Context<'_, K, Out>,
        entry: &(impl AsKey<M> + ?Sized),
    ) -> bool {
        let (slice, key) = self.open(cx, entry);
        slice.put(key, None)
    }

    /// Copies of the entries, in the order of their keys.
    ///
    /// The first use makes the store keep its keys sorted, which slows its inserts from then on.
    pub fn iter<'c, Out>(
        &self,
        cx: &'c mut Context<'_, K, Out>,
    ) -> impl Iterator<Item = (M, V)> + use<'c, K, M, V, Out> {
        let (slice, prefix) = cx.state.open(self.store);
        let prefix_len = prefix.len();
        slice.scan(prefix).map(move |(key, value)| match M::decode(&mut &key[prefix_len..]) {
            Some(entry) => (entry, value),
            None => misuse(format!("a stored key is not a `{}`", std::any::type_name::<M>())),
        })
    }

    /// Deletes all entries.
    pub fn clear<Out>(&self, cx: &mut Context<'_, K, Out>) {
        let (slice, prefix) = cx.state.open::<V>(self.store);
        let keys: Vec<_> = slice.scan(prefix).map(|(key, _)| key).collect();
        for key in keys {
            slice.put(&key, None);
        }
    }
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
        shard_of::<K>(&key[..key.len() - rest.len()], shards)
    }
}
