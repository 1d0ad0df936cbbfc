//! Reading a log, by offset and by time.

use std::sync::Arc;

use bytes::Bytes;

use super::slice::{LogSlice, ReadRange};
use super::{Log, Segment, State};
use crate::batch::{BatchError, RecordBatch};
use crate::error::{Result, StorageError};

/// How much a pass over many batches reads at a time.
const SCAN_BYTES: usize = 256 << 10;

/// A read that must see a batch's records decompresses it up to this size.
pub(super) const MAX_DECODED_BYTES: usize = 256 << 20;

impl Log {
    /// Reads from memory, or gives `None` if that would take the disk.
    pub fn read_buffered(&self, range: ReadRange) -> Option<LogSlice> {
        self.state.read().read_buffered(range)
    }

    /// Reads from memory or from a file, checking each batch of a file. This may block.
    /// What has been deleted is passed over.
    pub fn read(&self, mut range: ReadRange) -> Result<LogSlice> {
        loop {
            let state = self.state.read();
            let first = state.segments.first().map_or(0, |it| it.extent.base_offset);
            range.from = range.from.max(first);
            if let Some(slice) = state.read_buffered(range) {
                return Ok(slice);
            }
            let segment = state.stored(state.segment_at(range.from));
            drop(state);
            match segment.read(range) {
                Err(_) if self.has_let_go_of(&segment) => {}
                read => return read,
            }
        }
    }

    /// Whether a segment has been deleted or replaced, so that its file may be gone.
    fn has_let_go_of(&self, segment: &Segment) -> bool {
        let state = self.state.read();
        let present = &state.segments[state.segment_at(segment.extent.base_offset)];
        !Arc::ptr_eq(&present.file, &segment.file)
    }

    /// Every batch from the one that holds `from`, up to `until`. It ends after an error.
    pub fn scan(&self, from: i64, until: i64) -> impl Iterator<Item = Result<RecordBatch>> {
        let mut range = ReadRange { from, until, max_bytes: SCAN_BYTES, at_least_one: true };
        let mut batches = RecordBatch::split(Bytes::new());
        std::iter::from_fn(move || {
            loop {
                if let Some(batch) = batches.next() {
                    return Some(batch.map_err(|error| self.unreadable(range.from - 1, error)));
                }
                match self.read(range) {
                    Ok(slice) if slice.batches.is_empty() => return None,
                    Ok(slice) => {
                        range.from = slice.next_offset;
                        batches = RecordBatch::split(slice.batches);
                    }
                    Err(error) => {
                        range.from = until;
                        return Some(Err(error));
                    }
                }
            }
        })
    }

    /// The offset and timestamp of the first record before `until` that is at least as recent
    /// as `timestamp`. This may block.
    pub fn find_time(&self, timestamp: i64, until: i64) -> Result<Option<(i64, i64)>> {
        let (from, start_offset) = loop {
            let state = self.state.read();
            let recent = state.segments.iter().position(|it| it.extent.max_timestamp >= timestamp);
            let Some(segment) = recent.map(|at| state.stored(at)) else { return Ok(None) };
            let start_offset = state.start_offset;
            drop(state);
            match segment.offset_before_time(timestamp) {
                Err(_) if self.has_let_go_of(&segment) => {}
                from => break (from?, start_offset),
            }
        };
        for batch in self.scan(from.max(start_offset), until) {
            let batch = batch?;
            let found = first_at(&batch, timestamp, start_offset);
            let found =
                found.map_err(|error| self.unreadable(batch.header().base_offset, error))?;
            if found.is_some() {
                return Ok(found);
            }
        }
        Ok(None)
    }

    /// The offset and timestamp of the first of the most recent records before `until`. This may
    /// block, and reads the whole log if its most recent record is deleted or lies beyond `until`.
    pub fn find_max_time(&self, until: i64) -> Result<Option<(i64, i64)>> {
        let state = self.state.read();
        let greatest = state.segments.iter().map(|it| it.extent.max_timestamp).max();
        let start_offset = state.start_offset;
        drop(state);
        if let Some(found) = self.find_time(greatest.unwrap_or(i64::MAX), until)? {
            return Ok(Some(found));
        }
        let mut best: Option<(i64, i64)> = None;
        for batch in self.scan(start_offset, until) {
            let batch = batch?;
            let (header, beats) =
                (batch.header(), |best: Option<(_, i64)>, time| best.is_none_or(|it| time > it.1));
            if header.is_control() || !beats(best, header.max_timestamp) {
                continue;
            }
            let unreadable = |error| self.unreadable(header.base_offset, error);
            for record in batch.decode(MAX_DECODED_BYTES).map_err(unreadable)?.iter() {
                let record = record.map_err(unreadable)?;
                if record.offset >= start_offset && beats(best, record.timestamp) {
                    best = Some((record.offset, record.timestamp));
                }
            }
        }
        Ok(best)
    }

    /// The error for a batch that passes its checksum but makes no sense to its reader.
    pub fn unreadable(&self, offset: i64, reason: impl std::fmt::Display) -> StorageError {
        let state = self.state.read();
        let segment = state.segments.get(state.segment_at(offset)).cloned();
        drop(state);
        let segment = segment.unwrap_or_else(|| self.segment(super::Extent::empty(0)));
        let (_, position) = segment.index().before_offset(offset);
        segment.file.damaged(position, format!("at offset {offset}, {reason}"))
    }
}

fn first_at(
    batch: &RecordBatch,
    timestamp: i64,
    start_offset: i64,
) -> std::result::Result<Option<(i64, i64)>, BatchError> {
    if batch.header().is_control() || batch.header().max_timestamp < timestamp {
        return Ok(None);
    }
    for record in batch.decode(MAX_DECODED_BYTES)?.iter() {
        let record = record?;
        if record.timestamp >= timestamp && record.offset >= start_offset {
            return Ok(Some((record.offset, record.timestamp)));
        }
    }
    Ok(None)
}

impl State {
    pub(super) fn segment_at(&self, offset: i64) -> usize {
        self.segments.partition_point(|it| it.extent.base_offset <= offset).saturating_sub(1)
    }

    fn read_buffered(&self, range: ReadRange) -> Option<LogSlice> {
        let end_offset = self.segments.last().map_or(i64::MIN, |last| last.extent.end_offset);
        if range.from >= range.until.min(end_offset) || range.max_bytes == 0 && !range.at_least_one
        {
            return Some(LogSlice::empty(range.from));
        }
        let first =
            self.buffered.partition_point(|&(base, _)| base <= range.from).checked_sub(1)?;
        let boundary =
            |at| self.buffered.get(at).copied().unwrap_or((end_offset, self.buffer.len()));
        let (_, start) = boundary(first);
        let fits = |at| boundary(at).1 - start <= range.max_bytes;

        let mut next = first + usize::from(range.at_least_one);
        while next < self.buffered.len() && boundary(next).0 < range.until && fits(next + 1) {
            next += 1;
        }
        let (next_offset, end) = boundary(next);
        let batches = Bytes::copy_from_slice(&self.buffer[start..end]);
        Some(LogSlice { batches, next_offset: next_offset.max(range.from), is_rewritten: false })
    }
}
