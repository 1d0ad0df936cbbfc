use std::collections::BTreeSet;
use std::fs::{self, File, TryLockError};
use std::io::ErrorKind;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, thread};

use parking_lot::{Mutex, MutexGuard};

use super::{StateError, StateSlice};

/// Each version of the format has a folder of its own, so none can misread or wipe another's.
pub(super) const FORMAT_FOLDER: &str = "format-1";

/// sled splits its cache 256 ways and refuses less.
const MIN_CACHE_BYTES: usize = 64 << 10;

/// sled's threads hold its file lock for a moment after the last handle is dropped.
const RELEASE_POLL: Duration = Duration::from_millis(5);
const RELEASE_POLLS: usize = 400;

/// A directory of state slices. It stays locked until it and all its slices are dropped.
#[derive(Clone)]
pub struct StateDb {
    shared: Arc<Shared>,
}

struct Shared {
    sled: sled::Db,
    dir: PathBuf,
    verified_slices: Mutex<BTreeSet<Arc<[u8]>>>,
    _lock: File,
}

impl StateDb {
    /// Opens or creates the directory. Content that cannot be opened is wiped: it is a cache.
    pub fn open(dir: impl AsRef<Path>, cache_bytes: usize) -> Result<Self, StateError> {
        let dir = dir.as_ref();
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
        let verified_slices = Mutex::default();
        Ok(Self {
            shared: Arc::new(Shared { sled, dir: dir.into(), verified_slices, _lock: lock }),
        })
    }

    /// The slice of this name. A new one is empty and has no position.
    pub fn slice(&self, name: impl AsRef<str>) -> StateSlice {
        StateSlice::new(self.clone(), name.as_ref())
    }

    /// Makes every change so far durable. Without it, a crash may leave an earlier state.
    pub fn flush(&self) -> Result<(), StateError> {
        self.with(|sled| sled.flush().map(drop))
    }

    pub(super) fn with<T>(
        &self,
        operation: impl FnOnce(&sled::Db) -> sled::Result<T>,
    ) -> Result<T, StateError> {
        guarded(&self.shared.dir, || operation(&self.shared.sled))
    }

    /// The slices whose digest has been checked. Writers hold this too, one at a time, as sled
    /// would have them anyway.
    pub(super) fn verified_slices(&self) -> MutexGuard<'_, BTreeSet<Arc<[u8]>>> {
        self.shared.verified_slices.lock()
    }

    pub(super) fn damaged(&self, detail: &str) -> StateError {
        StateError::damaged(&self.shared.dir, detail)
    }
}

impl fmt::Debug for StateDb {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("StateDb").field(&self.shared.dir).finish()
    }
}

/// Our own lock tells a directory in use, which must be left alone, from a broken one.
fn lock(dir: &Path) -> Result<File, StateError> {
    let io = |source| StateError::io(dir, source);
    fs::create_dir_all(dir).map_err(io)?;
    let file = File::create(dir.join("lock")).map_err(io)?;
    match file.try_lock() {
        Ok(()) => Ok(file),
        Err(TryLockError::WouldBlock) => Err(StateError::Locked { dir: dir.into() }),
        Err(TryLockError::Error(source)) => Err(io(source)),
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
        Ok(Err(sled::Error::Io(source))) if source.kind() != ErrorKind::UnexpectedEof => {
            Err(StateError::io(dir, source))
        }
        Ok(Err(error)) => Err(StateError::damaged(dir, error)),
        Err(_) => Err(StateError::damaged(dir, "sled could not make sense of its files")),
    }
}
