//! Committing what compaction does: a new segment at a log's end, and rewritten ones at its front.

use super::{Group, Store};
use crate::error::Result;
use crate::journal::Entry;
use crate::log::LogId;

impl Store {
    pub(super) fn roll(&mut self, id: LogId) -> Result<()> {
        self.logs[&id].roll(&mut self.files)?;
        self.journal.push(&Entry::Roll(id), &[]);
        Ok(())
    }

    /// Makes the names of the group's rewritten segments durable, and adds them to the frame.
    pub(super) fn announce_replacements(&mut self, group: &Group) -> Result<()> {
        if group.replacements.is_empty() {
            return Ok(());
        }
        for new in group.replacements.iter().filter(|it| self.logs.contains_key(&it.log)) {
            self.journal.push(&Entry::Replace(new.log, *new.extent()), &[]);
        }
        self.files.expect_new_names();
        self.files.sync_names()
    }

    /// Shows them to readers. The frame must be durable.
    pub(super) fn apply_replacements(&mut self, group: &Group) {
        for new in &group.replacements {
            match self.logs.get(&new.log) {
                Some(log) => self.garbage.extend(log.replace(new).expect("the owner checked it")),
                None => self.garbage.push(new.path().into()),
            }
        }
    }
}
