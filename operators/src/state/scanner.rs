//! What it takes to read a range of a store.

use std::sync::Arc;

use super::{KeyRange, Queryable, StoreReader};
use crate::StepError;
use crate::error::attempt;
use crate::store::{EncodedEntry, ScanStep, StoreId, StoreSpec, Stores, Stretch, after_prefix};

/// The functions of a [`Queryable`] that read its ranges, as values of type `V`.
pub struct Scanner<V> {
    /// The shard of an encoded key, among so many.
    pub shard: fn(&[u8], u32) -> u32,
    pub(super) sharding_len: fn(&[u8]) -> Option<usize>,
    /// Takes one step. `None` if the slice has lost the earlier ones.
    pub read: fn(StoreReader<'_>, &ScanStep<'_>) -> Option<Stretch<V>>,
    /// Joins two entries that have one key, as the parts of a list do.
    pub append: fn(&mut V, V),
}

impl<V> Scanner<V> {
    /// Reads a `Q`.
    pub fn of<Q: Queryable<Value = V>>() -> Self {
        Self { shard: Q::shard, sharding_len: Q::sharding_len, read: Q::scan, append: Q::append }
    }

    /// The one shard that has all keys of a range, if the range says enough of them.
    pub fn only_shard(&self, range: &KeyRange, shards: u32) -> Option<u32> {
        let sharding = &range.start[..(self.sharding_len)(&range.start)?];
        let is_within = match (after_prefix(sharding), &range.end) {
            (Some(after), Some(end)) => end[..] <= after[..],
            (after, _) => after.is_none(),
        };
        is_within.then(|| (self.shard)(sharding, shards))
    }

    /// Reads entries as a changelog has them, in key order.
    pub fn decode(
        &self,
        spec: &StoreSpec,
        stored: &[EncodedEntry],
    ) -> Result<Vec<(Vec<u8>, V)>, StepError> {
        let (mut stores, token) = (Stores::new(0, Arc::from([spec.clone()])), Arc::new(()));
        for (key, value) in stored {
            stores.slices[0].restore(key, Some(value))?;
        }
        let (mut entries, mut next) = (Vec::new(), Some(Vec::new()));
        while let Some(start) = next {
            let reader = StoreReader { stores: &mut stores, id: StoreId { job: 0, index: 0 } };
            let step = ScanStep {
                token: &token,
                is_first: true,
                start: &start,
                end: None,
                limit: usize::MAX,
            };
            let Some(stretch) = attempt(|| Ok((self.read)(reader, &step)))? else { break };
            entries.extend(stretch.entries);
            next = stretch.next;
        }
        Ok(entries)
    }
}

impl<V> Clone for Scanner<V> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<V> Copy for Scanner<V> {}
