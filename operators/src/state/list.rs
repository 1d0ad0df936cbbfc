use std::collections::VecDeque;
use std::marker::PhantomData;
use std::ops::Range;

use super::{Expiring, Queryable, StoreReader, handle};
use crate::store::{self, KeyBytes, MIN_WIPED, ScanStep, Slice, StoreId, Stretch};
use crate::{Context, Key, State};

handle! {
    /// A list of values for each key. Each value is stored on its own, so adding one costs the same in
    /// a list of any length. Declare it with [`Job::list_state`](crate::Job::list_state).
    ListState<K, V>
}

/// A list is its bounds, stored under its key, and its values, stored under its key and their index.
pub(crate) type Cell<V> = store::Cell<(u64, u64), V>;

/// Iterating a list keeps so many of its values in memory. The others would only push out hotter state.
const MAX_CACHED: u64 = 256;

/// The list of one key.
struct List<'a, V> {
    slice: &'a mut Slice<Cell<V>>,
    key: &'a mut Vec<u8>,
}

fn value_of<V>(cell: Cell<V>) -> Option<V> {
    match cell {
        Cell::Value(value) => Some(value),
        Cell::Own(_) => None,
    }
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
        value_of(self.at(index, |slice, key| slice.get(key).cloned())?)
    }

    fn push(&mut self, value: V) {
        let bounds = self.bounds();
        self.at(bounds.end, |slice, key| slice.put_new(key, Cell::Value(value)));
        self.set_bounds(bounds.start..bounds.end + 1);
    }

    fn delete(&mut self, index: u64) {
        self.at(index, |slice, key| slice.put(key, None));
    }

    fn into_values(mut self) -> impl Iterator<Item = V> {
        let bounds = self.bounds();
        let end = self.at(bounds.end, |_, key| KeyBytes::from_slice(key));
        let (first, mut page) = (bounds.start, VecDeque::new());
        bounds.map_while(move |index| match index - first {
            ..MAX_CACHED => self.get(index),
            _ => value_of(self.at(index, |slice, key| slice.peek(key, &end, &mut page))?),
        })
    }

    fn clear(mut self) {
        let bounds = self.bounds();
        if bounds.end - bounds.start >= MIN_WIPED as u64 {
            self.slice.wipe(self.key);
        }
        bounds.for_each(|index| self.delete(index));
        self.set_bounds(0..0);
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
        self.open(cx).push(value);
    }

    /// Removes the oldest value.
    pub fn pop_front<Out>(&self, cx: &mut Context<'_, K, Out>) -> Option<V> {
        let mut list = self.open(cx);
        let mut bounds = list.bounds();
        let first = bounds.next()?;
        let value = list.get(first);
        list.delete(first);
        list.set_bounds(bounds);
        value
    }

    /// A copy of the value at a position, counted from the oldest.
    pub fn get<Out>(&self, cx: &mut Context<'_, K, Out>, position: u64) -> Option<V> {
        let mut list = self.open(cx);
        let index = list.bounds().nth(position.try_into().ok()?)?;
        list.get(index)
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
        self.open(cx).clear();
    }
}

impl<K: Key, V: State> Expiring for ListState<K, V> {
    const IS_LIST: bool = true;

    type Entry = Cell<V>;

    /// A value takes the older ones with it. The bounds go with the last value.
    fn delete(store: StoreReader<'_>, key: &[u8]) {
        let slice = store.stores.slice::<Cell<V>>(store.id);
        let (Some(Cell::Value(_)), Some((key, index))) =
            (slice.get(key), key.split_last_chunk::<8>())
        else {
            return;
        };
        let mut list = List { slice, key: &mut key.to_vec() };
        let (bounds, kept) = (list.bounds(), u64::from_be_bytes(*index) + 1);
        (bounds.start..kept).for_each(|index| list.delete(index));
        list.set_bounds(kept..bounds.end);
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

    fn scan(store: StoreReader<'_>, step: &ScanStep<'_>) -> Option<Stretch<Vec<V>>> {
        let cells = store.stores.slice::<Cell<V>>(store.id).scan_step(step)?;
        Some(cells.map(|(mut key, cell)| {
            let value = value_of(cell);
            key.truncate(key.len().saturating_sub(size_of::<u64>() * value.iter().len()));
            (key, Vec::from_iter(value))
        }))
    }

    fn append(values: &mut Vec<V>, more: Vec<V>) {
        values.extend(more);
    }
}

#[test]
fn a_long_list_is_iterated_and_cleared_without_coming_into_memory() {
    use crate::store::StoreSlice;
    use crate::store::tests::{count_seeks, spill, spilled};

    const LENGTH: u64 = 20_000;
    let value = |index: u64| {
        let mut key = vec![7];
        index.encode(&mut key);
        (key, Cell::Value(index))
    };
    let bounds = (vec![7], Cell::Own((0, LENGTH)));
    let (mut slice, copy) = spilled((0..LENGTH).map(value).chain([bounds]));
    let (empty_bytes, seeks) = (slice.stats().memory_bytes, count_seeks(&mut slice, &copy));
    assert!(List { slice: &mut slice, key: &mut vec![7] }.into_values().eq(0..LENGTH));
    assert_eq!(slice.stats().entries as u64, MAX_CACHED + 1);
    assert!(u64::from(*seeks.lock()) < MAX_CACHED + LENGTH / 100, "{seeks:?}");

    List { slice: &mut slice, key: &mut vec![7] }.clear();
    assert!(slice.stats().memory_bytes - empty_bytes < 16 * LENGTH as usize, "{:?}", slice.stats());
    spill(&mut slice, &copy, 0);
    assert!(copy.0.lock().is_empty());
}

#[test]
fn adding_to_a_spilled_list_looks_up_only_its_bounds() {
    use crate::store::StoreSlice;
    use crate::store::tests::{spill, spilled};

    let (mut slice, copy) = spilled([(vec![6], Cell::Own((0, 0)))].into_iter());
    for round in 0..5 {
        let mut list = List { slice: &mut slice, key: &mut vec![7] };
        (round * 100..round * 100 + 100).for_each(|value: u32| list.push(value));
        spill(&mut slice, &copy, 0);
    }
    assert_eq!(slice.stats().misses, 5);
    // Memory has one from the middle of a page.
    assert_eq!(List { slice: &mut slice, key: &mut vec![7] }.get(300), Some(300));
    assert!(List { slice: &mut slice, key: &mut vec![7] }.into_values().eq(0..500));
}
