//! The batches of a partition that wait for the replica, for the readers that run ahead of it.

use std::collections::VecDeque;

use semel_storage::batch::RecordBatch;
use semel_storage::log::{LogSlice, ReadRange, stored_prefix};

use crate::state::Watermarks;

#[derive(Default)]
pub(super) struct Tail {
    /// With their offsets. The first begins where the durable log ends.
    pub batches: VecDeque<(i64, RecordBatch)>,
    pub watermarks: Watermarks,
}

impl Tail {
    /// The batches from the one that holds `from` on, until they have `max_bytes`.
    pub fn excerpt(&self, from: i64, max_bytes: usize) -> Self {
        let first = self.batches.partition_point(|(base, _)| *base <= from).saturating_sub(1);
        let mut bytes = 0;
        let batches = self.batches.range(first..).take_while(|(_, batch)| {
            let before = bytes;
            bytes += batch.size();
            before <= max_bytes
        });
        Self { batches: batches.cloned().collect(), watermarks: self.watermarks }
    }

    /// Reads an [excerpt](Self::excerpt) as a log is read.
    pub fn read(&self, range: ReadRange) -> LogSlice {
        let (mut bytes, mut next_offset) = (Vec::new(), range.from);
        for (base, batch) in self.batches.iter().take_while(|_| range.from < range.until) {
            let is_owed = range.at_least_one && bytes.is_empty();
            if *base >= range.until || !is_owed && bytes.len() + batch.size() > range.max_bytes {
                break;
            }
            let prefix = stored_prefix(batch, *base);
            bytes.extend_from_slice(&prefix);
            bytes.extend_from_slice(&batch.bytes()[prefix.len()..]);
            next_offset = base + batch.header().next_offset() - batch.header().base_offset;
        }
        LogSlice { batches: bytes.into(), next_offset, is_rewritten: false }
    }
}
