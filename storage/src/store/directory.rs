//! Claiming a data directory.

use std::any::Any;
use std::io;

use super::manifest::{MANIFEST, Manifest};
use crate::disk::Disk;
use crate::error::{Doing, Result, StorageError};
use crate::journal::JOURNAL;
use crate::log::SEGMENTS_DIR;

const LOCK: &str = "semel.lock";

/// Locks the directory and reads its manifest, which a new directory lacks.
/// A directory that is refused is left as it was.
pub(super) fn claim(disk: &dyn Disk) -> Result<(Box<dyn Any + Send>, Option<Manifest>)> {
    // Once before the lock, since taking that creates a file, and once under it, for the truth.
    inspect(disk)?;
    let lock = match disk.lock(LOCK) {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            return Err(StorageError::Locked { dir: disk.root().into() });
        }
        lock => lock.doing("lock", disk, LOCK)?,
    };
    Ok((lock, inspect(disk)?))
}

fn inspect(disk: &dyn Disk) -> Result<Option<Manifest>> {
    let entries = disk.list("").doing("list", disk, "")?;
    if let Some(manifest) = Manifest::read(disk)? {
        return Ok(Some(manifest));
    }
    let is_ours = |name: &str| name.starts_with("semel.") || name == SEGMENTS_DIR;
    let is_harmless = |name: &str| name.starts_with('.') || name == "lost+found";
    let was_used = entries.iter().any(|(name, size)| name == JOURNAL && *size > 0);
    let has_segments = entries.iter().any(|(name, _)| name == SEGMENTS_DIR)
        && !disk.list(SEGMENTS_DIR).doing("list", disk, SEGMENTS_DIR)?.is_empty();
    if was_used || has_segments {
        return Err(StorageError::damaged(disk, MANIFEST, 0, "the file is missing"));
    }
    match entries.into_iter().find(|(name, _)| !is_ours(name) && !is_harmless(name)) {
        Some((entry, _)) => Err(StorageError::Foreign { dir: disk.root().into(), entry }),
        None => Ok(None),
    }
}
