//! What can go wrong with a replica.

use std::io;
use std::path::PathBuf;
use std::time::{Duration, UNIX_EPOCH};

/// A replica could not be read, written or joined. Objects are named by their URLs.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
#[expect(missing_docs, reason = "each message says what its variant means")]
pub enum ReplicaError {
    #[error("cannot use the replica: {0}")]
    Setting(String),
    #[error("cannot {action} {object}: {cause}")]
    Request { action: &'static str, object: String, cause: io::Error },
    #[error("{object} is damaged: {reason}")]
    Damaged { object: String, reason: String },
    #[error("{object} is missing, and the replica cannot be read past it")]
    Missing { object: String },
    #[error(
        "{object} has format version {version}, which is newer than this program; upgrade Semel"
    )]
    NewerFormat { object: String, version: u32 },
    #[error(
        "the store at {url} ignores conditional writes, so two processes could both take \
         themselves for its owner; use a store that honours `If-None-Match`"
    )]
    IgnoresConditions { url: String },
    #[error("there is no replica at {url}")]
    Empty { url: String },
    #[error(
        "the replica at {url} cannot be restored yet: its first copy of the data directory has \
         not finished"
    )]
    Unfinished { url: String },
    #[error("the history of the replica at {url} begins at {}", moment(*from_ms))]
    TooEarly { url: String, from_ms: i64 },
    #[error(
        "the replica no longer has the commits from {object} until {}, which this directory lacks; \
         start on an empty directory to restore it to that time or later",
        moment(*from_ms)
    )]
    Outrun { object: String, from_ms: i64 },
    #[error(
        "the data directory {} and the replica at {url} do not belong together: {reason}",
        dir.display()
    )]
    Mismatch { dir: PathBuf, url: String, reason: &'static str },
    #[error(
        "the data directory {} has a replica, which would miss every change made without it; give \
         --replica, or work on a copy from `semel backup`",
        dir.display()
    )]
    Required { dir: PathBuf },
    #[error(
        "the data directory {} lacks commits that the replica at {url} has. Read a new directory \
         that `semel restore` fills, or leave out --replica to read this one as it is",
        dir.display()
    )]
    Behind { dir: PathBuf, url: String },
    #[error(
        "objects have been deleted from the replica at {url}, so it cannot be restored; begin a \
         new one from a copy that `semel backup` makes"
    )]
    Lost { url: String },
    #[error("the start was given up")]
    Cancelled,
    #[error("another process has taken over the replica at {url}")]
    TakenOver { url: String },
}

/// A time as RFC 3339, which ends with the year 9999.
pub(super) fn moment(ms: i64) -> impl std::fmt::Display {
    let since_epoch = Duration::from_millis(ms.clamp(0, 253_402_300_799_999) as u64);
    humantime::format_rfc3339_millis(UNIX_EPOCH + since_epoch)
}

pub(super) type Result<T> = std::result::Result<T, ReplicaError>;
