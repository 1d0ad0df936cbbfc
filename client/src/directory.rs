//! How the built-in broker uses its data directory.

use std::path::PathBuf;

use semel_broker::BrokerConfig;

use crate::replica::ReplicaConfig;

/// A data directory and its limits, for [`Client::open_with`](crate::Client::open_with).
#[derive(Clone, Debug)]
#[must_use = "a config does nothing until a client is opened with it"]
pub struct DirectoryConfig {
    pub(crate) dir: PathBuf,
    pub(crate) broker: BrokerConfig,
    pub(crate) replica: Option<Box<ReplicaConfig>>,
}

impl DirectoryConfig {
    /// Uses `dir`, with no limit but its disk's.
    pub fn new(dir: impl Into<PathBuf>) -> Self {
        Self { dir: dir.into(), broker: BrokerConfig::default(), replica: None }
    }

    /// Caps the size of everything in the directory. Near the cap, records are refused with
    /// [`ErrorKind::DiskFull`](crate::ErrorKind::DiskFull); all other calls go on working.
    pub fn max_disk_bytes(mut self, bytes: u64) -> Self {
        self.broker = self.broker.max_disk_bytes(bytes);
        self
    }

    /// Keeps a copy of the directory in an object store. From then on it opens only with that replica.
    pub fn replica(self, replica: ReplicaConfig) -> Self {
        Self { replica: Some(Box::new(replica)), ..self }
    }

    /// For a dry run on a directory that may be behind its replica.
    #[doc(hidden)]
    pub fn without_replica(self) -> Self {
        Self { replica: None, ..self }
    }

    /// Leaves every byte of the directory as it is. What is written is lost when the client closes.
    #[doc(hidden)]
    pub fn dry_run(self) -> Self {
        Self { broker: self.broker.dry_run(), ..self }
    }

    /// Leaves retention and compaction to a later start.
    #[doc(hidden)]
    pub fn without_cleaning(self) -> Self {
        Self { broker: self.broker.without_cleaning(), ..self }
    }
}
