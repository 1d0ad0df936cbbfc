//! Removes entries from memory: deleted ones, and cold ones that a local copy holds.

use super::slice::{Entry, KeyBytes};
use super::{Slice, State, StoreSlice};

/// Fewer deleted entries than this are not worth a compaction.
const MIN_DELETED: usize = 1024;

impl<V: State> Slice<V> {
    pub(super) fn fixed_bytes_per_entry(&self) -> usize {
        // A B-tree's nodes are a little over half full.
        let ordered = if self.ordered.is_some() { 2 * size_of::<KeyBytes>() } else { 0 };
        Self::ENTRY_BYTES + ordered
    }

    /// Compacts once half of the entries may be deleted, which keeps the cost per deletion constant.
    pub(super) fn drop_deleted(&mut self) {
        if self.deleted > MIN_DELETED.max(self.entries.len() / 2) {
            self.compact(|entry| entry.value.is_none());
        }
    }

    /// Evicts the oldest entries that were not used since the last eviction, then the oldest of all.
    pub(super) fn evict(&mut self, target_bytes: usize) {
        for spare_used in [true, false] {
            let fixed_bytes = self.fixed_bytes_per_entry();
            let mut excess = self.memory_bytes().saturating_sub(target_bytes);
            if excess == 0 {
                return;
            }
            self.compact(|entry| {
                let spared = std::mem::take(&mut entry.used) && spare_used;
                let evict = excess > 0 && !spared;
                if evict {
                    excess = excess.saturating_sub(fixed_bytes + entry.heap_bytes as usize);
                }
                evict
            });
        }
    }

    /// Removes the chosen entries, never one that the open round changed, and renumbers the slots.
    fn compact(&mut self, mut remove: impl FnMut(&mut Entry<V>) -> bool) {
        assert!(self.sealed.is_empty(), "a slice was compacted with a round sealed");
        self.savepoint(None);
        let mut new_slots = Vec::with_capacity(self.entries.len());
        let mut kept = 0u32;
        self.deleted = 0;
        self.entries.retain_mut(|entry| {
            let keep = entry.stamp >= self.open_stamp || !remove(entry);
            new_slots.push(keep.then_some(kept));
            if keep {
                kept += 1;
                self.deleted += usize::from(entry.value.is_none());
            } else {
                self.heap_bytes -= entry.heap_bytes as usize;
            }
            keep
        });

        let renumber = |slot: &mut u32| new_slots[*slot as usize].map(|new| *slot = new).is_some();
        self.index.retain(|bucket| renumber(&mut bucket.slot));
        if let Some(ordered) = &mut self.ordered {
            ordered.retain(|_, slot| renumber(slot));
        }
        for before in &mut self.open {
            renumber(&mut before.slot);
        }
        self.entries.shrink_to(self.entries.len() + self.entries.len() / 4);
        self.shrink_index();
    }
}
