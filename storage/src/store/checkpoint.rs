//! Checkpoints, which bound the journal, the buffers and the work of recovery.

use std::io;

use super::Store;
use super::manifest::{Manifest, write_snapshot};
use crate::error::Result;
use crate::journal::Generation;

/// What the store's owner knows after exactly the groups committed so far.
#[derive(Debug)]
pub struct OwnerState {
    /// What the logs cannot tell.
    pub catalog: Vec<u8>,
    /// What they can, at the price of reading them all.
    pub snapshot: Vec<u8>,
}

impl Store {
    /// Whether the journal is full, or files wait to be removed.
    pub fn checkpoint_is_due(&self) -> bool {
        self.journal.used_bytes() >= self.config.journal_bytes || !self.garbage.is_empty()
    }

    /// Moves everything into the segments and empties the journal.
    pub fn checkpoint(&mut self, owner: OwnerState) -> Result<()> {
        self.write_checkpoint(owner, false)
    }

    /// Takes a last checkpoint, seals it, and unlocks the directory.
    pub fn close(mut self, owner: OwnerState) -> Result<()> {
        self.write_checkpoint(owner, true)
    }

    fn write_checkpoint(&mut self, owner: OwnerState, sealed: bool) -> Result<()> {
        self.logs.values().try_for_each(|log| log.spill(&mut self.files))?;
        self.files.close_all()?;
        self.files.sync_names()?;

        let number = self.journal.generation().number + 1;
        let salt = fastrand::Rng::with_seed(self.config.seed ^ number.rotate_left(32)).u64(1..);
        let generation = Generation { number, salt };
        write_snapshot(&*self.disk, generation, &owner.snapshot)?;
        let logs =
            self.logs.values().map(|log| (log.spec(), log.start_offset(), log.extents())).collect();
        Manifest { generation, sealed, logs, catalog: owner.catalog }.write(&*self.disk)?;
        self.journal.restart(generation, self.config.journal_bytes)?;

        self.tidy();
        Ok(())
    }

    /// Nothing depends on these: an index is rebuilt, and recovery finds the garbage again.
    fn tidy(&mut self) {
        if let Err(error) = self.logs.values().try_for_each(|log| log.save_indexes()) {
            tracing::warn!(%error, "an index was not saved");
        }
        for path in self.garbage.drain(..) {
            if let Err(error) = self.disk.remove(&path)
                && error.kind() != io::ErrorKind::NotFound
            {
                tracing::warn!(path, %error, "an unused file was not removed");
            }
        }
    }
}
