//! A job's local state: a copy on disk of each slice that has changed much or has outgrown its memory.

use std::fmt::Display;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use semel_client::TopicPartition;
use semel_operators::engine::{BoxError, EncodedEntry, LocalCopy};
use semel_storage::state::{Lsm, StateDb, StateError, StateSlice};

use super::Setback;
use crate::job::Deployment;
use crate::{Error, ErrorKind, StateStore};

/// Enough for the filters of 10 million keys. What exceeds the cache's share is outside the budget.
const MIN_CACHE_BYTES: usize = 16 << 20;
/// They mostly wait for syncs.
const WRITERS_PER_THREAD: usize = 4;
const MAX_WRITERS: usize = 32;

/// A job's state directory, with a folder named after its store. A job with little state never creates it.
pub(crate) struct LocalState {
    job: Arc<Deployment>,
    dir: PathBuf,
    db: Mutex<Option<Arc<dyn StateDb>>>,
}

impl LocalState {
    /// `None` if the job has nowhere to keep it.
    pub fn of(job: &Arc<Deployment>) -> Option<Self> {
        let dir = job.settings.state_dir.as_ref()?.join(&job.id);
        Some(Self { job: job.clone(), dir, db: Mutex::new(None) })
    }

    /// A place for state that is thrown away. No job's id has a plus.
    pub fn scratch(job: &Arc<Deployment>, name: &str) -> Option<Self> {
        let dir = job.settings.state_dir.as_ref()?.join(format!("{}+{name}", job.id));
        Some(Self { job: job.clone(), dir, db: Mutex::new(None) })
    }

    /// Whether any slice has been saved, in this run or an earlier one.
    pub fn exists(&self) -> bool {
        self.dir.exists()
    }

    fn cache_share(&self) -> usize {
        self.job.settings.state_memory / 8
    }

    /// How much of the budget the store's cache takes.
    pub fn memory_bytes(&self) -> usize {
        self.db.lock().as_ref().map_or(0, |db| db.cached_bytes().min(self.cache_share()))
    }

    /// The copy of one changelog partition.
    pub fn slice(&self, changelog: &TopicPartition) -> Result<DiskCopy, Setback> {
        let db = match &mut *self.db.lock() {
            Some(db) => db.clone(),
            closed => closed.insert(self.open()?).clone(),
        };
        Ok(DiskCopy(Arc::new(Mutex::new(db.slice(&slice_name(changelog))?))))
    }

    /// Deletes what this job has no use for. No start would see if that got ahead of its changelog.
    fn open(&self) -> Result<Arc<dyn StateDb>, Setback> {
        let settings = &self.job.settings;
        let (store, cache_bytes) = (settings.state_store, self.cache_share().max(MIN_CACHE_BYTES));
        let dir = self.dir.join(store.to_string());
        let writers = (settings.threads * WRITERS_PER_THREAD).min(MAX_WRITERS);
        let db: Arc<dyn StateDb> = match store {
            #[cfg(feature = "sled")]
            StateStore::Sled => Arc::new(semel_storage::state::Sled::open(&dir, cache_bytes)?),
            _ => Arc::new(Lsm::open(&dir, cache_bytes, writers)?),
        };
        for other in StateStore::ALL.into_iter().filter(|&other| other != store) {
            remove(&self.dir.join(other.to_string()))?;
        }
        let partitions = self.job.changelogs.iter().flat_map(|topic| &topic.partitions);
        db.retain(&partitions.map(slice_name).collect::<Vec<_>>())?;
        Ok(db)
    }

    /// Closes and deletes the directory. No slice may be in use.
    pub fn discard(&self) -> Result<(), Error> {
        self.db.lock().take();
        remove(&self.dir)
    }
}

fn slice_name(changelog: &TopicPartition) -> String {
    format!("{}/{}", changelog.topic(), changelog.partition())
}

fn remove(dir: &Path) -> Result<(), Error> {
    match std::fs::remove_dir_all(dir) {
        Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
            Err(unusable(format!("cannot delete {}: {error}", dir.display())))
        }
        _ => Ok(()),
    }
}

pub(super) fn unusable(cause: impl Display) -> Error {
    Error::new(ErrorKind::LocalState, cause)
}

impl From<StateError> for Setback {
    fn from(error: StateError) -> Self {
        match error {
            // Deleting the state would cure neither.
            StateError::Full { .. } => Self::Rebuild(Error::new(ErrorKind::DiskFull, error)),
            StateError::Locked { .. } => Self::Fatal(unusable(error)),
            _ => Self::LocalCopy(unusable(error)),
        }
    }
}

/// One slice's copy. The slice reads it and its shard writes it, never at once.
#[derive(Clone)]
pub(crate) struct DiskCopy(Arc<Mutex<Box<dyn StateSlice>>>);

impl DiskCopy {
    pub fn lock(&self) -> MutexGuard<'_, Box<dyn StateSlice>> {
        self.0.lock()
    }
}

impl LocalCopy for DiskCopy {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, BoxError> {
        Ok(self.lock().get(key)?)
    }

    fn scan(
        &self,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Result<Vec<EncodedEntry>, BoxError> {
        Ok(self.lock().scan(start, end, limit)?)
    }
}
