//! A partition's aborted transactions.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use semel_storage::batch::BatchHeader;
use serde::{Deserialize, Serialize};

use crate::api::AbortedTransaction;

/// In the order of their markers. Clones share one list.
///
/// Readers share it although it runs ahead of the disk: until its marker is durable a
/// transaction holds back their stable offset, so it overlaps nothing that they read.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct AbortedIndex(Arc<Mutex<Vec<Aborted>>>);

#[derive(Serialize, Deserialize)]
struct Aborted {
    producer_id: i64,
    first_offset: i64,
    marker_offset: i64,
    /// No transaction that aborts later began before this.
    stable_offset_after: i64,
}

/// The offset of each one's marker, by producer and first offset.
pub(crate) struct Spans(BTreeMap<(i64, i64), i64>);

impl Spans {
    /// Whether the batch was aborted.
    pub fn cover(&self, header: &BatchHeader) -> bool {
        let (producer, offset) = (header.producer_id, header.base_offset);
        let latest = self.0.range((producer, i64::MIN)..=(producer, offset)).next_back();
        header.is_transactional()
            && latest.is_some_and(|(_, marker_offset)| *marker_offset > offset)
    }
}

impl AbortedIndex {
    pub(super) fn push(
        &self,
        it: AbortedTransaction,
        marker_offset: i64,
        stable_offset_after: i64,
    ) {
        let AbortedTransaction { producer_id, first_offset } = it;
        self.0.lock().push(Aborted {
            producer_id,
            first_offset,
            marker_offset,
            stable_offset_after,
        });
    }

    /// Drops those that ended before `offset`. The log must have no aborted record before it, and no
    /// read that found one there may be answered afterwards.
    pub fn forget_before(&self, offset: i64) {
        let mut all = self.0.lock();
        let ended = all.partition_point(|it| it.marker_offset < offset);
        all.drain(..ended);
        let room = 4 * all.len();
        all.shrink_to(room);
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    /// Those that began before the range's end and did not end before its start, by first offset.
    pub fn overlapping(&self, offsets: Range<i64>) -> Vec<AbortedTransaction> {
        let mut found: Vec<_> =
            self.find(offsets, |&Aborted { producer_id, first_offset, .. }| AbortedTransaction {
                producer_id,
                first_offset,
            });
        found.sort_unstable_by_key(|it| it.first_offset);
        found
    }

    /// The same, for a reader that judges the batches itself.
    pub fn spans(&self, offsets: Range<i64>) -> Spans {
        Spans(self.find(offsets, |it| ((it.producer_id, it.first_offset), it.marker_offset)))
    }

    fn find<T, All: Default + Extend<T>>(
        &self,
        offsets: Range<i64>,
        map: impl Fn(&Aborted) -> T,
    ) -> All {
        let (all, mut found) = (self.0.lock(), All::default());
        for aborted in &all[all.partition_point(|it| it.marker_offset < offsets.start)..] {
            if aborted.first_offset < offsets.end {
                found.extend([map(aborted)]);
            }
            if aborted.stable_offset_after >= offsets.end {
                break;
            }
        }
        found
    }
}
