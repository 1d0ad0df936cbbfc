//! What a shard has counted.

use super::Shard;
use crate::monitor::meter::StoreUse;

impl Shard {
    /// Moves what has flowed between its steps to the topology's counts.
    pub fn take_counts(&mut self, counts: &mut [u64]) {
        self.engine.take_counts(counts);
    }

    /// Adds its slices to the plan's stores.
    pub fn add_use(&mut self, stores: &mut [StoreUse]) {
        let slices = self.engine.slices().iter().zip(&mut self.metered);
        for (store, (slice, metered)) in stores.iter_mut().zip(slices) {
            let stats = slice.stats();
            let (hits, misses) = std::mem::replace(metered, (stats.hits, stats.misses));
            store.entries += stats.entries as u64;
            store.memory_bytes += stats.memory_bytes as u64;
            store.hits += stats.hits.saturating_sub(hits);
            store.misses += stats.misses.saturating_sub(misses);
        }
    }
}
