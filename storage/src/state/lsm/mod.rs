//! The default store: for each slice a tree of `lsm-tree`, the engine under fjall, in a folder of its own.
//!
//! The changelog is the write-ahead log and the job's memory is the write buffer, so a tree needs neither
//! fjall's journal nor a memtable. Changes arrive sorted, and go straight into a new table.

mod ceiling;
mod keys;
mod slice;
#[cfg(test)]
mod tests;
mod tree;
mod verify;

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use lsm_tree::{Cache, DescriptorTable};

use self::slice::LsmSlice;
use super::lock::lock;
use super::{StateDb, StateError, StateSlice};
use crate::checksum::crc32c;
use crate::file_limit;

/// Each version of the format has a folder of its own, so none can misread or wipe another's.
const FORMAT_FOLDER: &str = "format-1";
/// Leaves room for a checksum within the 255 bytes of a file's name.
const MAX_NAME_CHARS: usize = 200;

/// Slices in sorted files. They open at once whatever their size, and need no memory but the cache.
pub struct Lsm(Arc<Resources>);

struct Resources {
    folder: PathBuf,
    cache: Arc<Cache>,
    open_tables: Arc<DescriptorTable>,
    /// How many more threads may write in the background.
    spare_threads: AtomicUsize,
    _lock: File,
}

impl Lsm {
    /// Opens or creates the directory. Up to `threads` write in the background, and beyond that the
    /// callers do the work.
    pub fn open(dir: &Path, cache_bytes: usize, threads: usize) -> Result<Self, StateError> {
        Ok(Self(Arc::new(Resources {
            _lock: lock(dir)?,
            folder: dir.join(FORMAT_FOLDER),
            cache: Arc::new(Cache::with_capacity_bytes(cache_bytes as u64)),
            open_tables: Arc::new(DescriptorTable::new(file_limit::share())),
            spare_threads: threads.into(),
        })))
    }

    /// The checksum keeps names apart that differ only in case, or in what is cut or replaced.
    fn folder_of(&self, name: &str) -> PathBuf {
        let plain = |c: char| if c.is_ascii_alphanumeric() || c == '.' { c } else { '-' };
        let readable: String = name.chars().take(MAX_NAME_CHARS).map(plain).collect();
        self.0.folder.join(format!("{readable}-{:08x}", crc32c(name.as_bytes())))
    }
}

impl StateDb for Lsm {
    fn slice(&self, name: &str) -> Result<Box<dyn StateSlice>, StateError> {
        Ok(Box::new(LsmSlice::open(self.0.clone(), self.folder_of(name))))
    }

    fn retain(&self, names: &[String]) -> Result<(), StateError> {
        let wanted: std::collections::BTreeSet<_> =
            names.iter().map(|name| self.folder_of(name)).collect();
        let found = fs::read_dir(&self.0.folder).into_iter().flatten().flatten();
        let mut unwanted = found.map(|entry| entry.path()).filter(|it| !wanted.contains(it));
        unwanted.try_for_each(|path| tree::remove(&path))
    }

    fn cached_bytes(&self) -> usize {
        self.0.cache.size() as usize
    }
}
