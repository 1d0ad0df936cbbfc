//! A data directory: its logs, and the journal and checkpoints that make them durable together.
//!
//! The store's owner keeps two things with each checkpoint. Its *catalog* is truth, brought up
//! to date by *notes* in the journal. Its *snapshot* is a cache of what the logs imply.

mod backup;
mod checkpoint;
mod commit;
mod directory;
mod group;
mod image;
mod manifest;
mod packed;
mod recovery;
mod refill;
mod replace;
mod reserve;
mod restored;
mod salvage;
mod survey;
mod unsent;

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;

pub use self::backup::Backup;
pub use self::checkpoint::OwnerState;
pub use self::group::Group;
pub use self::image::Image;
pub(crate) use self::image::Outline;
pub use self::packed::Told;
pub use self::recovery::{Recovery, Replayed};
pub use self::refill::Refill;
pub use self::survey::Survey;
pub use self::unsent::Unsent;
use crate::disk::Disk;
use crate::journal::Journal;
use crate::log::{Log, LogId, OpenFiles};
use crate::replica::Link;
pub use recovery::Flaw;

/// The sizes that steer a [`Store`].
#[derive(Clone, Debug)]
pub struct StoreConfig {
    /// A log that gets this much in one group takes it straight into its segment.
    pub bulk_bytes: usize,
    /// A checkpoint is due when the journal holds this much.
    pub journal_bytes: u64,
    /// No segment grows past this, whatever its log allows.
    pub max_segment_bytes: u64,
    /// Seeds the journal's salts.
    pub seed: u64,
}

/// The writer of a data directory, which it keeps locked.
///
/// After any error but a full disk it must be dropped: what reached the disk is unknown until
/// recovery.
pub struct Store {
    disk: Arc<dyn Disk>,
    config: StoreConfig,
    journal: Journal,
    logs: BTreeMap<LogId, Arc<Log>>,
    files: OpenFiles,
    /// Files to remove once a checkpoint no longer names them.
    garbage: Vec<String>,
    /// Each [`Image`] has a clone.
    pin: Arc<()>,
    link: Option<Link>,
    /// The journal has groups from behind `link`.
    has_unsent: bool,
    /// How many steps of a commit were made before it found the disk full.
    steps_done: usize,
    reserve: reserve::Reserve,
    /// Its disk is an overlay, which has no use for checkpoints.
    is_dry_run: bool,
    /// Last, so that it is released after the files are closed.
    _lock: Box<dyn Any + Send>,
}

impl Store {
    /// The directory's place in its replica, if it has one.
    pub fn link(&self) -> Option<Link> {
        self.link
    }

    /// A log, for reading.
    pub fn log(&self, id: LogId) -> Option<&Arc<Log>> {
        self.logs.get(&id)
    }
}
