//! The groups that a directory has committed ahead of its replica.
//!
//! No checkpoint is taken until the replica has them, so after a crash the journal still does.

use std::collections::VecDeque;

use super::group::Change;
use super::{Group, Recovery};
use crate::batch::BatchHeader;
use crate::error::Result;
use crate::journal::Entry;
use crate::log::{Log, LogId};

/// A batch's offset and leader epoch are set when it is stored.
const STAMPED_BYTES: usize = 16;

/// The groups of the journal that the replica may lack, oldest first.
#[derive(Default)]
pub struct Unsent(VecDeque<Group>);

impl Unsent {
    /// Whether there are none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Takes away the groups that a commit of the chain is made of. False if it holds anything else.
    pub fn settle(&mut self, commit: &Group) -> bool {
        let mut stored = commit.contents().peekable();
        while stored.peek().is_some() {
            match self.0.pop_front() {
                Some(group) if group.contents().all(|it| stored.next() == Some(it)) => {}
                _ => return false,
            }
        }
        true
    }

    /// All of them as one group.
    pub fn merged(&self) -> Group {
        let mut all = Group::default();
        self.0.iter().for_each(|group| all.extend(group));
        all
    }

    pub(super) fn begin_group(&mut self) {
        self.0.push_back(Group::default());
    }

    /// Where a segment begins is each directory's own affair, so such a group is nothing to send.
    pub(super) fn end_group(&mut self) {
        self.0.pop_back_if(|group| !group.has_contents());
    }

    pub(super) fn add(&mut self, entry: &Entry) {
        let Some(group) = self.0.back_mut() else { return };
        match entry {
            Entry::CreateLog(spec) => group.create_log(spec.clone()),
            Entry::DropLog(id) => group.drop_log(*id),
            Entry::Note(note) => group.note(note.clone()),
            Entry::Trim(id, offset) => group.trim(*id, *offset),
            Entry::SizeSegments(id, bytes) => group.size_segments(*id, *bytes),
            Entry::Roll(_) | Entry::Replace(..) | Entry::Link(_) => {}
            // They follow once they are in their log.
            Entry::Batch(_) | Entry::Vouch(_) => {}
        }
    }

    /// Adds the batch that was last appended to the log.
    pub(super) fn add_batch(
        &mut self,
        (id, log): (LogId, &Log),
        header: &BatchHeader,
        is_bulk: bool,
    ) -> Result<()> {
        let Some(group) = self.0.back_mut() else { return Ok(()) };
        for batch in log.scan(header.base_offset, header.next_offset()) {
            if is_bulk { group.append(id, batch?) } else { group.append_whole(id, batch?) }
        }
        Ok(())
    }
}

impl Group {
    /// Whether it has a note or a batch.
    pub fn has_contents(&self) -> bool {
        self.contents().next().is_some()
    }

    /// Its notes and its batches with their logs, which decide all else that it does.
    fn contents(&self) -> impl Iterator<Item = (Option<LogId>, &[u8])> {
        self.changes.iter().filter_map(|change| match change {
            Change::Note(note) => Some((None, &note[..])),
            Change::Append { log, batch, .. } => {
                Some((Some(*log), &batch.bytes()[STAMPED_BYTES..]))
            }
            _ => None,
        })
    }
}

impl Recovery {
    /// The groups behind the directory's [link](Self::link), if it came from [`with_unsent`](Self::with_unsent).
    pub fn take_unsent(&mut self) -> Unsent {
        self.unsent.take().unwrap_or_default()
    }
}
