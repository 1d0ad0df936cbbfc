//! Looks over all of a slice's entries a part at a time, without putting them in order.

use super::{KeyBytes, Slice, State, successor};

const PAGE_ENTRIES: usize = 64;

/// How far a sweep has come.
pub(crate) enum Swept {
    Nothing,
    /// The slice knows how far. If it has been restored since, what it did not reach waits for the next.
    PartOfMemory,
    /// All of memory, and the local copy before this key.
    CopyBefore(KeyBytes),
}

impl<V: State> Slice<V> {
    /// Looks at about `limit` more entries, and deletes those not to keep. `None` ends the sweep.
    pub fn sweep(&mut self, from: Swept, limit: usize, keep: impl Fn(&V) -> bool) -> Option<Swept> {
        let mut start = match from {
            Swept::CopyBefore(key) => key,
            Swept::Nothing | Swept::PartOfMemory => {
                if let Swept::Nothing = from {
                    self.unswept = self.entries.len();
                }
                // Downwards, so that new entries cannot keep it from ending.
                let end = self.unswept;
                self.unswept = end.saturating_sub(limit);
                for slot in self.unswept..end {
                    let entry = &self.entries[slot];
                    if entry.value.as_ref().is_some_and(|value| !keep(value)) {
                        self.put(&entry.key.clone(), None);
                    }
                }
                if self.unswept > 0 {
                    return Some(Swept::PartOfMemory);
                }
                KeyBytes::new()
            }
        };
        for _ in 0..limit.div_ceil(PAGE_ENTRIES) {
            let page = self.read_copy(&start, None, PAGE_ENTRIES);
            let next = page.get(PAGE_ENTRIES - 1).map(|(last, _)| successor(last));
            for (key, bytes) in page {
                // Memory may have a newer value.
                if self.decode_stored(&bytes).is_some_and(|stored| !keep(&stored))
                    && self.get(&key).is_some_and(|value| !keep(value))
                {
                    self.put(&key, None);
                }
            }
            start = next?;
        }
        Some(Swept::CopyBefore(start))
    }
}
