//! Making a group durable.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::Store;
use super::group::{Change, Group};
use crate::batch::{HEADER_SIZE, RecordBatch};
use crate::error::Result;
use crate::journal::Entry;
use crate::log::{Log, LogId, LogSpec, stored_prefix};

impl Store {
    /// Makes the group durable: with one sync, plus one for each file that takes bulk data.
    ///
    /// After [`Full`](crate::error::StorageError::Full), nothing else may be done with the store
    /// until a call with the same group has succeeded. That goes on where this one stopped.
    ///
    /// # Panics
    /// If the group changes a log that does not exist.
    pub fn commit(&mut self, group: &Group) -> Result<()> {
        if group.is_empty() {
            return Ok(());
        }
        let generation = Some(self.journal.generation().number);
        assert_ne!(self.reserve.recovered, generation, "this would overwrite the journal");
        let bulk = self.bulk_logs(group);
        while let Some(change) = group.changes.get(self.steps_done) {
            self.apply(change, &bulk)?;
            self.steps_done += 1;
        }
        if self.steps_done == group.changes.len() {
            // Once the group is durable, nothing may be left that needs room.
            for log in group.trims.iter().filter_map(|(id, _)| self.logs.get(id)) {
                log.spill(&mut self.files)?;
            }
            self.announce_replacements(group)?;
            for (id, offset) in group.trims.iter().filter(|(id, _)| self.logs.contains_key(id)) {
                self.journal.push(&Entry::Trim(*id, *offset), &[]);
            }
            group.link.into_iter().for_each(|link| self.journal.push(&Entry::Link(link), &[]));
            self.steps_done += 1;
        }

        // The journal vouches for bulk data, so that must be durable first. All the writes go
        // ahead of all the syncs, which lets the file system share work between them.
        for log in bulk.iter().filter_map(|id| self.logs.get(id)) {
            log.spill(&mut self.files)?;
        }
        self.files.sync_logs(&bulk)?;
        if !bulk.is_empty() {
            self.files.sync_names()?;
        }
        self.journal.commit()?;
        self.steps_done = 0;
        self.link = group.link.or(self.link);
        self.has_unsent = self.link.is_some_and(|link| link.is_ahead);

        // Readers see a log's start move at once, so it moves only now.
        self.apply_replacements(group);
        for (log, offset) in
            group.trims.iter().filter_map(|(id, at)| Some((self.logs.get(id)?, *at)))
        {
            self.garbage.extend(log.trim(offset, &mut self.files)?);
        }
        Ok(())
    }

    /// Each entry is pushed after the writes that go with it, so a failed change can be made again.
    fn apply(&mut self, change: &Change, bulk: &[LogId]) -> Result<()> {
        match change {
            Change::CreateLog(spec) => {
                self.create_log(spec.clone());
                self.journal.push(&Entry::CreateLog(spec.clone()), &[]);
            }
            Change::DropLog(id) => {
                if let Some(log) = self.logs.get(id) {
                    // This group may vouch for batches that are still in its buffer.
                    log.spill(&mut self.files)?;
                    let paths = log.files().into_iter().flat_map(|(log, index, _)| [log, index]);
                    self.garbage.extend(paths);
                    self.logs.remove(id);
                }
                self.journal.push(&Entry::DropLog(*id), &[]);
            }
            Change::SizeSegments(id, bytes) => {
                self.logs[id].size_segments(*bytes);
                self.journal.push(&Entry::SizeSegments(*id, *bytes), &[]);
            }
            Change::Roll(id) => self.roll(*id)?,
            Change::Note(note) => self.journal.push(&Entry::Note(note.clone()), &[]),
            Change::Append { log, batch, replay_whole } => {
                self.append(*log, batch, !replay_whole && bulk.binary_search(log).is_ok())?;
            }
        }
        Ok(())
    }

    pub(super) fn create_log(&mut self, spec: LogSpec) {
        self.logs.insert(spec.id, Arc::new(Log::new(self.disk.clone(), spec, 0, &[])));
    }

    fn append(&mut self, id: LogId, batch: &RecordBatch, is_bulk: bool) -> Result<()> {
        let log = &self.logs[&id];
        if log.should_roll(batch.size(), self.config.max_segment_bytes) {
            log.roll(&mut self.files)?;
            self.journal.push(&Entry::Roll(id), &[]);
        }
        let prefix = stored_prefix(batch, log.end_offset());
        let (entry, end) = match is_bulk {
            true => (Entry::Vouch(id), HEADER_SIZE),
            false => (Entry::Batch(id), batch.size()),
        };
        log.append(batch, &mut self.files)?;
        self.journal.push(&entry, &[&prefix, &batch.bytes()[prefix.len()..end]]);
        Ok(())
    }

    /// The logs for which a sync of their own is cheaper than writing their data twice, in order.
    fn bulk_logs(&self, group: &Group) -> Vec<LogId> {
        if group.bytes() < self.config.bulk_bytes {
            return Vec::new();
        }
        let mut sizes = BTreeMap::<LogId, usize>::new();
        for change in &group.changes {
            if let Change::Append { log, batch, replay_whole: false } = change {
                *sizes.entry(*log).or_default() += batch.size();
            }
        }
        sizes.retain(|_, size| *size >= self.config.bulk_bytes);
        sizes.into_keys().collect()
    }
}
