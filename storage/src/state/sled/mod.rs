//! The slices in one sled database.

mod slice;
#[cfg(test)]
mod tests;

use std::fs::{self, File, TryLockError};
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use self::slice::SledSlice;
use super::lock::lock;
use super::{StateDb, StateError, StateSlice};

/// Each version of the format has a folder of its own, so none can misread or wipe another's.
const FORMAT_FOLDER: &str = "format-1";

/// sled splits its cache 256 ways and refuses less.
const MIN_CACHE_BYTES: usize = 64 << 10;

/// sled's threads hold its file lock for a moment after the last handle is dropped.
const RELEASE_POLL: Duration = Duration::from_millis(5);
const RELEASE_POLLS: usize = 400;

/// Slices in sled. Each is read whole when it is opened, and sled takes more memory than its cache.
#[derive(Clone)]
pub struct Sled {
    database: Arc<Database>,
}

struct Database {
    sled: sled::Db,
    dir: PathBuf,
    cache_bytes: usize,
    _lock: File,
}

impl Sled {
    /// Opens or creates the directory. Content that cannot be opened is wiped: it is a cache.
    pub fn open(dir: &Path, cache_bytes: usize) -> Result<Self, StateError> {
        let lock = lock(dir)?;
        let folder = dir.join(FORMAT_FOLDER);
        let config = || {
            let cache_bytes = cache_bytes.max(MIN_CACHE_BYTES) as u64;
            sled::Config::new().path(&folder).cache_capacity(cache_bytes).flush_every_ms(None)
        };
        await_release(&folder);
        let sled = guarded(dir, || config().open()).or_else(|error| {
            tracing::warn!(%error, "discarding local state that cannot be opened");
            fs::remove_dir_all(&folder).map_err(|source| StateError::io(dir, source))?;
            guarded(dir, || config().open())
        })?;
        Ok(Self {
            database: Arc::new(Database { sled, dir: dir.into(), cache_bytes, _lock: lock }),
        })
    }

    fn with<T>(&self, call: impl FnOnce(&sled::Db) -> sled::Result<T>) -> Result<T, StateError> {
        guarded(&self.database.dir, || call(&self.database.sled))
    }

    fn damaged(&self, detail: &str) -> StateError {
        StateError::damaged(&self.database.dir, detail)
    }
}

impl StateDb for Sled {
    fn slice(&self, name: &str) -> Result<Box<dyn StateSlice>, StateError> {
        Ok(Box::new(SledSlice::open(self.clone(), name)?))
    }

    fn retain(&self, names: &[String]) -> Result<(), StateError> {
        SledSlice::retain(self, names)
    }

    fn cached_bytes(&self) -> usize {
        self.database.cache_bytes
    }
}

fn await_release(folder: &Path) {
    let Ok(file) = File::open(folder.join("db")) else { return };
    for _ in 0..RELEASE_POLLS {
        if !matches!(file.try_lock(), Err(TryLockError::WouldBlock)) {
            return;
        }
        thread::sleep(RELEASE_POLL);
    }
}

/// Runs a sled call. sled meets some kinds of damage with a panic, which becomes an error here.
fn guarded<T>(dir: &Path, call: impl FnOnce() -> sled::Result<T>) -> Result<T, StateError> {
    match panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(sled::Error::Io(source))) => Err(StateError::io(dir, source)),
        Ok(Err(error)) => Err(StateError::damaged(dir, error)),
        Err(_) => Err(StateError::damaged(dir, "sled could not make sense of its files")),
    }
}
