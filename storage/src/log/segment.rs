//! One segment file, and reading checked batches from it.

use std::io;
use std::sync::Arc;

use bytes::Bytes;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::extent::Extent;
use super::index::{INTERVAL_BYTES, Index};
use super::{LogSlice, ReadRange};
use crate::batch::{BatchHeader, HEADER_SIZE, RecordBatch};
use crate::disk::{Disk, DiskFile};
use crate::error::{Doing, Result, StorageError};

/// There is one broker, so the leader never changes.
pub(super) const LEADER_EPOCH: i32 = 0;

/// How much a rebuild of the index reads at a time.
const SCAN_BYTES: u64 = 1 << 20;

#[derive(Clone)]
pub(super) struct Segment {
    pub extent: Extent,
    pub file: Arc<SegmentFile>,
}

pub(super) struct SegmentFile {
    pub path: String,
    pub disk: Arc<dyn Disk>,
    /// Loaded on first use.
    index: Mutex<Option<Index>>,
}

/// A batch's place in the file.
#[derive(Clone, Copy)]
pub(super) struct Place {
    pub position: u64,
    pub offset: i64,
}

impl SegmentFile {
    pub fn index_path(&self) -> String {
        format!("{}index", self.path.trim_end_matches("log"))
    }

    /// Writes the index if it has grown, and frees it unless the segment is still being written.
    pub fn save_index(&self, keep_loaded: bool, sync: bool) -> Result<()> {
        let unsaved = self.index.lock().as_mut().and_then(Index::take_unsaved);
        if let Some(index) = unsaved {
            index.save(&*self.disk, &self.index_path(), sync)?;
        }
        if !keep_loaded {
            *self.index.lock() = None;
        }
        Ok(())
    }

    pub fn damaged(&self, position: u64, reason: impl ToString) -> StorageError {
        StorageError::damaged(&*self.disk, &self.path, position, reason)
    }

    pub fn read(&self, file: &dyn DiskFile, position: u64, size: u64) -> Result<Bytes> {
        let mut bytes = vec![0; size as usize];
        match file.read_at(&mut bytes, position) {
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Err(self.damaged(position, "the file ends too soon"))
            }
            read => read.doing("read", &*self.disk, &self.path).map(|()| bytes.into()),
        }
    }
}

impl Segment {
    pub fn new(disk: Arc<dyn Disk>, path: String, extent: Extent) -> Self {
        let index = Mutex::new((extent.size == 0).then(|| Index::new(extent.base_offset)));
        Self { extent, file: Arc::new(SegmentFile { path, disk, index }) }
    }

    /// The index as it stands, which may cover less than the file.
    pub fn index(&self) -> MappedMutexGuard<'_, Index> {
        MutexGuard::map(self.file.index.lock(), |slot| {
            slot.get_or_insert_with(|| {
                Index::load(&*self.file.disk, &self.file.index_path(), &self.extent)
            })
        })
    }

    /// Reads from the batch that holds `range.from`, which must be in the file.
    pub fn read(&self, range: ReadRange) -> Result<LogSlice> {
        let file = self.open()?;
        let index = self.index_covering(&*file, range.from)?;
        let (offset, position) = index.before_offset(range.from);
        drop(index);
        let (start, first_size) = self.seek(&*file, Place { position, offset }, range.from)?;
        if first_size > range.max_bytes as u64 && !range.at_least_one {
            return Ok(LogSlice::empty(range.from));
        }
        let limit = start.position.saturating_add(range.max_bytes as u64).min(self.extent.size);
        let end = self.index().useful_end(limit, range.until).max(start.position + first_size);
        let bytes = self.file.read(&*file, start.position, end - start.position)?;

        let mut next = start;
        let checked = self.check_batches(&bytes, &mut next, range.until, |_| ());
        if next.position == start.position {
            // Otherwise the sound batches are served, and the next read meets the damage.
            checked?;
        }
        let batches = bytes.slice(..(next.position - start.position) as usize);
        Ok(LogSlice { batches, next_offset: next.offset, is_rewritten: self.extent.is_rewritten() })
    }

    /// An offset before which no record in the file is as recent as `timestamp`.
    pub fn offset_before_time(&self, timestamp: i64) -> Result<i64> {
        if self.extent.size == 0 {
            return Ok(self.extent.base_offset);
        }
        Ok(self.index_covering(&*self.open()?, self.extent.base_offset)?.before_time(timestamp))
    }

    pub fn open(&self) -> Result<Box<dyn DiskFile>> {
        self.file.disk.open(&self.file.path).doing("open", &*self.file.disk, &self.file.path)
    }

    /// The index, extended over the file if need be. Damage past `offset` is left for its reader.
    fn index_covering(
        &self,
        file: &dyn DiskFile,
        offset: i64,
    ) -> Result<MappedMutexGuard<'_, Index>> {
        let index = self.index();
        if index.covered().size >= self.extent.size {
            return Ok(index);
        }
        // Scan into a copy, so that the appender does not wait for it.
        let mut extended = index.clone();
        drop(index);
        let scanned = self.scan(file, &mut extended);
        let mut index = self.index();
        if extended.covered().size > index.covered().size {
            *index = extended;
        }
        if index.covered().end_offset <= offset {
            scanned?;
        }
        Ok(index)
    }

    fn scan(&self, file: &dyn DiskFile, index: &mut Index) -> Result<()> {
        let mut next = Place { position: index.covered().size, offset: index.covered().end_offset };
        while next.position < self.extent.size {
            let (_, first_size) = self.seek(file, next, next.offset)?;
            let size = SCAN_BYTES.min(self.extent.size - next.position).max(first_size);
            let bytes = self.file.read(file, next.position, size)?;
            self.check_batches(&bytes, &mut next, i64::MAX, |header| index.note(header))?;
        }
        Ok(())
    }

    /// Walks from an index entry to the batch that holds `offset`, and gives its place and size.
    fn seek(&self, file: &dyn DiskFile, start: Place, offset: i64) -> Result<(Place, u64)> {
        let window = HEADER_SIZE as u64 + if start.offset == offset { 0 } else { INTERVAL_BYTES };
        let window = window.min(self.extent.size.saturating_sub(start.position));
        let bytes = self.file.read(file, start.position, window)?;
        let mut next = start;
        loop {
            let rest = bytes.get((next.position - start.position) as usize..).unwrap_or_default();
            let header = self.check_header(rest, next)?;
            if header.next_offset() > offset {
                return Ok((next, header.total_size as u64));
            }
            next.step_over(&header);
        }
    }

    /// Moves `next` over the whole, sound batches in `bytes` that begin before `until`.
    fn check_batches(
        &self,
        bytes: &Bytes,
        next: &mut Place,
        until: i64,
        mut visit: impl FnMut(&BatchHeader),
    ) -> Result<()> {
        let mut rest = bytes.clone();
        while rest.len() >= HEADER_SIZE && next.offset < until {
            let header = self.check_header(&rest, *next)?;
            if header.total_size > rest.len() {
                break;
            }
            RecordBatch::parse(rest.split_to(header.total_size))
                .and_then(|batch| batch.verify_checksum())
                .map_err(|error| self.damaged(*next, error))?;
            visit(&header);
            next.step_over(&header);
        }
        Ok(())
    }

    /// Checks the fields that a batch's own checksum leaves out.
    pub fn check_header(&self, bytes: &[u8], place: Place) -> Result<BatchHeader> {
        let header = BatchHeader::parse(bytes).map_err(|error| self.damaged(place, error))?;
        if header.base_offset != place.offset || header.leader_epoch != LEADER_EPOCH {
            return Err(self.damaged(place, "the batch's header is not the one written"));
        }
        if place.position + header.total_size as u64 > self.extent.size {
            return Err(self.damaged(place, "the batch runs past the end of the segment"));
        }
        Ok(header)
    }

    pub fn damaged(&self, place: Place, reason: impl std::fmt::Display) -> StorageError {
        self.file.damaged(place.position, format!("at offset {}, {reason}", place.offset))
    }
}

impl Place {
    pub fn step_over(&mut self, header: &BatchHeader) {
        self.position += header.total_size as u64;
        self.offset = header.next_offset();
    }
}
