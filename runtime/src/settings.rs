//! How a job runs, apart from what it computes.

use std::fmt;
use std::num::NonZero;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;

use crate::service::Shared;
use crate::{Error, ErrorKind};

/// A constant, so that the same job has the same shards on every machine.
pub(crate) const DEFAULT_SHARDS: u32 = 16;
pub(crate) const MAX_SHARDS: u32 = 1024;
const MAX_NAME_BYTES: usize = 255;
const MAX_THREADS: usize = 1024;
pub(crate) const MIN_STATE_MEMORY: usize = 64 << 10;
/// Keeps the entries of one slice below 2^32.
const MAX_STATE_MEMORY: u64 = 128 << 30;
const MAX_ROUND_BYTES: usize = 1 << 30;
const MAX_ROUND_TIME: Duration = Duration::from_secs(3600);
/// Leaves room for a store's name in a topic name of 249 characters.
const MAX_JOB_ID_BYTES: usize = 128;

/// How often an input record takes effect when a job crashes or a commit fails.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Guarantee {
    /// Once. Outputs, state and offsets commit in one transaction.
    #[default]
    ExactlyOnce,
    /// Once or more. Outputs and state are written first, then the offsets.
    AtLeastOnce,
    /// Once or not at all. The offsets are written first, then outputs and state.
    AtMostOnce,
}

impl Guarantee {
    const ALL: [Self; 3] = [Self::ExactlyOnce, Self::AtLeastOnce, Self::AtMostOnce];
}

impl fmt::Display for Guarantee {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::ExactlyOnce => "exactly-once",
            Self::AtLeastOnce => "at-least-once",
            Self::AtMostOnce => "at-most-once",
        })
    }
}

impl FromStr for Guarantee {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let choices = "a guarantee is exactly-once, at-least-once or at-most-once";
        let named = Self::ALL.into_iter().find(|guarantee| guarantee.to_string() == name);
        named.ok_or_else(|| Error::new(ErrorKind::Invalid, choices))
    }
}

/// What keeps state on disk. That is a cache, so a job can change it between runs, at the cost of a rebuild.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum StateStore {
    /// Sorted files with Bloom filters, which keep to the memory budget and open at once.
    #[default]
    Lsm,
    /// sled, with the cargo feature `sled`. It is slower, exceeds the budget, and is read whole at a start.
    Sled,
}

impl StateStore {
    pub(crate) const ALL: [Self; 2] = [Self::Lsm, Self::Sled];
}

impl fmt::Display for StateStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Lsm => "lsm",
            Self::Sled => "sled",
        })
    }
}

impl FromStr for StateStore {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        let named = Self::ALL.into_iter().find(|store| store.to_string() == name);
        named.ok_or_else(|| Error::new(ErrorKind::Invalid, "a state store is lsm or sled"))
    }
}

/// How often a job takes a savepoint, and how many of those it keeps.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Schedule {
    pub every: Duration,
    pub keep: usize,
}

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub job_id: Option<String>,
    /// Whether to run as a cluster even on a broker in this process.
    pub is_cluster: bool,
    /// Whether shuffles go through topics even while it has every shard.
    pub keeps_to_topics: bool,
    pub is_standby: bool,
    pub instance_name: Option<String>,
    /// The codes of the sink positions that may be moved back.
    pub sink_moves: Vec<String>,
    pub guarantee: Guarantee,
    pub shards: Option<u32>,
    pub savepoints: Option<Schedule>,
    pub threads: usize,
    /// In a service, the job's equal part.
    pub state_memory: usize,
    /// Set if it is one of a service's jobs.
    pub shared: Option<Shared>,
    pub state_dir: Option<PathBuf>,
    pub state_store: StateStore,
    pub max_round_bytes: usize,
    pub max_round_time: Duration,
    pub min_round_interval: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            job_id: None,
            is_cluster: false,
            keeps_to_topics: false,
            is_standby: false,
            instance_name: None,
            sink_moves: Vec::new(),
            guarantee: Guarantee::default(),
            shards: None,
            savepoints: None,
            threads: std::thread::available_parallelism().map_or(1, NonZero::get).min(MAX_THREADS),
            state_memory: 1 << 30,
            shared: None,
            state_dir: None,
            state_store: StateStore::default(),
            max_round_bytes: 16 << 20,
            max_round_time: Duration::from_millis(100),
            min_round_interval: Duration::ZERO,
        }
    }
}

impl Settings {
    /// How much state a round may change. That cannot be evicted, so it gets only a part of the memory for state.
    pub fn max_dirty_bytes(&self) -> usize {
        self.max_round_bytes.min(self.state_memory / 4)
    }

    /// The memory that state may use now.
    pub fn allowed_memory(&self) -> usize {
        self.shared.as_ref().map_or(self.state_memory, |shared| shared.memory.allowed_bytes())
    }

    /// Ends when other jobs need memory back. Cancel-safe.
    pub async fn memory_pressed(&self) {
        match &self.shared {
            Some(shared) => shared.memory.pressed().await,
            None => std::future::pending().await,
        }
    }

    pub fn check(&self) -> Result<(), Error> {
        let problem = if self.shards.is_some_and(|shards| !(1..=MAX_SHARDS).contains(&shards)) {
            format!("the number of shards must be from 1 to {MAX_SHARDS}")
        } else if self.instance_name.as_ref().is_some_and(|name| name.len() > MAX_NAME_BYTES) {
            format!("an instance's name has at most {MAX_NAME_BYTES} bytes")
        } else if self.savepoints.is_some_and(|it| it.every.as_secs() == 0 || it.keep == 0) {
            "savepoints must be at least a second apart, and at least one must be kept".into()
        } else if self.threads > MAX_THREADS {
            format!("the number of threads must be at most {MAX_THREADS}")
        } else if self.state_memory < MIN_STATE_MEMORY
            || self.state_memory as u64 > MAX_STATE_MEMORY
        {
            "the state memory must be from 64 KiB to 128 GiB".into()
        } else if self.state_store == StateStore::Sled && !cfg!(feature = "sled") {
            "this build has no sled: build it with the feature `sled` of `semel`".into()
        } else if !(1..=MAX_ROUND_BYTES).contains(&self.max_round_bytes) {
            "the size of a round must be from 1 byte to 1 GiB".into()
        } else if self.max_round_time.max(self.min_round_interval) > MAX_ROUND_TIME {
            "a round's time and interval must each be at most an hour".into()
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Invalid, problem))
    }

    /// Fails if they ask for what only the other kind of broker has.
    pub fn check_for(&self, is_cluster: bool) -> Result<(), Error> {
        let problem = match self.guarantee {
            _ if self.is_standby && !is_cluster => {
                "a standby needs a cluster, such as Kafka, or a replica".into()
            }
            weaker @ (Guarantee::AtLeastOnce | Guarantee::AtMostOnce) if is_cluster => format!(
                "a job on Kafka cannot be {weaker}, since only a transaction fences an instance that \
                 has lost its shards: leave the guarantee at exactly-once"
            ),
            _ => return Ok(()),
        };
        Err(Error::new(ErrorKind::Invalid, problem))
    }
}

/// A job's id becomes part of topic names and of a directory's name.
pub(crate) fn check_job_id(id: &str) -> Result<(), Error> {
    let legal = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_' | '.');
    let starts_well = id.starts_with(|c: char| c.is_ascii_alphanumeric());
    if starts_well && id.len() <= MAX_JOB_ID_BYTES && id.chars().all(legal) {
        return Ok(());
    }
    let message = format!(
        "{id:?} cannot name a job: use up to {MAX_JOB_ID_BYTES} ASCII letters, digits, `-`, `_` and \
         `.`, starting with a letter or a digit"
    );
    Err(Error::new(ErrorKind::Invalid, message))
}
