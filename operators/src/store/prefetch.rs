//! Brings entries into the processor's cache before a step needs them.
//!
//! A look-up is a chain of cache misses, and the step's work lies between one and the next. In these short
//! loops the misses of many look-ups overlap.

use std::hint::black_box;

use super::slice::{Bucket, widen};
use super::{Slice, State};
use crate::Key;

/// How many records have their keys prefetched together.
pub(crate) const PREFETCHED_KEYS: usize = 32;
/// Reading so much in order takes about as long as one look-up that misses.
const BYTES_PER_MISS: usize = 2048;
/// More than this would not stay in a core's own cache.
const MAX_WARMED_BYTES: usize = 768 << 10;

/// The encoded keys of the next few records.
#[derive(Default)]
pub struct NextKeys {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl NextKeys {
    #[inline]
    pub(crate) fn fill<'a, K: Key>(&mut self, keys: impl Iterator<Item = &'a K>) {
        self.bytes.clear();
        self.ends.clear();
        for key in keys.take(PREFETCHED_KEYS) {
            key.encode(&mut self.bytes);
            self.ends.push(self.bytes.len());
        }
    }

    #[inline]
    pub(crate) fn get(&self, index: usize) -> &[u8] {
        &self.bytes[index.checked_sub(1).map_or(0, |last| self.ends[last])..self.ends[index]]
    }
}

impl<V: State> Slice<V> {
    pub(super) fn touch(&self, keys: &NextKeys) {
        let mut buckets = [Bucket { hash: 0, slot: u32::MAX }; PREFETCHED_KEYS];
        let buckets = &mut buckets[..keys.ends.len()];
        (0..).zip(&mut *buckets).for_each(|(at, bucket)| bucket.hash = self.hash(keys.get(at)));
        for bucket in &mut *buckets {
            // The first candidate is nearly always right, and checking would wait for it.
            *bucket = self.index.find(widen(bucket.hash), |_| true).map_or(*bucket, |&found| found);
        }
        let entries = buckets.iter().filter_map(|bucket| self.entries.get(bucket.slot as usize));
        black_box(entries.fold(0, |any, entry| any ^ entry.stamp ^ entry.key.len() as i64));
    }

    /// Reads all of it, if that is quicker than to miss the cache for each of so many records.
    pub(super) fn touch_all(&self, records: usize) {
        let bytes = size_of_val(&self.entries[..]) + self.index.allocation_size();
        if bytes <= MAX_WARMED_BYTES.min(records * BYTES_PER_MISS) {
            black_box(self.entries.iter().fold(0, |any, entry| any ^ entry.stamp));
            black_box(self.index.iter().fold(0, |any, bucket| any ^ bucket.slot));
        }
    }
}
