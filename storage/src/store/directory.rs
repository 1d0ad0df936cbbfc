//! Claiming a data directory.

use std::any::Any;
use std::io;

use super::manifest::{MANIFEST, Manifest};
use super::refill::UNFINISHED;
use crate::disk::{Disk, SEGMENTS_DIR};
use crate::error::{Damage, Doing, Result, StorageError};
use crate::journal::{HEADER_BYTES, JOURNAL};

pub(super) const LOCK: &str = "semel.lock";

pub(super) type Lock = Box<dyn Any + Send>;

/// Locks the directory and reads its manifest, which a new directory lacks.
/// A directory that is refused is left as it was.
pub(super) fn claim(disk: &dyn Disk) -> Result<(Lock, Option<Manifest>)> {
    claim_by(disk, inspect)
}

/// As [`claim`], for whoever goes on to fill a half restored directory from its replica.
pub(super) fn claim_to_follow(disk: &dyn Disk) -> Result<(Lock, Option<Manifest>)> {
    claim_by(disk, inspect_data)
}

/// As [`claim`], for a directory that has data. The manifest's spare stands in for a damaged one.
pub(super) fn claim_despite_damage(disk: &dyn Disk) -> Result<(Lock, (Manifest, Option<Damage>))> {
    claim_by(disk, |disk| match inspect(disk) {
        Ok(Some(manifest)) => Ok((manifest, None)),
        Ok(None) => Err(StorageError::Empty { dir: disk.root().into() }),
        Err(StorageError::Damaged(mut damage)) => match Manifest::read_spare(disk) {
            Some(spare) => Ok((spare, Some(damage))),
            None => {
                damage.reason += ", and no snapshot holds a copy, so nothing can be salvaged";
                Err(StorageError::Damaged(damage))
            }
        },
        Err(error) => Err(error),
    })
}

pub(super) fn claim_empty(disk: &dyn Disk) -> Result<Lock> {
    let claimed = claim_by(disk, |disk| {
        let is_unused = |name: &str| match name {
            SEGMENTS_DIR => disk.list(SEGMENTS_DIR).is_ok_and(|files| files.is_empty()),
            _ => name == LOCK || is_harmless(name),
        };
        match disk.list("").doing("list", disk, "")?.into_iter().find(|it| !is_unused(&it.0)) {
            Some((entry, _)) => Err(StorageError::NotEmpty { dir: disk.root().into(), entry }),
            None => Ok(()),
        }
    });
    Ok(claimed?.0)
}

/// Locks the directory, and says whether it has data. A part of a restore is none.
pub(super) fn claim_to_refill(disk: &dyn Disk) -> Result<(Lock, bool)> {
    claim_by(disk, |disk| match inspect(disk) {
        Err(StorageError::HalfRestored { .. }) => Ok(false),
        found => found.map(|manifest| manifest.is_some()),
    })
}

fn claim_by<T>(disk: &dyn Disk, inspect: impl Fn(&dyn Disk) -> Result<T>) -> Result<(Lock, T)> {
    // Once before the lock, since taking that creates a file, and once under it, for the truth.
    inspect(disk)?;
    let lock = unless_held(disk, disk.lock(LOCK))?;
    Ok((lock, inspect(disk)?))
}

/// Keeps writers out, and changes nothing.
pub(super) fn lock_to_read(disk: &dyn Disk) -> Result<Lock> {
    unless_held(disk, disk.lock_to_read(LOCK))
}

fn unless_held(disk: &dyn Disk, lock: io::Result<Lock>) -> Result<Lock> {
    match lock {
        Err(error) if error.kind() == io::ErrorKind::WouldBlock => {
            Err(StorageError::Locked { dir: disk.root().into() })
        }
        lock => lock.doing("lock", disk, LOCK),
    }
}

fn is_harmless(name: &str) -> bool {
    name.starts_with('.') || name == "lost+found"
}

fn inspect(disk: &dyn Disk) -> Result<Option<Manifest>> {
    if disk.list("").doing("list", disk, "")?.iter().any(|(name, _)| name == UNFINISHED) {
        return Err(StorageError::HalfRestored { dir: disk.root().into() });
    }
    inspect_data(disk)
}

fn inspect_data(disk: &dyn Disk) -> Result<Option<Manifest>> {
    let entries = disk.list("").doing("list", disk, "")?;
    if let Some(manifest) = Manifest::read(disk)? {
        return Ok(Some(manifest));
    }
    let is_ours = |name: &str| name.starts_with("semel.") || name == SEGMENTS_DIR;
    // The journal gets one header before the first manifest is written.
    let was_used =
        entries.iter().any(|(name, size)| name == JOURNAL && *size > HEADER_BYTES as u64);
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
