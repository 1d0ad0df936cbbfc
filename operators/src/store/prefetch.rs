//! Brings entries into the processor's cache before a step needs them.
//!
//! A look-up is a chain of cache misses, and the step's work lies between one and the next. In these short
//! loops the misses of many look-ups overlap.

use std::fmt;
use std::hint::black_box;

use super::slice::{hash_of, widen};
use super::{Slice, State, StoreId, Stores};
use crate::Key;
use crate::error::attempt;
use crate::placement::Placement;
use crate::record::Item;

/// How many records have their entries prefetched together.
const PREFETCHED_RECORDS: usize = 32;
const MIN_RECORDS: usize = 8;
/// A slice with fewer entries is likely to be in the cache.
const MIN_ENTRIES: usize = 1024;

/// A record that an operator is about to get; see [`Operator::prefetch`](crate::Operator::prefetch).
pub struct Upcoming<'a, K> {
    key: &'a K,
    prefetcher: &'a mut Prefetcher,
}

impl<K: Key> Upcoming<'_, K> {
    /// Notes an entry whose key is the record's, followed by what `append` adds.
    #[inline(always)]
    pub(crate) fn note(&mut self, store: StoreId, append: impl FnOnce(&mut Vec<u8>)) {
        let Prefetcher { hashes, key, .. } = self.prefetcher;
        key.clear();
        self.key.encode(key);
        append(key);
        hashes.get_mut(store.index).into_iter().for_each(|hashes| hashes.push(hash_of(key)));
    }
}

impl<K> fmt::Debug for Upcoming<'_, K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upcoming").finish_non_exhaustive()
    }
}

/// Serves one batch of one step.
pub(crate) struct Prefetcher {
    /// The step's large stores in which a record's key is an entry's whole key.
    by_key: Vec<StoreId>,
    /// For each store, those of the entries to fetch.
    hashes: Vec<Vec<u32>>,
    key: Vec<u8>,
    /// How many of the records to come have had their entries fetched.
    ahead: usize,
}

impl Prefetcher {
    /// `None` if the batch is too small to gain from it.
    pub fn new(stores: &Stores, step: usize, records: usize) -> Option<Self> {
        let is_by_key = |&index: &usize| {
            let spec = &stores.specs[index];
            stores.owners[index] == Some(step)
                && matches!(&spec.placement, Placement::ByKey { shape, after: 0 } if *shape == spec.key_shape)
                && stores.slices[index].stats().entries >= MIN_ENTRIES
        };
        (records >= MIN_RECORDS).then(|| {
            let by_key = (0..stores.slices.len()).filter(is_by_key);
            let by_key = by_key.map(|index| StoreId { job: stores.job, index }).collect();
            Self {
                by_key,
                hashes: vec![Vec::new(); stores.slices.len()],
                key: Vec::new(),
                ahead: 0,
            }
        })
    }

    /// Is called before each record with those that follow it. `name` names entries of maps.
    #[inline(always)]
    pub fn look_ahead<K: Key, V>(
        &mut self,
        stores: &Stores,
        following: &[Item<(K, V)>],
        name: impl Fn(&V, &mut Upcoming<'_, K>),
    ) {
        self.ahead = self.ahead.checked_sub(1).unwrap_or_else(|| {
            self.fetch(stores, &following[..following.len().min(PREFETCHED_RECORDS)], name);
            PREFETCHED_RECORDS - 1
        });
    }

    fn fetch<K: Key, V>(
        &mut self,
        stores: &Stores,
        items: &[Item<(K, V)>],
        name: impl Fn(&V, &mut Upcoming<'_, K>),
    ) {
        // What goes wrong here is met again, and reported, when the record has its turn.
        let _ = attempt(|| {
            for Item { value: (key, value), .. } in items {
                let mut upcoming = Upcoming { key, prefetcher: self };
                for at in 0..upcoming.prefetcher.by_key.len() {
                    upcoming.note(upcoming.prefetcher.by_key[at], |_| ());
                }
                name(value, &mut upcoming);
            }
            Ok(())
        });
        for (slice, hashes) in
            stores.slices.iter().zip(&mut self.hashes).filter(|it| !it.1.is_empty())
        {
            slice.prefetch(hashes);
            hashes.clear();
        }
    }
}

impl<V: State> Slice<V> {
    pub(super) fn touch(&self, hashes: &mut [u32]) {
        for hash in &mut *hashes {
            // The first candidate is nearly always right, and to check it would be to wait for it.
            *hash = self.index.find(widen(*hash), |_| true).map_or(u32::MAX, |bucket| bucket.slot);
        }
        let entries = hashes.iter().filter_map(|&slot| self.entries.get(slot as usize));
        black_box(entries.fold(0, |any, entry| any ^ entry.stamp ^ i64::from(entry.key.spilled())));
    }
}
