//! What can go wrong with a data directory.

use std::io;
use std::path::PathBuf;

use crate::disk::Disk;

/// A data directory could not be opened, read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StorageError {
    /// The operating system refused.
    #[error(
        "cannot {action} {}: {cause}{}",
        path.display(),
        crate::file_limit::advice(cause).unwrap_or_default()
    )]
    Io {
        /// What was being done.
        action: &'static str,
        /// To which file.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// A write found no room. Unlike a sync, it may be made again.
    #[error(
        "the disk is full: cannot {action} {}: {cause}. Nothing is lost; free some space, and work \
         goes on",
        path.display()
    )]
    Full {
        /// What was being done.
        action: &'static str,
        /// To which file.
        path: PathBuf,
        /// What the operating system said.
        cause: io::Error,
    },
    /// Data that was acknowledged is no longer what was written.
    #[error("{0}; restore a backup, or see what `semel salvage` would drop")]
    Damaged(Damage),
    /// Another broker is using the directory.
    #[error(
        "the data directory {} is locked by a running broker; stop it or use another directory",
        dir.display()
    )]
    Locked {
        /// The directory.
        dir: PathBuf,
    },
    /// The directory holds somebody else's files.
    #[error(
        "{} is not a Semel data directory, as it holds {entry:?}; use a new or empty directory",
        dir.display()
    )]
    Foreign {
        /// The directory.
        dir: PathBuf,
        /// One of those files.
        entry: String,
    },
    /// There is no data where some was expected.
    #[error("there is no Semel data in {}", dir.display())]
    Empty {
        /// The directory.
        dir: PathBuf,
    },
    /// A copy would overwrite something.
    #[error("{} holds {entry:?}; copy into a new or empty directory", dir.display())]
    NotEmpty {
        /// The directory.
        dir: PathBuf,
        /// One of its files.
        entry: String,
    },
    /// A later release wrote the data.
    #[error(
        "{} has format version {version}, which is newer than this program; upgrade Semel",
        path.display()
    )]
    NewerFormat {
        /// The file.
        path: PathBuf,
        /// Its version.
        version: u32,
    },
    /// A restore from a replica was cut short.
    #[error(
        "{} holds only a part of a restore; start with --replica, or run `semel restore` again",
        dir.display()
    )]
    HalfRestored {
        /// The directory.
        dir: PathBuf,
    },
    /// The directory's replica is at fault, or does not fit it.
    #[error(transparent)]
    Replica(#[from] crate::replica::ReplicaError),
}

/// A place where a file is not what was written.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{} is damaged at byte {position}: {reason}", path.display())]
pub struct Damage {
    /// The file.
    pub path: PathBuf,
    /// Where the damaged part starts.
    pub position: u64,
    /// How it shows.
    pub reason: String,
    /// The file's path within its data directory.
    pub(crate) name: String,
}

impl Damage {
    pub(crate) fn new(disk: &dyn Disk, name: &str, position: u64, reason: impl ToString) -> Self {
        let (path, reason) = (disk.root().join(name), reason.to_string());
        Self { path, position, reason, name: name.into() }
    }
}

impl StorageError {
    pub(crate) fn into_damage(self) -> Result<Damage> {
        match self {
            Self::Damaged(damage) => Ok(damage),
            other => Err(other),
        }
    }

    /// Whether this is [`Full`](Self::Full).
    pub fn is_full(&self) -> bool {
        matches!(self, Self::Full { .. })
    }

    pub(crate) fn damaged(
        disk: &dyn Disk,
        path: &str,
        position: u64,
        reason: impl ToString,
    ) -> Self {
        Self::Damaged(Damage::new(disk, path, position, reason))
    }
}

pub(crate) type Result<T> = std::result::Result<T, StorageError>;

/// Names the file in an I/O error.
pub(crate) trait Doing<T> {
    fn doing(self, action: &'static str, disk: &dyn Disk, path: &str) -> Result<T>;
}

impl<T> Doing<T> for io::Result<T> {
    fn doing(self, action: &'static str, disk: &dyn Disk, path: &str) -> Result<T> {
        self.map_err(|cause| {
            let path = disk.root().join(path);
            // A sync may have dropped its data, whatever it gives as the cause.
            match action != "sync" && is_lack_of_room(&cause) {
                true => StorageError::Full { action, path, cause },
                false => StorageError::Io { action, path, cause },
            }
        })
    }
}

/// Whether the disk, the user's quota or the process's limit on a file's size is used up.
pub fn is_lack_of_room(error: &io::Error) -> bool {
    use io::ErrorKind::*;
    matches!(error.kind(), StorageFull | QuotaExceeded | FileTooLarge)
}
