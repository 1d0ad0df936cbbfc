use std::marker::PhantomData;

use super::{Expiring, Queryable, handle};
use crate::store::StoreId;
use crate::{Context, Key, State};

handle! {
    /// One value for each key. Declare it with [`Job::value_state`](crate::Job::value_state).
    ValueState<K, V>
}

impl<K: Key, V: State> ValueState<K, V> {
    pub(crate) fn of(store: StoreId) -> Self {
        Self { store, types: PhantomData }
    }

    /// The value for the record's key.
    #[inline]
    pub fn get<'c, Out>(&self, cx: &'c mut Context<'_, K, Out>) -> Option<&'c V> {
        let (slice, key) = cx.state.open(self.store);
        slice.get(key)
    }

    /// Sets the value for the record's key.
    #[inline]
    pub fn set<Out>(&self, cx: &mut Context<'_, K, Out>, value: V) {
        let (slice, key) = cx.state.open(self.store);
        slice.put(key, Some(value));
    }

    /// The value for the record's key, to change in place. If there is none, `initial` makes it.
    #[inline]
    pub fn get_or_insert_with<'c, Out>(
        &self,
        cx: &'c mut Context<'_, K, Out>,
        initial: impl FnOnce() -> V,
    ) -> &'c mut V {
        let (slice, key) = cx.state.open(self.store);
        slice.edit(key).0.get_or_insert_with(initial)
    }

    /// Deletes the value for the record's key, and returns it.
    pub fn take<Out>(&self, cx: &mut Context<'_, K, Out>) -> Option<V> {
        let (slice, key) = cx.state.open(self.store);
        slice.take(key)
    }

    /// Deletes the value for the record's key, and says whether there was one.
    pub fn remove<Out>(&self, cx: &mut Context<'_, K, Out>) -> bool {
        let (slice, key) = cx.state.open::<V>(self.store);
        slice.put(key, None)
    }
}

impl<K: Key, V: State> Expiring for ValueState<K, V> {
    type Entry = V;
}

impl<K: Key, V: State> Queryable for ValueState<K, V> {
    type Key = K;
    type Value = V;

    fn store(&self) -> StoreId {
        self.store
    }
}
