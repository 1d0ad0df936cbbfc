//! Reading a whole segment, and going on behind whatever is damaged.

use std::io;
use std::ops::Range;

use bytes::Bytes;

use super::segment::{LEADER_EPOCH, Place, Segment};
use super::{Extent, Log, LogSlice, ReadRange};
use crate::batch::{BatchHeader, RecordBatch};
use crate::disk::DiskFile;
use crate::error::{Damage, Doing, Result, StorageError};

/// A disk that cannot read something loses about this much.
const SECTOR_BYTES: usize = 4 << 10;

/// A segment, as far as it is in its file.
pub struct WholeSegment {
    segment: Segment,
    file: Option<Box<dyn DiskFile>>,
}

/// A part of a segment.
pub enum Piece {
    /// A sound batch.
    Batch(RecordBatch),
    /// These offsets cannot be read.
    Lost(Range<i64>, Damage),
}

impl Log {
    /// Each segment, in order. Only a log without a buffer has all its batches in them.
    pub fn whole_segments(&self) -> Vec<WholeSegment> {
        let state = self.state.read();
        let whole = |at| WholeSegment { segment: state.stored(at), file: None };
        (0..state.segments.len()).map(whole).filter(|it| it.extent().size > 0).collect()
    }
}

impl WholeSegment {
    /// What it should hold.
    pub fn extent(&self) -> &Extent {
        &self.segment.extent
    }

    pub(crate) fn path(&self) -> &str {
        &self.segment.file.path
    }

    /// Reads and verifies some of its batches.
    pub(crate) fn read_range(&self, range: ReadRange) -> Result<LogSlice> {
        self.segment.read(range)
    }

    /// Reads a part of its file as it is.
    pub(crate) fn read_bytes(&self, position: u64, size: u64) -> Result<Bytes> {
        self.segment.file.read(&*self.segment.open()?, position, size)
    }

    /// Opens the file now, so that it can still be read once it has been removed.
    pub(crate) fn open(&mut self) -> Result<()> {
        let file = &self.segment.file;
        if self.file.is_none() {
            self.file = match file.disk.open(&file.path) {
                Err(error) if error.kind() == io::ErrorKind::NotFound => None,
                opened => Some(opened.doing("open", &*file.disk, &file.path)?),
            };
        }
        Ok(())
    }

    /// Reads all of it into memory. Its pieces cover every offset, in order.
    pub fn sift(&mut self) -> Result<impl Iterator<Item = Piece> + use<>> {
        let (segment, bytes) = (self.segment.clone(), self.read()?);
        let mut next = Place { position: 0, offset: segment.extent.base_offset };
        Ok(std::iter::from_fn(move || {
            let Extent { size, end_offset, .. } = segment.extent;
            if next.position >= size {
                return None;
            }
            match batch_at(&segment, &bytes, next) {
                Ok(batch) => {
                    next.step_over(batch.header());
                    Some(Piece::Batch(batch))
                }
                Err(error) => {
                    let end = Place { position: size, offset: end_offset };
                    let behind = next_sound(&segment, &bytes, next).unwrap_or(end);
                    let lost = std::mem::replace(&mut next, behind).offset..behind.offset;
                    Some(Piece::Lost(lost, error.into_damage().expect("no I/O was done")))
                }
            }
        }))
    }

    /// What the file lacks, or the disk cannot read, comes as zeros.
    pub(crate) fn read(&mut self) -> Result<Bytes> {
        self.open()?;
        let mut bytes = vec![0; self.extent().size as usize];
        let Some(file) = &self.file else { return Ok(bytes.into()) };
        if file.read_at(&mut bytes, 0).is_err() {
            let size = file.size().doing("read", &*self.segment.file.disk, self.path())?;
            let present = bytes.len().min(size as usize);
            bytes[present..].fill(0);
            for (at, sector) in bytes[..present].chunks_mut(SECTOR_BYTES).enumerate() {
                if file.read_at(sector, (at * SECTOR_BYTES) as u64).is_err() {
                    sector.fill(0);
                }
            }
        }
        Ok(bytes.into())
    }
}

fn batch_at(segment: &Segment, bytes: &Bytes, place: Place) -> Result<RecordBatch> {
    let rest = bytes.slice(place.position as usize..);
    if rest.iter().take(SECTOR_BYTES).all(|byte| *byte == 0) {
        return Err(segment.damaged(place, "the data is missing, or cannot be read"));
    }
    let size = segment.check_header(&rest, place)?.total_size;
    RecordBatch::parse(rest.slice(..size))
        .and_then(|batch| batch.verify_checksum().map(|()| batch))
        .map_err(|error| -> StorageError { segment.damaged(place, error) })
}

/// The first batch behind a damaged one. No checksum covers its offset, and it might be the value
/// of a record, so it counts only if what follows it agrees.
fn next_sound(segment: &Segment, bytes: &Bytes, damaged: Place) -> Option<Place> {
    let Extent { size, end_offset, .. } = segment.extent;
    let header_at = |position: u64| BatchHeader::parse(bytes.get(position as usize..)?).ok();
    let confirmed = |position: u64| {
        let header = header_at(position).filter(|it| it.leader_epoch == LEADER_EPOCH)?;
        let place = Place { position, offset: header.base_offset };
        if !(damaged.offset + 1..end_offset).contains(&place.offset) {
            return None;
        }
        let mut after = place;
        after.step_over(&header);
        let follows = match after.position == size {
            true => end_offset,
            false => header_at(after.position)?.base_offset,
        };
        let agrees = follows == after.offset && follows <= end_offset;
        (agrees && batch_at(segment, bytes, place).is_ok()).then_some(place)
    };
    let by_length = header_at(damaged.position).and_then(|header| {
        let count = i64::from(header.last_offset_delta) + 1;
        let place = Place {
            position: damaged.position + header.total_size as u64,
            offset: damaged.offset + count,
        };
        match place.position == size {
            true => (place.offset == end_offset).then_some(place),
            false => confirmed(place.position).filter(|found| found.offset == place.offset),
        }
    });
    by_length.or_else(|| (damaged.position + 1..size).find_map(confirmed))
}
