use std::io;
use std::path::{Path, PathBuf};

/// Why local state could not be read or written.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum StateError {
    /// The directory is open elsewhere.
    #[error("the local state in {} is in use; stop its owner or choose another directory", .dir.display())]
    Locked {
        /// The directory.
        dir: PathBuf,
    },
    /// Stored bytes are not what was written.
    #[error(
        "the local state in {} is damaged ({detail}); delete that directory, and it is rebuilt \
         from the changelog",
        .dir.display()
    )]
    Damaged {
        /// The directory.
        dir: PathBuf,
        /// What was found.
        detail: String,
    },
    /// The file system refused.
    #[error("cannot use the local state in {}: {source}; check the disk's space and permissions", .dir.display())]
    Io {
        /// The directory.
        dir: PathBuf,
        /// The refusal.
        source: io::Error,
    },
}

impl StateError {
    pub(super) fn io(dir: &Path, source: io::Error) -> Self {
        Self::Io { dir: dir.into(), source }
    }

    pub(super) fn damaged(dir: &Path, detail: impl ToString) -> Self {
        Self::Damaged { dir: dir.into(), detail: detail.to_string() }
    }
}
