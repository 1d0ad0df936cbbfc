//! A group as a replica holds it: with all its batches whole, and without what compaction wrote.

use std::collections::BTreeMap;

use bytes::{Buf, Bytes};
use serde::{Deserialize, Serialize};

use super::group::Change;
use super::{Group, Store};
use crate::batch::{BatchHeader, RecordBatch};
use crate::encoding;
use crate::log::{LogId, LogSpec};

#[derive(Serialize, Deserialize)]
enum Step {
    CreateLog(LogSpec),
    DropLog(LogId),
    SizeSegments(LogId, u64),
    Roll(LogId),
    Note(Vec<u8>),
    /// Followed by the batch.
    Append {
        log: LogId,
        replay_whole: bool,
    },
    Trim(LogId, i64),
    /// So that even an empty group has a size, and a cut one is noticed.
    End,
}

/// A change of a group that the store's owner must hear of.
pub enum Told<'a> {
    /// A change to its catalog. It may replace the note, or empty it to leave it out.
    Note(&'a mut Vec<u8>),
    /// A batch is appended.
    Batch(LogId, &'a RecordBatch),
}

impl Group {
    /// Appends the group to `out`, and says how long it was.
    pub(crate) fn pack(&self, out: &mut Vec<u8>) -> usize {
        let start = out.len();
        out.reserve(self.bytes());
        for change in &self.changes {
            let step = match change {
                Change::CreateLog(spec) => Step::CreateLog(spec.clone()),
                Change::DropLog(id) => Step::DropLog(*id),
                Change::SizeSegments(id, bytes) => Step::SizeSegments(*id, *bytes),
                Change::Roll(id) => Step::Roll(*id),
                Change::Note(note) => Step::Note(note.clone()),
                &Change::Append { log, replay_whole, .. } => Step::Append { log, replay_whole },
            };
            encoding::encode_into(&step, out);
            if let Change::Append { batch, .. } = change {
                out.extend_from_slice(batch.bytes());
            }
        }
        self.trims.iter().for_each(|&(id, at)| encoding::encode_into(&Step::Trim(id, at), out));
        encoding::encode_into(&Step::End, out);
        out.len() - start
    }

    pub(crate) fn unpack(mut bytes: Bytes) -> Result<Self, Box<dyn std::error::Error>> {
        let mut group = Self::default();
        loop {
            let (step, size) = encoding::decode_prefix(&bytes)?;
            bytes.advance(size);
            match step {
                Step::End if bytes.is_empty() => return Ok(group),
                Step::End => return Err("bytes follow its end".into()),
                Step::CreateLog(spec) if spec.has_plain_name() => group.create_log(spec),
                Step::CreateLog(_) => return Err("a log's name is not fit for a file".into()),
                Step::DropLog(id) => group.drop_log(id),
                Step::SizeSegments(id, bytes) => group.size_segments(id, bytes),
                Step::Roll(id) => group.roll(id),
                Step::Note(note) => group.note(note),
                Step::Trim(id, offset) => group.trim(id, offset),
                Step::Append { log, replay_whole } => {
                    let size = BatchHeader::parse(&bytes)?.total_size.min(bytes.len());
                    let batch = RecordBatch::parse(bytes.split_to(size))?;
                    batch.verify_checksum()?;
                    match replay_whole {
                        true => group.append_whole(log, batch),
                        false => group.append(log, batch),
                    }
                }
            }
        }
    }

    /// Tells the owner of each note and batch, in order.
    pub fn tell<E>(&mut self, mut hear: impl FnMut(Told<'_>) -> Result<(), E>) -> Result<(), E> {
        for change in &mut self.changes {
            match change {
                Change::Note(note) => hear(Told::Note(note))?,
                Change::Append { log, batch, .. } => hear(Told::Batch(*log, batch))?,
                _ => {}
            }
        }
        self.changes.retain(|change| !matches!(change, Change::Note(note) if note.is_empty()));
        Ok(())
    }
}

impl Store {
    /// Whether a group from elsewhere changes only logs that exist.
    pub fn accepts(&self, group: &Group) -> bool {
        let mut changed = BTreeMap::new();
        group.changes.iter().all(|change| {
            let exists = |id| changed.get(id).copied().unwrap_or(self.logs.contains_key(id));
            let (id, is_allowed, exists_after) = match change {
                Change::Note(_) => return true,
                Change::CreateLog(spec) => (spec.id, !exists(&spec.id), true),
                Change::DropLog(id) => (*id, true, false),
                Change::SizeSegments(id, _) | Change::Roll(id) | Change::Append { log: id, .. } => {
                    return exists(id);
                }
            };
            changed.insert(id, exists_after);
            is_allowed
        })
    }
}
