//! What a read asks for, and what it gets.

use bytes::Bytes;

/// What to read.
#[derive(Clone, Copy, Debug)]
pub struct ReadRange {
    /// The first offset wanted. The batch that holds it may begin earlier.
    pub from: i64,
    /// Batches from this offset on are left out.
    pub until: i64,
    /// The most to return.
    pub max_bytes: usize,
    /// Return the first batch even if it is larger than that.
    pub at_least_one: bool,
}

/// Whole batches from one segment. There may be more to read even if there was room for it.
#[derive(Clone, Debug)]
pub struct LogSlice {
    /// The batches, end to end.
    pub batches: Bytes,
    /// Where to read next.
    pub next_offset: i64,
    /// Whether compaction wrote them.
    pub is_rewritten: bool,
}

impl LogSlice {
    pub(super) fn empty(next_offset: i64) -> Self {
        Self { batches: Bytes::new(), next_offset, is_rewritten: false }
    }
}
