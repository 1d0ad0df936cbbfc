//! The key ranges in which the local copy has nothing that memory lacks, so that scans can skip it there.
//!
//! Deleted entries linger in the copy. Without this, each look at the front of a queue would pass over all
//! that have left it. Every change is made in memory, so only an eviction can end what is known.

use std::collections::BTreeMap;
use std::ops::Bound::{Included, Unbounded};

use super::KeyBytes;

#[derive(Default)]
pub(super) struct Covered {
    /// By their starts. No two overlap or touch.
    ranges: BTreeMap<KeyBytes, Range>,
    uses: u64,
    bytes: usize,
}

struct Range {
    end: KeyBytes,
    last_use: u64,
    /// How many entries to bring into memory when a scan next passes the end.
    ahead: usize,
}

/// A B-tree's nodes may be half full.
fn bytes_of(start: &[u8], end: &[u8]) -> usize {
    2 * size_of::<(KeyBytes, Range)>() + start.len() + end.len()
}

impl Covered {
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// The first key from `key` on that the copy must be asked about.
    pub fn skip(&mut self, key: &[u8]) -> KeyBytes {
        match self.ranges.range_mut::<[u8], _>((Unbounded, Included(key))).next_back() {
            Some((_, range)) if key < &range.end[..] => {
                self.uses += 1;
                range.last_use = self.uses;
                range.end.clone()
            }
            _ => KeyBytes::from_slice(key),
        }
    }

    /// If a range has this key, how many entries to read ahead at its end.
    pub fn ahead(&mut self, key: &[u8]) -> Option<&mut usize> {
        let (_, range) =
            self.ranges.range_mut::<[u8], _>((Unbounded, Included(key))).next_back()?;
        (key < &range.end[..]).then_some(&mut range.ahead)
    }

    /// Adds the range from `start` up to but without `end`.
    pub fn add(&mut self, start: &[u8], end: &[u8]) {
        if start >= end {
            return;
        }
        let joined = self.last_from(start).filter(|(_, its_end)| start <= &its_end[..]);
        let start = joined.map_or_else(|| KeyBytes::from_slice(start), |(first, _)| first.clone());
        let (mut end, mut ahead) = (KeyBytes::from_slice(end), 1);
        while let Some((first, _)) = self.last_from(&end).filter(|(first, _)| **first >= start) {
            let joined = self.remove(&first.clone());
            (end, ahead) = (joined.end.max(end), joined.ahead.max(ahead));
        }
        self.uses += 1;
        self.insert(start, Range { end, last_use: self.uses, ahead });
    }

    /// Ends the range around a key that is leaving memory, just before it.
    pub fn cut_at(&mut self, key: &[u8]) {
        let Some((start, _)) = self.last_from(key).filter(|(_, end)| key < &end[..]) else {
            return;
        };
        let start = start.clone();
        let range = self.remove(&start);
        if *start < *key {
            self.insert(start, Range { end: KeyBytes::from_slice(key), ahead: 1, ..range });
        }
    }

    /// Forgets the ranges that were used longest ago.
    pub fn shrink_to(&mut self, bytes: usize) {
        if self.bytes <= bytes {
            return;
        }
        let mut ranges = Vec::from_iter(std::mem::take(&mut self.ranges));
        ranges.sort_unstable_by_key(|(_, range)| range.last_use);
        self.bytes = 0;
        while let Some((start, range)) = ranges.pop()
            && self.bytes + bytes_of(&start, &range.end) <= bytes
        {
            self.insert(start, range);
        }
    }

    /// The last range that starts at `key` or before it.
    fn last_from(&self, key: &[u8]) -> Option<(&KeyBytes, &KeyBytes)> {
        let last = self.ranges.range::<[u8], _>((Unbounded, Included(key))).next_back();
        last.map(|(start, range)| (start, &range.end))
    }

    fn insert(&mut self, start: KeyBytes, range: Range) {
        self.bytes += bytes_of(&start, &range.end);
        self.ranges.insert(start, range);
    }

    fn remove(&mut self, start: &[u8]) -> Range {
        let range = self.ranges.remove(start).expect("the range was just found");
        self.bytes -= bytes_of(start, &range.end);
        range
    }
}
