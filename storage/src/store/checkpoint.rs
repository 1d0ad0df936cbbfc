//! Checkpoints, which bound the journal, the buffers and the work of recovery.

use std::io;

use super::Store;
use super::manifest::Manifest;
use crate::error::Result;
use crate::journal::Generation;

/// What the store's owner knows after exactly the groups committed so far.
#[derive(Clone, Debug)]
pub struct OwnerState {
    /// What the logs cannot tell.
    pub catalog: Vec<u8>,
    /// What they can, at the price of reading them all.
    pub snapshot: Vec<u8>,
}

impl Store {
    /// Whether the journal is full, or files wait to be removed.
    pub fn checkpoint_is_due(&self) -> bool {
        let is_full = self.journal.used_bytes() >= self.config.journal_bytes;
        !self.is_dry_run && (is_full || self.can_remove_garbage())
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
        if self.is_dry_run {
            return Ok(());
        }
        assert!(!self.has_unsent, "after a crash these groups could not be sent");
        self.logs.values().try_for_each(|log| log.spill(&mut self.files))?;
        self.files.close_all()?;
        self.files.sync_names()?;

        let manifest = self.manifest(sealed, owner.catalog);
        self.journal.prepare_for(manifest.generation)?;
        manifest.write(&*self.disk, &owner.snapshot)?;
        self.journal.restart(manifest.generation, self.config.journal_bytes)?;

        self.tidy(sealed);
        Ok(())
    }

    /// The next generation's manifest.
    pub(super) fn manifest(&self, sealed: bool, catalog: Vec<u8>) -> Manifest {
        let number = self.journal.generation().number + 1;
        let salt = fastrand::Rng::with_seed(self.config.seed ^ number.rotate_left(32)).u64(1..);
        let logs =
            self.logs.values().map(|log| (log.spec(), log.start_offset(), log.extents())).collect();
        Manifest { generation: Generation { number, salt }, sealed, logs, catalog, link: self.link }
    }

    /// Nothing depends on these: an index is rebuilt, and recovery finds the garbage again.
    fn tidy(&mut self, sealed: bool) {
        // A check takes a torn index in a sealed directory for damage.
        if let Err(error) = self.logs.values().try_for_each(|log| log.save_indexes(sealed)) {
            tracing::warn!(%error, "an index was not saved");
        }
        if !self.can_remove_garbage() {
            return;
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
