//! Writing a compacted segment, and putting it in the place of those that it was made from.
//!
//! Until the journal names the new file it is garbage, which recovery removes.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::atomic::Ordering;

use super::segment::Segment;
use super::{Extent, Log, LogId, stored_prefix};
use crate::batch::{BatchHeader, RecordBatch, RecordRef, Repacker};
use crate::disk::DiskFile;
use crate::error::{Doing, Result};

const WRITE_BYTES: usize = 256 << 10;

/// A sync of much more would hold up the journal's syncs on the same device.
const SYNC_BYTES: u64 = 4 << 20;

/// A segment that is being written. Dropping it removes its file.
pub struct Rewrite {
    repacker: Repacker,
    batches: Vec<RecordBatch>,
    buffer: Vec<u8>,
    synced_bytes: u64,
    file: Box<dyn DiskFile>,
    output: Rewritten,
}

/// A segment whose contents are durable, for [`Group::replace`](crate::store::Group::replace).
/// Dropping it before that removes its file.
pub struct Rewritten {
    pub(crate) log: LogId,
    segment: Segment,
    /// The journal may name it, so only the store can tell when it is garbage.
    pub(crate) is_handed_over: bool,
}

impl Log {
    /// Starts a segment to replace some that begin at `base_offset`. This may block.
    pub fn rewrite(&self, base_offset: i64, batch_bytes: usize) -> Result<Rewrite> {
        let revision = self.last_revision.fetch_add(1, Ordering::Relaxed) + 1;
        let segment = self.segment(Extent { revision, ..Extent::empty(base_offset) });
        let output = Rewritten { log: self.id, segment, is_handed_over: false };
        let path = &output.segment.file.path;
        let file = self.disk.open_writable(path).doing("create", &*self.disk, path)?;
        // An earlier process may have got this far under the same name.
        file.set_size(0).doing("create", &*self.disk, path)?;
        let repacker = Repacker::new(base_offset, batch_bytes);
        Ok(Rewrite { repacker, batches: vec![], buffer: vec![], synced_bytes: 0, file, output })
    }

    /// The end of the compacted segments, which are the first. They hold no transactions.
    pub fn rewritten_end(&self) -> i64 {
        let segments = &self.state.read().segments;
        let count = segments.partition_point(|it| it.extent.is_rewritten());
        segments[..count].last().map_or(0, |last| last.extent.end_offset)
    }

    /// Puts a segment in the place of those with the same offsets, and gives the paths of their
    /// files. `None` if there are no such segments, or the log's last is among them.
    pub(crate) fn replace(&self, rewritten: &Rewritten) -> Option<Vec<String>> {
        self.splice(rewritten.segment.clone())
    }

    /// As [`replace`](Self::replace), from the journal.
    pub(crate) fn replay_replacement(&self, extent: Extent) -> Option<()> {
        self.last_revision.fetch_max(extent.revision, Ordering::Relaxed);
        self.splice(self.segment(extent)).map(drop)
    }

    fn splice(&self, new: Segment) -> Option<Vec<String>> {
        let segments = &mut self.state.write().segments;
        let find = |base| segments.binary_search_by_key(&base, |it| it.extent.base_offset).ok();
        let (first, next) = (find(new.extent.base_offset)?, find(new.extent.end_offset)?);
        let old = (first < next).then(|| segments.splice(first..next, [new]))?;
        Some(old.flat_map(|it| [it.file.path.clone(), it.file.index_path()]).collect())
    }
}

impl Rewrite {
    /// Adds a record of the batch `from`. This may block.
    pub fn keep(&mut self, from: &BatchHeader, record: &RecordRef<'_>) -> Result<()> {
        if !(self.repacker.next_offset()..from.next_offset()).contains(&record.offset) {
            let reason = format!("the record with offset {} is out of order", record.offset);
            return Err(self.output.segment.file.damaged(self.size(), reason));
        }
        self.repacker.push(from, record, &mut self.batches);
        if self.batches.is_empty() { Ok(()) } else { self.write(WRITE_BYTES) }
    }

    /// About how large the segment is so far.
    pub fn size(&self) -> u64 {
        self.output.segment.extent.size + self.repacker.pending_bytes() as u64
    }

    /// Ends the segment at `end_offset` and syncs it. `written_ms` is when its records first came.
    pub fn finish(mut self, end_offset: i64, written_ms: RangeInclusive<i64>) -> Result<Rewritten> {
        self.repacker.finish(end_offset, &mut self.batches);
        self.write(0)?;
        self.sync()?;
        let extent = &mut self.output.segment.extent;
        (extent.first_write_ms, extent.last_write_ms) = written_ms.into_inner();
        Ok(self.output)
    }

    /// Takes the finished batches into the buffer, and writes that if it holds `at_least` bytes.
    fn write(&mut self, at_least: usize) -> Result<()> {
        let segment = &mut self.output.segment;
        for batch in self.batches.drain(..) {
            let prefix = stored_prefix(&batch, batch.header().base_offset);
            self.buffer.extend_from_slice(&prefix);
            self.buffer.extend_from_slice(&batch.bytes()[prefix.len()..]);
            segment.index().note(batch.header());
            segment.extent.extend(batch.header());
        }
        if self.buffer.len() < at_least {
            return Ok(());
        }
        let Segment { extent, file } = segment;
        let position = extent.size - self.buffer.len() as u64;
        self.file.write_at(&self.buffer, position).doing("write", &*file.disk, &file.path)?;
        self.buffer.clear();
        if extent.size >= self.synced_bytes + SYNC_BYTES { self.sync() } else { Ok(()) }
    }

    fn sync(&mut self) -> Result<()> {
        let Segment { extent, file } = &self.output.segment;
        self.synced_bytes = extent.size;
        self.file.sync().doing("sync", &*file.disk, &file.path)
    }
}

impl Rewritten {
    /// What it holds.
    pub fn extent(&self) -> &Extent {
        &self.segment.extent
    }

    pub(crate) fn path(&self) -> &str {
        &self.segment.file.path
    }
}

impl Drop for Rewritten {
    fn drop(&mut self) {
        if !self.is_handed_over {
            // If this fails, the next recovery removes it.
            let _ = self.segment.file.disk.remove(self.path());
        }
    }
}

impl fmt::Debug for Rewritten {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Rewritten").field(&self.path()).finish()
    }
}
