//! Looking at a data directory, in use or not, without changing it.

use std::io;
use std::sync::Arc;

use super::manifest::{Manifest, check_snapshot};
use super::{Flaw, Recovery, StoreConfig};
use crate::disk::{Disk, Overlay};
use crate::error::{Damage, Result, StorageError};
use crate::journal::Generation;
use crate::log::{WholeSegment, check_index};

const MAX_ATTEMPTS: usize = 200;

/// A directory as a crash at one instant would have left it, after recovery.
pub struct Survey {
    /// Its logs, and what its owner had saved.
    pub recovery: Recovery,
    disk: Arc<dyn Disk>,
    generation: Option<Generation>,
}

impl Survey {
    /// Holds all that was acknowledged before the call.
    pub fn take(disk: Arc<dyn Disk>, config: &StoreConfig) -> Result<Self> {
        let mut doubted = None;
        for _ in 0..MAX_ATTEMPTS {
            let generation = generation_of(&*disk);
            let overlay = Arc::new(Overlay::new(disk.clone()));
            let recovery = Recovery::despite_damage(overlay, config.clone());
            // After a checkpoint the journal is overwritten, and files are removed.
            if generation_of(&*disk) != generation {
                continue;
            }
            let recovery = recovery?;
            // A frame that is being written looks damaged, but not twice.
            let found = Some((generation, recovery.flaws.clone()));
            if recovery.flaws.is_empty() || doubted == found {
                return Ok(Self { recovery, disk, generation });
            }
            doubted = found;
        }
        Err(too_busy(&*disk))
    }

    /// Whether a running broker has removed the segment since the survey was taken.
    pub fn has_lost_sight_of(&self, segment: &WholeSegment) -> bool {
        self.disk.open(segment.path()).is_err_and(|it| it.kind() == io::ErrorKind::NotFound)
            && generation_of(&*self.disk) != self.generation
    }
}

impl Recovery {
    /// The snapshots and indexes that are damaged. Those that a crash or a running broker may have
    /// left half written are not judged.
    pub fn damaged_caches(&self) -> Vec<Damage> {
        let (disk, generation) = (&*self.store.disk, self.store.journal.generation());
        let mut checked = vec![check_snapshot(disk, generation.number)];
        if self.was_sealed {
            checked.push(check_snapshot(disk, generation.number + 1));
            let files = self.store.logs.values().flat_map(|log| log.files());
            checked.extend(files.map(|(_, index_path, _)| check_index(disk, &index_path)));
        }
        let has_started = generation_of(disk).is_some_and(|now| now != generation);
        let errors = checked.into_iter().filter_map(Result::err).filter(|_| !has_started);
        errors.filter_map(|error| error.into_damage().ok()).collect()
    }

    /// What stands in the way of an ordinary start, beside damaged segments.
    pub fn flaws(&self) -> &[Flaw] {
        &self.flaws
    }
}

fn generation_of(disk: &dyn Disk) -> Option<Generation> {
    Some(Manifest::read(disk).ok()??.generation)
}

pub(super) fn too_busy(disk: &dyn Disk) -> StorageError {
    let cause = io::Error::other("it changes too quickly; try again, or stop its broker first");
    StorageError::Io { action: "read", path: disk.root().into(), cause }
}
