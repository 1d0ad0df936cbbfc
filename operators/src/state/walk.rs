//! Goes through entries one at a time, without holding on to the context.

use std::fmt;
use std::marker::PhantomData;
use std::ops::{Bound, RangeBounds};

use crate::raw::{Raw, stored_key};
use crate::store::{KeyBytes, StoreId, after_prefix, successor};
use crate::{Context, Key, State};

/// A place among the entries of a [map](crate::MapState::walk) or a [lookup table](crate::Lookup::walk).
///
/// Unlike an iterator it borrows the context only for a step. In between, the operator can emit and change its
/// state, and each step sees those changes.
///
/// ```
/// # use semel_operators::{Job, Text, Topic};
/// # let job = Job::new("example");
/// # let bids = job.read_keyed(&Topic::<Text, u32>::text("bids"));
/// let book = job.map_state::<Text, u32, ()>("book");
/// let beaten = bids.process_with(move |bid, cx| {
///     let mut lower = book.walk(..bid);
///     while let Some((beaten, ())) = lower.next(cx) {
///         book.remove(cx, &beaten);
///         cx.emit(beaten);
///     }
///     book.insert(cx, &bid, ());
///     Ok(())
/// });
/// ```
#[must_use = "call `next`"]
pub struct Walk<M, V> {
    store: StoreId,
    /// Whether the entries lie under the record's key.
    is_keyed: bool,
    start: KeyBytes,
    end: Option<KeyBytes>,
    types: PhantomData<fn() -> (M, V)>,
}

impl<M: Key, V: State> Walk<M, V> {
    pub(super) fn new(store: StoreId, is_keyed: bool, range: impl RangeBounds<M>) -> Self {
        let encoded = |entry: &M| Raw::of(entry, &mut Vec::new()).0;
        let start = match range.start_bound().map(encoded) {
            Bound::Included(start) => start,
            Bound::Excluded(before) => successor(&before),
            Bound::Unbounded => KeyBytes::new(),
        };
        let end = match range.end_bound().map(encoded) {
            Bound::Included(last) => Some(successor(&last)),
            Bound::Excluded(end) => Some(end),
            Bound::Unbounded => None,
        };
        Self { store, is_keyed, start, end, types: PhantomData }
    }

    /// A copy of the next entry.
    pub fn next<K, Out>(&mut self, cx: &mut Context<'_, K, Out>) -> Option<(M, V)> {
        let (slice, key) =
            if self.is_keyed { cx.state.open(self.store) } else { cx.state.share(self.store) };
        let prefix = if self.is_keyed { &key[..] } else { &[] };
        let within = |rest: &KeyBytes| KeyBytes::from_iter(prefix.iter().chain(rest).copied());
        let end = self.end.as_ref().map(within).or_else(|| after_prefix(prefix));
        let (found, value) = slice.range(&within(&self.start), end.as_deref()).next()?;
        let mut entry = &found[prefix.len()..];
        self.start = successor(entry);
        Some((stored_key(&mut entry), value))
    }
}

impl<M, V> fmt::Debug for Walk<M, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Walk").finish_non_exhaustive()
    }
}
