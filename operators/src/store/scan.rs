//! Reads many entries of a slice, merging memory with the local copy.

use std::collections::BTreeMap;
use std::ops::Bound;

use super::{EncodedEntry, Slice, State, format};
use crate::StepError;
use crate::error::Cause;

/// How many entries one page looks at, in memory and in the local copy each.
const PAGE_ENTRIES: usize = 256;

impl<V: State> Slice<V> {
    /// The entries whose keys start with `prefix`, in key order, a page at a time.
    pub fn scan(&mut self, prefix: &[u8]) -> impl Iterator<Item = (Vec<u8>, V)> + use<'_, V> {
        let prefix = prefix.to_vec();
        let mut start = Some(prefix.clone());
        std::iter::from_fn(move || {
            let (page, next) = self.page(&prefix, &start.take()?);
            start = next;
            Some(page)
        })
        .flatten()
    }

    /// Calls `visit` with every entry, in no particular order.
    pub fn for_each(&mut self, mut visit: impl FnMut(&[u8], &V)) {
        for entry in &self.entries {
            if let Some(value) = &entry.value {
                visit(&entry.key, value);
            }
        }
        let mut start = Some(Vec::new());
        while let Some(from) = start {
            let page = self.read_copy(&from);
            start = page.get(PAGE_ENTRIES - 1).map(|(last, _)| successor(last));
            for (key, bytes) in page {
                if let Some(value) = self.decode_unless_in_memory(&key, &bytes) {
                    visit(&key, &value);
                }
            }
        }
    }

    /// The entries from `start` on, and where the next page starts if there may be one.
    fn page(&mut self, prefix: &[u8], start: &[u8]) -> (BTreeMap<Vec<u8>, V>, Option<Vec<u8>>) {
        let mut on_disk = self.read_copy(start);
        on_disk.retain(|(key, _)| key.starts_with(prefix));
        let entries = &self.entries;
        let ordered = self.ordered.get_or_insert_with(|| {
            entries.iter().map(|entry| entry.key.clone()).zip(0u32..).collect()
        });
        let in_memory: Vec<_> = (ordered
            .range::<[u8], _>((Bound::Included(start), Bound::Unbounded)))
        .take_while(|(key, _)| key.starts_with(prefix))
        .take(PAGE_ENTRIES)
        .map(|(_, &slot)| &entries[slot as usize])
        .collect();

        // A side that filled its page may have more, so the merged page ends where that side does.
        let disk_end = on_disk.get(PAGE_ENTRIES - 1).map(|(key, _)| successor(key));
        let memory_end = in_memory.get(PAGE_ENTRIES - 1).map(|entry| successor(&entry.key));
        let end = disk_end.into_iter().chain(memory_end).min();
        let in_page = |key: &[u8]| end.as_ref().is_none_or(|end| key < &end[..]);

        let mut page: BTreeMap<_, _> = (in_memory.into_iter())
            .filter(|entry| in_page(&entry.key))
            .filter_map(|entry| Some((entry.key.to_vec(), entry.value.clone()?)))
            .collect();
        for (key, bytes) in on_disk.into_iter().filter(|(key, _)| in_page(key)) {
            if let Some(value) = self.decode_unless_in_memory(&key, &bytes) {
                page.insert(key, value);
            }
        }
        (page, end)
    }

    fn read_copy(&mut self, start: &[u8]) -> Vec<EncodedEntry> {
        let Some(copy) = &self.copy else { return Vec::new() };
        copy.scan(start, PAGE_ENTRIES).unwrap_or_else(|error| {
            self.failure.get_or_insert(StepError::with_cause(Cause::LocalCopy, error));
            Vec::new()
        })
    }

    /// Memory is never behind the local copy, so a key that is there is left to it.
    fn decode_unless_in_memory(&mut self, key: &[u8], bytes: &[u8]) -> Option<V> {
        if self.find(self.hash(key), key).is_some() {
            return None;
        }
        format::decode(bytes).map_err(|error| self.failure.get_or_insert(error)).ok()
    }
}

/// The least key that is greater than `key`.
fn successor(key: &[u8]) -> Vec<u8> {
    [key, &[0]].concat()
}
