//! Checking, copying and salvaging a data directory.

mod findings;
mod salvage;

use std::path::Path;
use std::sync::Arc;

use semel_storage::disk::{Disk, RealDisk};
pub use semel_storage::error::Damage;
use semel_storage::store::{Backup, Recovery, StoreConfig, Survey};

pub use self::findings::{Checked, Finding, Loss};
use crate::api::{Clock, SystemClock};
use crate::state::State;
use crate::{BrokerConfig, OpenError};

/// A data directory, whether or not a broker runs on it. Its methods block, and hold one segment
/// in memory at a time.
pub struct Directory {
    pub(crate) disk: Arc<dyn Disk>,
    pub(crate) config: BrokerConfig,
    pub(crate) clock: Arc<dyn Clock>,
}

impl Directory {
    /// A directory that exists.
    pub fn find(dir: impl AsRef<Path>) -> Result<Self, OpenError> {
        match dir.as_ref().try_exists() {
            Ok(false) => Err(OpenError::Empty { dir: dir.as_ref().into() }),
            _ => Self::create(dir),
        }
    }

    /// A directory that is created if it is missing.
    pub fn create(dir: impl AsRef<Path>) -> Result<Self, OpenError> {
        let disk = RealDisk::new(&dir).map_err(|cause| OpenError::Io {
            action: "create the data directory",
            path: dir.as_ref().into(),
            cause,
        })?;
        Ok(Self::on(Arc::new(disk), BrokerConfig::default()))
    }

    /// A directory on any disk.
    pub fn on(disk: Arc<dyn Disk>, config: BrokerConfig) -> Self {
        Self { disk, config, clock: Arc::new(SystemClock) }
    }

    /// Replaces the settings with which it is opened.
    pub fn with_config(self, config: BrokerConfig) -> Self {
        Self { config, ..self }
    }

    /// Replaces the system's clock, whose time a copy notes for what it replays from the journal.
    pub fn with_clock(self, clock: Arc<dyn Clock>) -> Self {
        Self { clock, ..self }
    }

    /// Verifies every checksum, and changes nothing. An error means that the check could not be made.
    pub fn check(&self) -> Result<Checked, OpenError> {
        let survey = Survey::take(self.disk.clone(), &self.store_config())?;
        let state = self.restore(&survey.recovery)?;
        findings::gather(&survey.recovery, &state, |segment| survey.has_lost_sight_of(segment))
    }

    /// Copies the directory as it is at one instant into an empty one, verifying all of it. Gives the
    /// size of the copy's logs.
    ///
    /// At its first start the copy aborts its open transactions and begins a new
    /// [branch](crate::api::History).
    pub fn copy_to(&self, to: &Self) -> Result<u64, OpenError> {
        let mut backup = Backup::begin(to.disk.clone())?;
        let survey = backup.copy_logs(&self.disk, &self.store_config())?;
        let mut state = self.restore(&survey.recovery)?;
        state.mark_as_set_back();
        backup.finish(&survey, state.save())
    }

    fn store_config(&self) -> StoreConfig {
        self.config.for_store(self.config.rng().u64(..))
    }

    fn restore(&self, recovery: &Recovery) -> Result<State, OpenError> {
        let rng = fastrand::Rng::with_seed(self.config.rng().u64(..) ^ !recovery.generation());
        State::restore(recovery, self.config.clone(), rng, self.clock.now_ms())
    }
}
