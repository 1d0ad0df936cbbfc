//! Lets a query read a range of a slice in steps, between rounds, and see it as it was at the first step.
//!
//! The slice keeps the earlier value of each key that changes before the query has come to it.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};
use std::sync::{Arc, Weak};

use super::{KeyBytes, Slice, State};

/// A step copies about this much of one slice at most.
const MAX_STEP_BYTES: usize = 2 << 20;

/// One step of a query through one slice. Taking it again gives the same entries.
pub struct ScanStep<'a> {
    /// Stands for the query. The slice keeps earlier values until it is dropped.
    pub token: &'a Arc<()>,
    /// Whether the query sees the slice as it is now. Later steps see the same.
    pub is_first: bool,
    /// The first encoded key to read.
    pub start: &'a [u8],
    /// The key before which the query ends.
    pub end: Option<&'a [u8]>,
    /// How many entries to read, and how many keys to sort if the slice is not in order yet.
    pub limit: usize,
}

/// What one [`ScanStep`] has read.
pub struct Stretch<V> {
    /// In key order. A list may go on in the next stretch, under the same key.
    pub entries: Vec<(Vec<u8>, V)>,
    /// Where the next step starts, unless the range has ended.
    pub next: Option<Vec<u8>>,
    /// Whether the step went into sorting keys, and so has read nothing.
    pub is_sorting: bool,
}

impl<V> Stretch<V> {
    /// The same with other entries.
    pub(crate) fn map<U>(self, map: impl FnMut((Vec<u8>, V)) -> (Vec<u8>, U)) -> Stretch<U> {
        let Self { entries, next, is_sorting } = self;
        Stretch { entries: entries.into_iter().map(map).collect(), next, is_sorting }
    }
}

pub(super) struct Snapshot<V> {
    token: Weak<()>,
    start: KeyBytes,
    end: Option<KeyBytes>,
    earlier: BTreeMap<KeyBytes, Option<V>>,
}

impl<V> Snapshot<V> {
    /// Notes what a key held before a change, if the query has yet to read it.
    pub fn note(&mut self, key: &[u8], before: impl FnOnce() -> Option<V>) {
        if &self.start[..] <= key && self.end.as_ref().is_none_or(|end| key < &end[..]) {
            self.earlier.entry(KeyBytes::from_slice(key)).or_insert_with(before);
        }
    }
}

impl<V: State> Slice<V> {
    /// `None` if the slice has been restored since the query's first step. No change may be open.
    pub fn scan_step(&mut self, step: &ScanStep<'_>) -> Option<Stretch<V>> {
        let ScanStep { token, is_first, start, end, limit } = *step;
        let token = Arc::downgrade(token);
        let earlier = self.snapshots.extract_if(.., |it| it.token.ptr_eq(&token)).next();
        let earlier = match earlier {
            _ if is_first => BTreeMap::new(),
            snapshot => snapshot?.earlier.split_off(start),
        };
        // A query of the whole store is seldom repeated, and an order slows every insert.
        let is_whole = is_first && start.is_empty() && end.is_none();
        let is_order_borrowed = match self.ordered {
            None => is_whole,
            Some(_) => self.is_order_borrowed && (is_whole || !is_first),
        };
        let stretch = match self.sort_more(limit) {
            true => self.read_as_of(&earlier, step),
            false => Stretch { entries: Vec::new(), next: Some(start.to_vec()), is_sorting: true },
        };
        self.is_order_borrowed = is_order_borrowed;
        if !is_first || stretch.next.is_some() {
            let (start, end) = (KeyBytes::from_slice(start), end.map(KeyBytes::from_slice));
            self.snapshots.push(Snapshot { token, start, end, earlier });
        }
        self.end_snapshots();
        Some(stretch)
    }

    fn read_as_of(
        &mut self,
        earlier: &BTreeMap<KeyBytes, Option<V>>,
        &ScanStep { start, end, limit, .. }: &ScanStep<'_>,
    ) -> Stretch<V> {
        let entry_bytes = Self::ENTRY_BYTES + self.heap_bytes / self.entries.len().max(1);
        let limit = limit.min(MAX_STEP_BYTES / entry_bytes).max(1);
        let (mut entries, mut next) = (Vec::new(), None);
        let mut bytes = 0;
        let is_spilled = self.fuller_copy().is_some();
        for (key, value) in self.range(start, end) {
            if entries.len() == limit || bytes > MAX_STEP_BYTES {
                next = Some(key.into_vec());
                break;
            }
            // Memory does not tell how large the values on disk are.
            bytes += if is_spilled { super::heap_bytes(&value) } else { 0 };
            entries.push((key.into_vec(), value));
        }
        if !earlier.is_empty() {
            let changed = || earlier.range::<[u8], _>((Included(start), Unbounded));
            next = next.into_iter().chain(changed().nth(limit).map(|(key, _)| key.to_vec())).min();
            let is_read = |key: &[u8]| next.as_deref().is_none_or(|next| key < next);
            entries.retain(|(key, _)| is_read(key) && !earlier.contains_key(&key[..]));
            let changed = changed().take_while(|(key, _)| is_read(key));
            entries.extend(changed.filter_map(|(key, value)| Some((key.to_vec(), value.clone()?))));
            entries.sort_by(|a, b| a.0.cmp(&b.0));
        }
        Stretch { entries, next, is_sorting: false }
    }

    /// Gives the queries what the open changes have replaced.
    pub(super) fn keep_for_snapshots(&mut self) {
        self.end_snapshots();
        for snapshot in &mut self.snapshots {
            for before in &self.open {
                snapshot.note(&self.entries[before.slot as usize].key, || before.value.clone());
            }
        }
    }

    /// The same for an entry of the local copy that a wipe hides.
    pub(super) fn keep_wiped(&mut self, key: &[u8], stored: &[u8]) {
        if !self.snapshots.is_empty() {
            let value = self.decode_stored(stored);
            self.snapshots.iter_mut().for_each(|snapshot| snapshot.note(key, || value.clone()));
        }
    }

    fn end_snapshots(&mut self) {
        self.snapshots.retain(|snapshot| snapshot.token.strong_count() > 0);
        if self.snapshots.is_empty() && std::mem::take(&mut self.is_order_borrowed) {
            (self.ordered, self.unsorted) = (None, 0);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::store::tests::{spill, spilled};
    use crate::store::{Format, StoreSlice};

    fn key(number: u32) -> Vec<u8> {
        [&[(number / 1500) as u8][..], &number.to_be_bytes()].concat()
    }

    fn step<'a>(token: &'a Arc<()>, start: &'a [u8], is_first: bool) -> ScanStep<'a> {
        ScanStep { token, is_first, start, end: None, limit: 100 }
    }

    #[test]
    fn a_query_sees_its_first_step_through_changes_wipes_undos_and_evictions() {
        for seed in 0..6 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let expected = Vec::from_iter((0..4500).filter(|n| n % 7 > 0).map(|n| (key(n), n)));
            let (mut slice, copy) = spilled(expected.iter().cloned());
            (0..900).for_each(|_| _ = slice.get(&key(rng.u32(..4500))));
            let (token, mut found, mut next) = (Arc::new(()), Vec::new(), Some(Vec::new()));
            for turn in 0.. {
                let Some(start) = next else { break };
                let stretch = slice.scan_step(&step(&token, &start, turn == 0)).unwrap();
                assert!(stretch.entries.len() <= 200);
                found.extend(stretch.entries);
                next = stretch.next;
                for _ in 0..40 {
                    slice.put(&key(rng.u32(..4500)), rng.bool().then_some(0));
                }
                if turn == 2 + seed * 3 {
                    slice.delete_all(&[2]);
                }
                if rng.u8(..4) == 0 {
                    slice.seal(&mut |_, _| Ok(())).unwrap();
                    slice.undo();
                }
                spill(&mut slice, &copy, rng.usize(..200_000));
            }
            assert!(found == expected, "seed {seed}");
        }
    }

    #[test]
    fn keys_are_sorted_a_step_at_a_time_and_stay_so_only_for_a_range() {
        let mut slice = Slice::<u32>::new(Format::default());
        (0..1000).for_each(|n| _ = slice.put(&key(n), Some(n)));
        slice.seal(&mut |_, _| Ok(())).unwrap();
        for (start, stays) in [(Vec::new(), false), (key(7), true)] {
            let token = Arc::new(());
            for turn in 0..10 {
                let stretch = slice.scan_step(&step(&token, &start, turn == 0)).unwrap();
                assert_eq!(stretch.is_sorting, turn < 9);
                assert_eq!(slice.ordered.as_ref().unwrap().len(), 100 * (turn + 1));
            }
            drop(token);
            slice.seal(&mut |_, _| Ok(())).unwrap();
            assert_eq!(slice.ordered.is_some(), stays);
        }
        assert!(slice.scan_step(&step(&Arc::new(()), &[], false)).is_none());
    }
}
