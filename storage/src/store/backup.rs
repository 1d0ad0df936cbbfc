//! Copying a data directory while its broker runs.
//!
//! Segments only grow, so the copy of one survey needs only the files that it names, as far as it
//! names them. If the broker removes one first, a newer survey is taken and the rest is kept.

use std::any::Any;
use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;

use super::manifest::Manifest;
use super::survey::too_busy;
use super::{Flaw, OwnerState, StoreConfig, Survey, directory};
use crate::disk::{Disk, SEGMENTS_DIR};
use crate::error::{Doing, Result, StorageError};
use crate::file_limit;
use crate::log::{Piece, WholeSegment};

/// While it is there, the directory cannot pass for a new one.
const UNFINISHED: &str = "unfinished-backup";

const MAX_SURVEYS: usize = 100;
const WRITE_BYTES: usize = 1 << 20;

/// A copy that is being made. Dropping it removes its files.
pub struct Backup {
    to: Arc<dyn Disk>,
    /// How much of each file is there and durable.
    copied: BTreeMap<String, u64>,
    is_complete: bool,
    _lock: Box<dyn Any + Send>,
}

impl Backup {
    /// Locks `to`, which must be empty.
    pub fn begin(to: Arc<dyn Disk>) -> Result<Self> {
        let lock = directory::claim_empty(&*to)?;
        to.open_writable(UNFINISHED).doing("create", &*to, UNFINISHED)?;
        to.sync_dir("").doing("sync", &*to, "")?;
        let backup = Self { to, copied: BTreeMap::new(), is_complete: false, _lock: lock };
        backup.to.create_dir(SEGMENTS_DIR).doing("create", &*backup.to, SEGMENTS_DIR)?;
        Ok(backup)
    }

    /// Copies and verifies every batch of one survey of `from`, and gives that survey.
    pub fn copy_logs(&mut self, from: &Arc<dyn Disk>, config: &StoreConfig) -> Result<Survey> {
        for _ in 0..MAX_SURVEYS {
            let survey = Survey::take(from.clone(), config)?;
            if let Some(Flaw::Manifest(damage) | Flaw::Journal { damage, .. }) =
                survey.recovery.flaws().first()
            {
                return Err(StorageError::Damaged(damage.clone()));
            }
            if self.catch_up(&survey)? {
                return Ok(survey);
            }
        }
        Err(too_busy(&**from))
    }

    /// Makes the copy a directory that was stopped cleanly, and gives the size of its logs.
    pub fn finish(mut self, survey: &Survey, owner: OwnerState) -> Result<u64> {
        let (store, to) = (&survey.recovery.store, &*self.to);
        let mut outdated = self.copied.clone();
        let files = store.logs.values().flat_map(|log| log.files());
        let bytes = files.filter_map(|(path, ..)| outdated.remove(&path)).sum();
        outdated.keys().try_for_each(|path| to.remove(path).doing("remove", to, path))?;
        [SEGMENTS_DIR, ""].iter().try_for_each(|dir| to.sync_dir(dir).doing("sync", to, dir))?;
        // The copy goes its own way, so it has no place in the original's replica.
        Manifest { link: None, ..store.manifest(true, owner.catalog) }
            .write(to, &owner.snapshot)?;
        self.is_complete = true;
        to.remove(UNFINISHED).doing("remove", to, UNFINISHED)?;
        Ok(bytes)
    }

    /// Says whether all of the survey's files were still there.
    fn catch_up(&mut self, survey: &Survey) -> Result<bool> {
        let mut logs: Vec<_> = survey.recovery.store.logs.values().collect();
        // These are the likeliest to lose files.
        logs.sort_by_key(|log| log.rewritten_end() == 0 && log.start_offset() == 0);
        let mut wanted: Vec<_> = logs.iter().flat_map(|log| log.whole_segments()).collect();
        wanted.retain(|it| self.copied.get(it.path()) != Some(&it.extent().size));
        let (mut wanted, mut is_whole) = (wanted.into_iter().peekable(), true);
        while wanted.peek().is_some() {
            let mut segments: Vec<_> = wanted.by_ref().take(file_limit::share()).collect();
            segments.iter_mut().try_for_each(WholeSegment::open)?;
            for mut segment in segments {
                match self.copy(&mut segment) {
                    Err(StorageError::Damaged(_)) if survey.has_lost_sight_of(&segment) => {
                        is_whole = false;
                    }
                    copied => copied?,
                }
            }
        }
        Ok(is_whole)
    }

    fn copy(&mut self, segment: &mut WholeSegment) -> Result<()> {
        let (to, path) = (&*self.to, segment.path().to_owned());
        let copied = self.copied.entry(path.clone()).or_default();
        let file = to.open_writable(&path).doing("create", to, &path)?;
        let (mut pieces, mut buffer, mut end) = (segment.sift()?.peekable(), Vec::new(), 0);
        while let Some(piece) = pieces.next() {
            let batch = match piece {
                Piece::Batch(batch) => batch,
                Piece::Lost(_, damage) => return Err(StorageError::Damaged(damage)),
            };
            end += batch.size() as u64;
            if end > *copied {
                buffer.extend_from_slice(batch.bytes());
            }
            if buffer.len() >= WRITE_BYTES || pieces.peek().is_none() {
                file.write_at(&buffer, end - buffer.len() as u64).doing("write", to, &path)?;
                buffer.clear();
            }
        }
        file.sync().doing("sync", to, &path)?;
        *copied = end;
        Ok(())
    }
}

impl Drop for Backup {
    fn drop(&mut self) {
        if self.is_complete {
            return;
        }
        let remove = |path: &str| match self.to.remove(path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
            removed => removed,
        };
        // It may be what filled the disk. If anything stays, so does the mark.
        let _ = self.copied.keys().try_for_each(|it| remove(it)).and_then(|()| remove(UNFINISHED));
    }
}
