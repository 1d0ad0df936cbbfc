//! How far a log has been compacted, and since when its tombstones have stood alone.

use serde::{Deserialize, Serialize};

/// Tombstones are dated in steps of this fraction of their lifetime, rounded up.
const STEPS_IN_LIFETIME: i64 = 16;

/// Beyond this many, the two newest stretches become one.
const MAX_STRETCHES: usize = 64;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Compacted {
    /// The end of the rewritten segments.
    pub rewritten_before: i64,
    /// No two records before this have the same key. It is less than `rewritten_before` after a
    /// pass that had no room for more keys.
    pub unique_before: i64,
    /// No tombstone at or after this has been dropped.
    pub tombstones_from: i64,
    /// By offset.
    stretches: Vec<Stretch>,
}

/// The tombstones after those of the stretch before.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Stretch {
    end_offset: i64,
    /// By when the records that they delete were gone.
    since_ms: i64,
    bytes: u64,
}

/// What one rewritten segment adds.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Progress {
    pub end_offset: i64,
    /// The pass knew the keys before this.
    pub mapped_before: i64,
    /// The pass dropped the tombstones before this.
    pub expired_before: i64,
    /// After the last that this segment has lost, or 0.
    pub tombstones_from: i64,
    /// The size of its tombstones that no earlier pass had mapped.
    pub new_tombstone_bytes: u64,
}

/// The tombstones that have been kept for long enough.
#[derive(Clone, Copy, Default)]
pub(crate) struct Expired {
    pub before: i64,
    pub bytes: u64,
    /// When the log's newest will have been, unless there are none.
    pub all_at_ms: Option<i64>,
}

impl Compacted {
    pub fn expired(&self, lifetime_ms: i64, now_ms: i64) -> Expired {
        let expiry_ms = |it: &Stretch| it.since_ms.saturating_add(lifetime_ms);
        let expired = self.stretches.iter().take_while(|it| expiry_ms(it) <= now_ms);
        let (before, bytes) =
            expired.fold((0, 0), |(_, bytes), it| (it.end_offset, bytes + it.bytes));
        Expired { before, bytes, all_at_ms: self.stretches.iter().map(expiry_ms).max() }
    }

    pub(super) fn advance(&mut self, progress: Progress, lifetime_ms: i64, now_ms: i64) {
        let mapped_before = progress.mapped_before.min(progress.end_offset);
        self.rewritten_before = self.rewritten_before.max(progress.end_offset);
        self.unique_before = self.unique_before.max(mapped_before);
        self.tombstones_from = self.tombstones_from.max(progress.tombstones_from);
        self.stretches
            .retain(|it| it.end_offset > progress.expired_before.min(progress.end_offset));
        if progress.new_tombstone_bytes == 0 {
            return;
        }
        let step_ms = (lifetime_ms / STEPS_IN_LIFETIME).max(1);
        let since_ms = now_ms.saturating_add(now_ms.wrapping_neg().rem_euclid(step_ms));
        let mut new =
            Stretch { end_offset: mapped_before, since_ms, bytes: progress.new_tombstone_bytes };
        let is_full = self.stretches.len() >= MAX_STRETCHES;
        let joins = |last: &mut Stretch| is_full || last.since_ms >= since_ms;
        if let Some(last) = self.stretches.pop_if(joins) {
            (new.since_ms, new.bytes) = (since_ms.max(last.since_ms), new.bytes + last.bytes);
        }
        self.stretches.push(new);
    }
}
