//! A partition's aborted transactions.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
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

    /// Drops those that ended before `offset`. No read from before it may be answered afterwards.
    pub fn forget_before(&self, offset: i64) {
        let mut all = self.0.lock();
        let ended = all.partition_point(|it| it.marker_offset < offset);
        all.drain(..ended);
    }

    /// Those that began before the range's end and did not end before its start, by first offset.
    pub fn overlapping(&self, offsets: Range<i64>) -> Vec<AbortedTransaction> {
        let all = self.0.lock();
        let mut found = Vec::new();
        for aborted in &all[all.partition_point(|it| it.marker_offset < offsets.start)..] {
            let Aborted { producer_id, first_offset, stable_offset_after, .. } = *aborted;
            if first_offset < offsets.end {
                found.push(AbortedTransaction { producer_id, first_offset });
            }
            if stable_offset_after >= offsets.end {
                break;
            }
        }
        found.sort_unstable_by_key(|it| it.first_offset);
        found
    }
}
