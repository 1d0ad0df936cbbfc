//! Deletes a large map or list without reading it into memory.
//!
//! A *wipe* hides all that the local copy has under one prefix, until a save has deleted it there. It keeps
//! only the keys, for the changelog and for that save. The copy still has the values, which undoes it.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use super::covered::Covered;
use super::scan::MAX_PAGE_ENTRIES;
use super::slice::{Held, hash_of};
use super::{KeyBytes, Slice, State, after_prefix, successor};

/// A map or a list with fewer entries is deleted one entry at a time.
pub(crate) const MIN_WIPED: usize = 1024;

/// Wipes are numbered in order, and each stage of a round is the first number that has not reached it.
#[derive(Default)]
pub(super) struct Wipes {
    /// No prefix starts with another.
    by_prefix: BTreeMap<KeyBytes, Wipe>,
    pub next: u64,
    pub unsealed: u64,
    /// The first of the present segment.
    pub segment: u64,
    pub unconfirmed: u64,
}

/// The keys that only the copy had, in order and without their prefix.
struct Wipe {
    number: u64,
    bytes: Vec<u8>,
    lengths: Vec<u32>,
}

impl Wipe {
    fn into_keys(self, prefix: KeyBytes) -> impl Iterator<Item = KeyBytes> {
        keys(prefix, self.bytes, self.lengths.into_iter())
    }
}

fn keys(
    prefix: KeyBytes,
    bytes: impl AsRef<[u8]>,
    lengths: impl Iterator<Item = u32>,
) -> impl Iterator<Item = KeyBytes> {
    let mut end = 0;
    lengths.map(move |length| {
        let (start, mut key) = (end, KeyBytes::from_slice(&prefix));
        end += length as usize;
        key.extend_from_slice(&bytes.as_ref()[start..end]);
        key
    })
}

impl Wipes {
    /// Whether the copy's value for a key has been deleted.
    #[inline]
    pub fn hide(&self, key: &[u8]) -> bool {
        let last = self.by_prefix.range::<[u8], _>((Unbounded, Included(key))).next_back();
        last.is_some_and(|(prefix, _)| key.starts_with(prefix))
    }

    pub fn bytes(&self) -> usize {
        self.by_prefix.values().map(|wipe| wipe.bytes.len() + size_of_val(&*wipe.lengths)).sum()
    }

    /// How many deletions the next save would write.
    pub fn unsaved(&self) -> usize {
        let confirmed = self.by_prefix.values().filter(|wipe| wipe.number < self.unconfirmed);
        confirmed.map(|wipe| wipe.lengths.len()).sum()
    }

    pub fn open_keys(&self) -> impl Iterator<Item = KeyBytes> {
        let open = self.by_prefix.iter().filter(|(_, wipe)| wipe.number >= self.unsealed);
        open.flat_map(|(prefix, wipe)| {
            keys(prefix.clone(), &wipe.bytes, wipe.lengths.iter().copied())
        })
    }

    /// Ends the confirmed wipes, and gives their keys in order.
    pub fn take_confirmed(&mut self) -> impl Iterator<Item = KeyBytes> + use<> {
        let unconfirmed = self.unconfirmed;
        self.take(move |number| number < unconfirmed)
    }

    fn take<F: Fn(u64) -> bool>(&mut self, choose: F) -> impl Iterator<Item = KeyBytes> + use<F> {
        let taken = Vec::from_iter(self.by_prefix.extract_if(.., |_, wipe| choose(wipe.number)));
        taken.into_iter().flat_map(|(prefix, wipe)| wipe.into_keys(prefix))
    }
}

impl<V: State> Slice<V> {
    /// Deletes the entries whose keys start with `prefix`, which must be a whole encoded key.
    pub fn delete_all(&mut self, prefix: &[u8]) {
        let (mut start, end) = (KeyBytes::from_slice(prefix), after_prefix(prefix));
        loop {
            let found = self.range_of(&start, end.as_deref(), |_| ()).take(MIN_WIPED);
            let keys = Vec::from_iter(found.map(|(key, ())| key));
            keys.iter().for_each(|key| _ = self.put(key, None));
            let Some(last) = keys.get(MIN_WIPED - 1) else { return };
            self.wipe(prefix);
            start = successor(last);
        }
    }

    /// Deletes those of them that are not in memory. The caller must delete the others.
    pub fn wipe(&mut self, prefix: &[u8]) {
        if self.fuller_copy().is_none() || self.wipes.hide(prefix) {
            return;
        }
        let mut wipe = Wipe { number: self.wipes.next, bytes: Vec::new(), lengths: Vec::new() };
        let (mut start, end) = (Some(self.covered.skip(prefix)), after_prefix(prefix));
        while let Some(from) = start {
            let page = self.read_copy(&from, end.as_deref(), MAX_PAGE_ENTRIES);
            start = page.get(MAX_PAGE_ENTRIES - 1).map(|(last, _)| successor(last));
            for (key, stored) in &page {
                if self.is_superseded(key) {
                    continue;
                }
                self.keep_wiped(key, stored);
                wipe.bytes.extend_from_slice(&key[prefix.len()..]);
                wipe.lengths.push((key.len() - prefix.len()) as u32);
            }
        }
        end.iter().for_each(|end| self.covered.add(prefix, end));
        if !wipe.lengths.is_empty() {
            self.dirty_bytes += wipe.bytes.len() + wipe.lengths.len() * (prefix.len() + 16);
            self.wipes.by_prefix.insert(KeyBytes::from_slice(prefix), wipe);
            self.wipes.next += 1;
            // Loading must not take the slice for whole while an undo could bring these back.
            self.held = Held::Some;
        }
    }

    /// Undoes the wipes from a number on. The changes that followed them must have been undone.
    pub(super) fn undo_wipes(&mut self, first: u64) {
        if first >= self.wipes.next {
            return;
        }
        self.covered = Covered::default();
        (self.wipes.next, self.wipes.unsealed) = (first, self.wipes.unsealed.min(first));
        for key in self.wipes.take(move |number| number >= first) {
            // It was taken for absent when it came into memory.
            if let Some(slot) = self.find(hash_of(&key), &key) {
                self.fill_from_copy(slot, &key);
            }
        }
    }
}
