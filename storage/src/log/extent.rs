//! How far a segment reaches.

use serde::{Deserialize, Serialize};

use crate::batch::BatchHeader;

/// The time of a write that [`Log::date`](super::Log::date) has yet to see.
pub(super) const UNDATED: i64 = i64::MAX;

/// What a segment holds.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Extent {
    /// Its first offset.
    pub base_offset: i64,
    /// The offset after its last batch.
    pub end_offset: i64,
    /// In bytes.
    pub size: u64,
    /// Of its records; markers do not count.
    pub max_timestamp: i64,
    /// By when its first batch had come, on the broker's clock; `i64::MAX` until that is known.
    pub first_write_ms: i64,
    /// The same for its last batch.
    pub last_write_ms: i64,
    /// 0 unless compaction wrote it. It tells the file from those that it replaced.
    pub(crate) revision: u64,
}

impl Extent {
    pub(crate) fn empty(base_offset: i64) -> Self {
        Self {
            base_offset,
            end_offset: base_offset,
            size: 0,
            max_timestamp: i64::MIN,
            first_write_ms: UNDATED,
            last_write_ms: UNDATED,
            revision: 0,
        }
    }

    /// Whether compaction wrote it.
    pub fn is_rewritten(&self) -> bool {
        self.revision > 0
    }

    pub(crate) fn extend(&mut self, header: &BatchHeader) {
        self.last_write_ms = UNDATED;
        self.end_offset = header.next_offset();
        self.size += header.total_size as u64;
        if !header.is_control() {
            self.max_timestamp = self.max_timestamp.max(header.max_timestamp);
        }
    }
}
