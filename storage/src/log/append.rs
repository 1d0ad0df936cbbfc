//! Adding batches to a log, and dropping them from its front. One thread at a time does this.

use super::segment::{LEADER_EPOCH, Segment};
use super::{Extent, Log, OpenFiles};
use crate::batch::{BatchHeader, RecordBatch};
use crate::error::Result;

/// A buffer of this size is written to its segment.
const SPILL_BYTES: usize = 256 << 10;

/// From this size a batch is cheaper to write from where it lies than to copy into the buffer.
const WRITE_THROUGH_BYTES: usize = 32 << 10;

/// The stored form of a batch's first bytes: offset, length and leader epoch. The batch's
/// checksum leaves them out, so the rest is stored as it came.
pub fn stored_prefix(batch: &RecordBatch, base_offset: i64) -> [u8; 16] {
    let mut prefix = [0; 16];
    prefix[..8].copy_from_slice(&base_offset.to_be_bytes());
    prefix[8..12].copy_from_slice(&batch.bytes()[8..12]);
    prefix[12..].copy_from_slice(&LEADER_EPOCH.to_be_bytes());
    prefix
}

impl Log {
    /// Whether a batch of this size belongs in a new segment.
    pub(crate) fn should_roll(&self, batch_bytes: usize, max_segment_bytes: u64) -> bool {
        let state = self.state.read();
        let size = state.segments.last().map(|last| last.extent.size);
        let limit = state.segment_bytes.min(max_segment_bytes);
        size.is_none_or(|size| size > 0 && size + batch_bytes as u64 > limit)
    }

    pub(crate) fn size_segments(&self, bytes: u64) {
        self.state.write().segment_bytes = bytes;
    }

    /// Moves the start forward, and gives the paths of the files that are no longer needed.
    pub(crate) fn trim(&self, offset: i64, files: &mut OpenFiles) -> Result<Vec<String>> {
        let offset = offset.min(self.end_offset());
        if offset <= self.start_offset() {
            return Ok(Vec::new());
        }
        if offset == self.end_offset() {
            // An empty segment keeps the log's place.
            self.roll(files)?;
        }
        let mut state = self.state.write();
        state.start_offset = offset;
        let first_kept = state.segment_at(offset);
        let freed = state.segments.drain(..first_kept);
        Ok(freed.flat_map(|it| [it.file.path.clone(), it.file.index_path()]).collect())
    }

    /// Starts a segment, unless the last is empty: two with one base offset would share a file.
    pub(crate) fn roll(&self, files: &mut OpenFiles) -> Result<()> {
        if self.state.read().segments.last().is_some_and(|last| last.extent.size == 0) {
            return Ok(());
        }
        self.spill(files)?;
        let segment = self.segment(Extent::empty(self.end_offset()));
        self.state.write().segments.push(segment);
        Ok(())
    }

    /// Appends a batch at the end offset. Nothing is synced.
    pub(crate) fn append(&self, batch: &RecordBatch, files: &mut OpenFiles) -> Result<()> {
        let header = BatchHeader { base_offset: self.end_offset(), ..*batch.header() };
        let prefix = stored_prefix(batch, header.base_offset);
        let rest = &batch.bytes()[prefix.len()..];
        if batch.size() >= WRITE_THROUGH_BYTES {
            self.spill(files)?;
            let last = self.last_segment();
            files.write(self.id, &last, &prefix, last.extent.size)?;
            files.write(self.id, &last, rest, last.extent.size + prefix.len() as u64)?;
            return self.append_stored(&header, files);
        }
        if self.state.read().buffer.len() >= SPILL_BYTES {
            self.spill(files)?;
        }
        let state = &mut *self.state.write();
        state.buffered.push((header.base_offset, state.buffer.len()));
        state.buffer.extend_from_slice(&prefix);
        state.buffer.extend_from_slice(rest);
        state.segments.last_mut().expect("a log rolls before it appends").extent.extend(&header);
        Ok(())
    }

    /// Appends a batch whose bytes are in the segment file already.
    pub(crate) fn append_stored(&self, header: &BatchHeader, files: &mut OpenFiles) -> Result<()> {
        self.spill(files)?;
        self.last_segment().index().note(header);
        let mut state = self.state.write();
        state.segments.last_mut().expect("a log rolls before it appends").extent.extend(header);
        Ok(())
    }

    /// Writes the buffer to its segment and frees it.
    pub(crate) fn spill(&self, files: &mut OpenFiles) -> Result<()> {
        let state = self.state.read();
        if state.buffer.is_empty() {
            return Ok(());
        }
        let last = state.stored(state.segments.len() - 1);
        files.write(self.id, &last, &state.buffer, last.extent.size)?;
        let mut index = last.index();
        for &(_, start) in &state.buffered {
            index.note(&BatchHeader::parse(&state.buffer[start..]).expect("it was parsed before"));
        }
        drop((index, state));
        let mut state = self.state.write();
        (state.buffer, state.buffered) = Default::default();
        Ok(())
    }

    /// Saves the indexes. All that they cover must be durable, so that they can never be stale.
    pub(crate) fn save_indexes(&self, sync: bool) -> Result<()> {
        let state = self.state.read();
        let mut newest_first = state.segments.iter().rev().enumerate();
        newest_first.try_for_each(|(age, segment)| segment.file.save_index(age == 0, sync))
    }

    fn last_segment(&self) -> Segment {
        self.state.read().segments.last().expect("a log rolls before it appends").clone()
    }
}
