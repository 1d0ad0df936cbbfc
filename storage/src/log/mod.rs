//! A partition's log: segment files of batches, and a buffer of those not yet written there.
//!
//! Only the [`Store`](crate::store::Store) appends. A log may run ahead of what is durable, so
//! every read names the offset to stop at.

mod append;
mod extent;
mod gaps;
mod index;
mod open_files;
mod read;
mod rewrite;
mod scratch;
mod segment;
mod sift;
mod slice;

use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};

pub use self::append::stored_prefix;
pub(crate) use self::index::check_index;
pub(crate) use self::open_files::OpenFiles;
pub use self::rewrite::{Rewrite, Rewritten};
pub use self::scratch::{Chunk, Scratch};
use self::segment::Segment;
pub use self::sift::{Piece, WholeSegment};
use crate::disk::{Disk, SEGMENTS_DIR};
pub use extent::Extent;
use extent::UNDATED;
pub use slice::{LogSlice, ReadRange};

/// How much of a log's name goes into its file names, which may be 255 bytes long.
const MAX_NAME_IN_PATH: usize = 100;

/// Names a log for good: an id is never used twice in one data directory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LogId(pub u64);

/// What a log is created with.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct LogSpec {
    /// Its id.
    pub id: LogId,
    /// Goes into its file names for people to read, so it must be fit for one.
    pub name: String,
    /// A batch that would take a segment past this size starts the next.
    pub segment_bytes: u64,
}

impl LogSpec {
    /// Whether a name from elsewhere stays inside the directory.
    pub(crate) fn has_plain_name(&self) -> bool {
        !self.name.contains(['/', '\\', '\0'])
    }
}

/// One partition's batches.
pub struct Log {
    id: LogId,
    name: String,
    disk: Arc<dyn Disk>,
    /// The appender does its I/O under the read lock, so readers never wait for a disk here.
    state: RwLock<State>,
    last_revision: AtomicU64,
}

#[derive(Default)]
struct State {
    segment_bytes: u64,
    /// In the first segment, or at its end.
    start_offset: i64,
    segments: Vec<Segment>,
    /// The end of the last segment, not yet in its file.
    buffer: Vec<u8>,
    /// The base offset of each batch in `buffer`, and where in it the batch starts.
    buffered: Vec<(i64, usize)>,
}

impl Log {
    pub(crate) fn new(
        disk: Arc<dyn Disk>,
        spec: LogSpec,
        start_offset: i64,
        extents: &[Extent],
    ) -> Self {
        let LogSpec { id, name, segment_bytes } = spec;
        let state = RwLock::new(State { segment_bytes, start_offset, ..State::default() });
        let last_revision = extents.iter().map(|it| it.revision).max().unwrap_or(0).into();
        let log = Self { id, name, disk, state, last_revision };
        log.state.write().segments = extents.iter().map(|extent| log.segment(*extent)).collect();
        log
    }

    pub(crate) fn spec(&self) -> LogSpec {
        LogSpec {
            id: self.id,
            name: self.name.clone(),
            segment_bytes: self.state.read().segment_bytes,
        }
    }

    /// The first offset that may be read. The batch that holds it may begin earlier.
    pub fn start_offset(&self) -> i64 {
        self.state.read().start_offset
    }

    /// The offset after the last batch appended.
    pub fn end_offset(&self) -> i64 {
        self.state.read().segments.last().map_or(0, |segment| segment.extent.end_offset)
    }

    pub(crate) fn has_segment(&self) -> bool {
        !self.state.read().segments.is_empty()
    }

    /// Takes `now_ms` as the time of the writes that have none yet. The next checkpoint saves it.
    pub fn date(&self, now_ms: i64) {
        let is_undated = |it: &Segment| it.extent.size > 0 && it.extent.last_write_ms == UNDATED;
        if !self.state.read().segments.iter().any(is_undated) {
            return;
        }
        for segment in self.state.write().segments.iter_mut().filter(|it| is_undated(it)) {
            segment.extent.first_write_ms = segment.extent.first_write_ms.min(now_ms);
            segment.extent.last_write_ms = now_ms;
        }
    }

    /// Each segment, in order. Only the last can be empty.
    pub fn extents(&self) -> Vec<Extent> {
        self.state.read().segments.iter().map(|segment| segment.extent).collect()
    }

    /// Each segment's path, its index's path, and how many bytes its file should hold.
    pub(crate) fn files(&self) -> Vec<(String, String, u64)> {
        let state = self.state.read();
        let stored = (0..state.segments.len()).map(|at| state.stored(at));
        stored.map(|it| (it.file.path.clone(), it.file.index_path(), it.extent.size)).collect()
    }

    fn segment(&self, extent: Extent) -> Segment {
        // The id comes first and is unique, so names cannot collide, whatever their case.
        let name: String = self.name.chars().take(MAX_NAME_IN_PATH).collect();
        let (id, base_offset) = (self.id.0, extent.base_offset);
        let path = match extent.revision {
            0 => format!("{SEGMENTS_DIR}/{id:06}.{name}.{base_offset:020}.log"),
            revision => format!("{SEGMENTS_DIR}/{id:06}.{name}.{base_offset:020}-{revision}.log"),
        };
        Segment::new(self.disk.clone(), path, extent)
    }
}

impl State {
    /// The part of a segment that is in its file.
    fn stored(&self, at: usize) -> Segment {
        let mut segment = self.segments[at].clone();
        if let Some(&(first_buffered, _)) = self.buffered.first()
            && at + 1 == self.segments.len()
        {
            segment.extent.end_offset = first_buffered;
            segment.extent.size -= self.buffer.len() as u64;
        }
        segment
    }
}
