//! Changes that become durable together.

use crate::batch::RecordBatch;
use crate::log::{LogId, LogSpec, Rewritten};
use crate::replica::Link;

/// What a change costs in memory beside its bytes, roughly.
const CHANGE_OVERHEAD_BYTES: usize = 128;

/// Changes that a [`Store`](super::Store) makes durable in order, all or none.
#[derive(Debug, Default)]
pub struct Group {
    pub(super) changes: Vec<Change>,
    /// These come after all the changes.
    pub(super) replacements: Vec<Rewritten>,
    /// And these come last.
    pub(super) trims: Vec<(LogId, i64)>,
    pub(super) link: Option<Link>,
    bytes: usize,
}

#[derive(Clone, Debug)]
pub(super) enum Change {
    CreateLog(LogSpec),
    DropLog(LogId),
    SizeSegments(LogId, u64),
    Roll(LogId),
    Note(Vec<u8>),
    Append { log: LogId, batch: RecordBatch, replay_whole: bool },
}

impl Group {
    /// Creates an empty log.
    pub fn create_log(&mut self, spec: LogSpec) {
        self.push(spec.name.len(), Change::CreateLog(spec));
    }

    /// Deletes a log.
    pub fn drop_log(&mut self, log: LogId) {
        self.push(0, Change::DropLog(log));
    }

    /// Sets the size at which a log starts its next segment.
    pub fn size_segments(&mut self, log: LogId, bytes: u64) {
        self.push(0, Change::SizeSegments(log, bytes));
    }

    /// Starts a log's next segment, unless its last is empty.
    pub fn roll(&mut self, log: LogId) {
        self.push(0, Change::Roll(log));
    }

    /// Puts a compacted segment in the place of those that it was made from. The log's start must
    /// not have moved since they were read.
    pub fn replace(&mut self, mut segment: Rewritten) {
        segment.is_handed_over = true;
        self.bytes += CHANGE_OVERHEAD_BYTES;
        self.replacements.push(segment);
    }

    /// Moves a log's start forward, at most to its end, and frees the segments wholly before it.
    pub fn trim(&mut self, log: LogId, start_offset: i64) {
        self.bytes += CHANGE_OVERHEAD_BYTES;
        self.trims.push((log, start_offset));
    }

    /// Records a change to the owner's catalog.
    pub fn note(&mut self, note: Vec<u8>) {
        self.push(note.len(), Change::Note(note));
    }

    /// Appends a batch at the log's end offset. Recovery may replay only its header.
    pub fn append(&mut self, log: LogId, batch: RecordBatch) {
        self.push(batch.size(), Change::Append { log, batch, replay_whole: false });
    }

    /// Appends a batch whose records recovery must replay, whatever its size.
    pub fn append_whole(&mut self, log: LogId, batch: RecordBatch) {
        self.push(batch.size(), Change::Append { log, batch, replay_whole: true });
    }

    /// Adds a later group's changes, but not the segments that its compaction wrote.
    pub fn extend(&mut self, later: &Self) {
        self.changes.extend_from_slice(&later.changes);
        self.trims.extend_from_slice(&later.trims);
        self.bytes += later.bytes;
    }

    /// Moves the directory to this place in its replica.
    pub fn link(&mut self, link: Link) {
        self.link = Some(link);
    }

    /// Whether there is nothing to write.
    pub fn is_empty(&self) -> bool {
        let is_unchanged = self.changes.is_empty() && self.link.is_none();
        is_unchanged && self.replacements.is_empty() && self.trims.is_empty()
    }

    /// Roughly the memory that it holds.
    pub fn bytes(&self) -> usize {
        self.bytes
    }

    fn push(&mut self, bytes: usize, change: Change) {
        self.bytes += bytes + CHANGE_OVERHEAD_BYTES;
        self.changes.push(change);
    }
}
