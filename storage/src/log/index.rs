//! A segment's sparse index, by offset and by time. It is a cache: a scan rebuilds it.

use serde::{Deserialize, Serialize};

use super::Extent;
use crate::batch::BatchHeader;
use crate::disk::Disk;
use crate::encoding::{self, FileKind};
use crate::error::{Doing, Result};

const INDEX_FILE: FileKind = FileKind(*b"SEMELIDX");

/// Every batch starts less than this far after an entry.
pub(super) const INTERVAL_BYTES: u64 = 32 << 10;

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Index {
    /// The front of the segment that the entries describe.
    covered: Extent,
    /// Never empty: the first is the start of the segment.
    entries: Vec<Entry>,
    #[serde(skip)]
    unsaved: bool,
}

#[derive(Clone, Copy, Serialize, Deserialize)]
struct Entry {
    offset: i64,
    position: u64,
    max_timestamp_before: i64,
}

impl Entry {
    fn after(extent: &Extent) -> Self {
        let Extent { end_offset, size, max_timestamp, .. } = *extent;
        Self { offset: end_offset, position: size, max_timestamp_before: max_timestamp }
    }
}

pub(crate) fn check_index(disk: &dyn Disk, path: &str) -> Result<()> {
    INDEX_FILE.read(disk, path).map(drop)
}

impl Index {
    pub fn new(base_offset: i64) -> Self {
        let covered = Extent::empty(base_offset);
        Self { covered, entries: vec![Entry::after(&covered)], unsaved: false }
    }

    /// The saved index, or an empty one if that is missing, damaged or does not fit the segment.
    pub fn load(disk: &dyn Disk, path: &str, segment: &Extent) -> Self {
        let body = INDEX_FILE.read(disk, path).ok().flatten();
        body.and_then(|body| encoding::decode::<Self>(&body).ok())
            .filter(|index| {
                index.entries.first().is_some_and(|first| first.offset == segment.base_offset)
                    && index.covered.size <= segment.size
            })
            .unwrap_or_else(|| Self::new(segment.base_offset))
    }

    pub fn save(&self, disk: &dyn Disk, path: &str, sync: bool) -> Result<()> {
        let file = INDEX_FILE.write(disk, path, &encoding::encode(self))?;
        if sync { file.sync().doing("sync", disk, path) } else { Ok(()) }
    }

    /// A copy to save, if the index has grown since the last.
    pub fn take_unsaved(&mut self) -> Option<Self> {
        std::mem::take(&mut self.unsaved).then(|| self.clone())
    }

    pub fn covered(&self) -> &Extent {
        &self.covered
    }

    /// Takes in a batch if it is the next one. After a gap, a reader's scan catches up.
    pub fn note(&mut self, header: &BatchHeader) {
        if header.base_offset != self.covered.end_offset {
            return;
        }
        if self.covered.size >= self.last_where(|_| true).position + INTERVAL_BYTES {
            self.entries.push(Entry::after(&self.covered));
        }
        self.covered.extend(header);
        self.unsaved = true;
    }

    /// The offset and position of the last entry at or before `offset`.
    pub fn before_offset(&self, offset: i64) -> (i64, u64) {
        let entry = self.last_where(|entry| entry.offset <= offset);
        (entry.offset, entry.position)
    }

    /// The offset of the last entry before which every record is older than `timestamp`.
    pub fn before_time(&self, timestamp: i64) -> i64 {
        self.last_where(|entry| entry.max_timestamp_before < timestamp).offset
    }

    /// Lowers `limit` to spare a read the bytes from `until` on, and most of a batch that it cuts.
    pub fn useful_end(&self, limit: u64, until: i64) -> u64 {
        let beyond = self.entries.get(self.entries.partition_point(|entry| entry.offset < until));
        match beyond {
            Some(entry) if entry.position <= limit => entry.position,
            _ if limit >= self.covered.size => limit,
            _ => limit.min(self.last_where(|it| it.position <= limit).position + INTERVAL_BYTES),
        }
    }

    fn last_where(&self, holds: impl Fn(&Entry) -> bool) -> &Entry {
        &self.entries[self.entries.partition_point(holds).saturating_sub(1)]
    }
}
