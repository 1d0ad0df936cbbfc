//! Reading past the offsets that compaction or a salvage has emptied.
//!
//! A rewritten segment ends in a batch that covers its last offsets, whether or not a record is left
//! there. Many clients go by the offsets of records and markers, not by those of batches. They would
//! fetch such a batch for ever, or never see that they have reached the end.

use bytes::Bytes;

use super::read::MAX_DECODED_BYTES;
use super::{Log, LogSlice, ReadRange, stored_prefix};
use crate::batch::{BatchError, Marker, RecordBatch};
use crate::error::Result;

/// No producer is given this id, so its marker ends no transaction.
const NOBODY: i64 = i64::MAX;

impl Log {
    /// As [`read`](Self::read), but the last batch ends in a record or marker at or after
    /// `range.from`. Where none is left before `range.until`, a commit marker stands in for it.
    pub fn read_past_gaps(&self, mut range: ReadRange) -> Result<LogSlice> {
        loop {
            let read = self.read(range)?;
            if !read.is_rewritten {
                return Ok(read);
            }
            let end_offset = read.next_offset;
            let mut slice = up_to_last_record(read, range.from)
                .map_err(|error| self.unreadable(end_offset - 1, error))?;
            if end_offset < range.until && slice.next_offset < end_offset {
                if slice.batches.is_empty() {
                    range.from = end_offset;
                    continue;
                }
            } else if slice.next_offset < end_offset {
                let marker = stand_in(end_offset - 1);
                let fits = slice.batches.len() + marker.len() <= range.max_bytes;
                if fits || slice.batches.is_empty() && range.at_least_one {
                    slice.batches = [slice.batches, marker].concat().into();
                    slice.next_offset = end_offset;
                }
            }
            return Ok(slice);
        }
    }
}

/// The slice without the offsets behind its last record. It is empty if that lies before `from`.
fn up_to_last_record(slice: LogSlice, from: i64) -> std::result::Result<LogSlice, BatchError> {
    let (mut position, mut last) = (0, None);
    for batch in RecordBatch::split(slice.batches.clone()) {
        let batch = batch?;
        let start = position;
        position += batch.size();
        if batch.header().record_count > 0 {
            last = Some((start, batch));
        }
    }
    let nothing = LogSlice { batches: Bytes::new(), next_offset: from, ..slice };
    let Some((start, last)) = last else { return Ok(nothing) };
    let last = last.without_trailing_gap(MAX_DECODED_BYTES)?;
    Ok(match last.header().next_offset() {
        next_offset if next_offset == slice.next_offset => slice,
        next_offset if next_offset <= from => nothing,
        next_offset => {
            let batches = [&slice.batches[..start], last.bytes()].concat().into();
            LogSlice { batches, next_offset, ..slice }
        }
    })
}

fn stand_in(offset: i64) -> Bytes {
    let marker = RecordBatch::new_marker(Marker::Commit, NOBODY, 0, 0);
    let prefix = stored_prefix(&marker, offset);
    [&prefix[..], &marker.bytes()[prefix.len()..]].concat().into()
}
