use std::marker::PhantomData;
use std::ops::Range;

use super::{Queryable, StoreReader, handle};
use crate::store::{self, Slice, StoreId};
use crate::{Context, Key, State};

handle! {
    /// A list of values for each key. Each value is stored on its own, so adding one costs the same in
    /// a list of any length. Declare it with [`Job::list_state`](crate::Job::list_state).
    ListState<K, V>
}

/// A list is its bounds, stored under its key, and its values, stored under its key and their index.
pub(crate) type Cell<V> = store::Cell<(u64, u64), V>;

/// The list of one key.
struct List<'a, V> {
    slice: &'a mut Slice<Cell<V>>,
    key: &'a mut Vec<u8>,
}

impl<V: State> List<'_, V> {
    fn bounds(&mut self) -> Range<u64> {
        match self.slice.get(self.key) {
            Some(&Cell::Own((start, end))) => start..end,
            _ => 0..0,
        }
    }

    fn set_bounds(&mut self, bounds: Range<u64>) {
        let cell = (!bounds.is_empty()).then_some(Cell::Own((bounds.start, bounds.end)));
        self.slice.put(self.key, cell);
    }

    fn at<R>(&mut self, index: u64, access: impl FnOnce(&mut Slice<Cell<V>>, &[u8]) -> R) -> R {
        let key_len = self.key.len();
        index.encode(self.key);
        let result = access(self.slice, self.key);
        self.key.truncate(key_len);
        result
    }

    fn get(&mut self, index: u64) -> Option<V> {
        self.at(index, |slice, key| match slice.get(key) {
            Some(Cell::Value(value)) => Some(value.clone()),
            _ => None,
        })
    }

    fn put(&mut self, index: u64, value: Option<V>) {
        self.at(index, |slice, key| slice.put(key, value.map(Cell::Value)));
    }

    fn into_values(mut self) -> impl Iterator<Item = V> {
        self.bounds().map_while(move |index| self.get(index))
    }
}

impl<K: Key, V: State> ListState<K, V> {
    pub(crate) fn of(store: StoreId) -> Self {
        Self { store, types: PhantomData }
    }

    fn open<'c, Out>(&self, cx: &'c mut Context<'_, K, Out>) -> List<'c, V> {
        let (slice, key) = cx.state.open(self.store);
        List { slice, key }
    }

    /// Adds a value at the end.
    pub fn push<Out>(&self, cx: &mut Context<'_, K, Out>, value: V) {
        let mut list = self.open(cx);
        let bounds = list.bounds();
        list.put(bounds.end, Some(value));
        list.set_bounds(bounds.start..bounds.end + 1);
    }

    /// Removes the oldest value.
    pub fn pop_front<Out>(&self, cx: &mut Context<'_, K, Out>) -> Option<V> {
        let mut list = self.open(cx);
        let mut bounds = list.bounds();
        let first = bounds.next()?;
        let value = list.get(first);
        list.put(first, None);
        list.set_bounds(bounds);
        value
    }

    /// The number of values.
    pub fn len<Out>(&self, cx: &mut Context<'_, K, Out>) -> u64 {
        let bounds = self.open(cx).bounds();
        bounds.end - bounds.start
    }

    /// Whether there are no values.
    pub fn is_empty<Out>(&self, cx: &mut Context<'_, K, Out>) -> bool {
        self.len(cx) == 0
    }

    /// Copies of the values, oldest first.
    pub fn iter<'c, Out>(
        &self,
        cx: &'c mut Context<'_, K, Out>,
    ) -> impl Iterator<Item = V> + use<'c, K, V, Out> {
        self.open(cx).into_values()
    }

    /// Removes all values.
    pub fn clear<Out>(&self, cx: &mut Context<'_, K, Out>) {
        let mut list = self.open(cx);
        list.bounds().for_each(|index| list.put(index, None));
        list.set_bounds(0..0);
    }
}

impl<K: Key, V: State> Queryable for ListState<K, V> {
    type Key = K;
    type Value = Vec<V>;

    fn store(&self) -> StoreId {
        self.store
    }

    fn read(store: StoreReader<'_>, key: &[u8]) -> Option<Vec<V>> {
        let list = List { slice: store.stores.slice(store.id), key: &mut key.to_vec() };
        Some(list.into_values().collect::<Vec<V>>()).filter(|values| !values.is_empty())
    }

    fn read_all(StoreReader { stores, id }: StoreReader<'_>) -> Vec<(Vec<u8>, Vec<V>)> {
        let mut keys = Vec::new();
        stores.slice::<Cell<V>>(id).for_each(|key, cell| {
            if let Cell::Own(_) = cell {
                keys.push(key.to_vec());
            }
        });
        let with_values =
            |key: Vec<u8>| Self::read(StoreReader { stores, id }, &key).map(|v| (key, v));
        keys.into_iter().filter_map(with_values).collect()
    }
}
