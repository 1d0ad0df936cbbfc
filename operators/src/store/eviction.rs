//! Counts a slice's memory, and removes entries from it: deleted ones, and cold ones that its local copy
//! holds.

use std::mem;

use super::entry::{Entry, KeyBytes, UNSAVED, USED, VOID};
use super::evicted::Evicted;
use super::slice::{Before, Held, hash_of};
use super::{Slice, State};

/// Fewer void entries than this are not worth a compaction.
const MIN_VOID: usize = 1024;

/// What a key takes in the order. Keys that come in order leave a B-tree's nodes half full.
const ORDERED_BYTES: usize = 9 * (size_of::<KeyBytes>() + size_of::<u32>()) / 4;

impl<V: State> Slice<V> {
    /// The memory that goes with the entries, spare room included.
    fn entries_bytes(&self) -> usize {
        let ordered = self.ordered.as_ref();
        self.entries.capacity() * size_of::<Entry<V>>()
            + self.index.allocation_size()
            + ordered.map_or(0, |ordered| ordered.len() * ORDERED_BYTES + self.key_heap_bytes)
    }

    pub(super) fn total_bytes(&self) -> usize {
        // An undo log holds earlier values, which are taken to be as large as the average.
        let logged = self.open.len() + self.sealed.len();
        self.entries_bytes()
            + self.heap_bytes
            + (self.open.capacity() + self.sealed.capacity()) * size_of::<Before<V>>()
            + logged * ((self.heap_bytes - self.key_heap_bytes) / self.entries.len().max(1))
            + self.unsaved.capacity() * size_of::<u32>()
            + self.evicted.as_ref().map_or(0, Evicted::bytes)
            + self.covered.bytes()
            + self.wipes.bytes()
    }

    /// Compacts once half of the entries are void, which keeps the cost per deletion constant.
    pub(super) fn drop_void(&mut self) {
        if self.void > MIN_VOID.max(self.entries.len() / 2) {
            self.compact(|entry| entry.is_void());
        }
    }

    /// Evicts the oldest entries that were not used since the last eviction, then the oldest of all.
    pub(super) fn evict(&mut self, target_bytes: usize) {
        self.covered.shrink_to(target_bytes / 8);
        let Some(excess) = self.total_bytes().checked_sub(target_bytes) else { return };
        let fixed_bytes = self.entries_bytes() / self.entries.len().max(1);
        let frees = |entry: &Entry<V>| fixed_bytes + entry.heap_bytes();
        let may_go = |entry: &Entry<V>| entry.rank().is_none() && !entry.is(UNSAVED);
        let cold: usize = self.entries.iter().filter(|e| may_go(e) && !e.is(USED)).map(frees).sum();
        let (mut left, mut lost) = ([excess, excess.saturating_sub(cold)], Vec::new());
        let entries = self.entries.len();
        self.compact(|entry| {
            let left = &mut left[usize::from(entry.is(USED))];
            entry.set(USED, false);
            let goes = *left > 0 && may_go(entry);
            if goes {
                *left = left.saturating_sub(frees(entry));
                lost.extend(entry.value.as_ref().map(|_| hash_of(&entry.key)));
            }
            goes
        });
        if !lost.is_empty() && mem::replace(&mut self.held, Held::Some) == Held::All {
            self.evicted = Some(Evicted::new(entries));
        }
        self.evicted = self.evicted.take().and_then(|it| it.with(&lost, target_bytes / 3));
        self.open.shrink_to(2 * self.open.len());
        self.sealed.shrink_to_fit();
    }

    /// Removes the chosen entries, never one that the open round changed, and renumbers the slots.
    fn compact(&mut self, mut remove: impl FnMut(&mut Entry<V>) -> bool) {
        const GONE: u32 = u32::MAX;
        assert!(self.sealed.is_empty(), "a slice was compacted with a round sealed");
        self.savepoint(None);
        let mut new_slots = Vec::with_capacity(self.entries.len());
        let mut kept = 0u32;
        self.entries.retain_mut(|entry| {
            let keep = entry.rank().is_some() || !remove(entry);
            new_slots.push(if keep { kept } else { GONE });
            if keep {
                kept += 1;
            } else {
                if entry.value.is_some() {
                    self.covered.cut_at(&entry.key);
                }
                self.void -= usize::from(entry.is(VOID));
                self.heap_bytes -= entry.heap_bytes();
                self.key_heap_bytes -= entry.key_heap_bytes();
            }
            keep
        });

        let renumber = |slot: &mut u32| {
            *slot = new_slots[*slot as usize];
            *slot != GONE
        };
        self.retain_in_index(renumber);
        if let Some(ordered) = &mut self.ordered {
            ordered.retain(|_, slot| renumber(slot));
        }
        self.unsaved.retain_mut(renumber);
        for before in &mut self.open {
            renumber(&mut before.slot);
        }
        for end in [&mut self.unswept, &mut self.unsorted] {
            *end = new_slots[..*end].iter().filter(|&&slot| slot != GONE).count();
        }
        self.entries.shrink_to(self.entries.len() + self.entries.len() / 8);
    }
}
