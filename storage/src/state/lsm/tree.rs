//! One slice's tree: how it is opened, read, written and merged.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Bound;
use std::panic::{self, AssertUnwindSafe};
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use lsm_tree::compaction::Leveled;
use lsm_tree::config::{BlockSizePolicy, PinningPolicy};
use lsm_tree::{AbstractTree, AnyTree, Config, Guard, SeqNo, SequenceNumberCounter};
use parking_lot::Mutex;

use super::Resources;
use super::ceiling::Ceiling;
use super::keys::{self, Bucket, LONG_KEY_BYTES, POSITION};
use super::verify::verify;
use crate::state::{Changes, Entry, Position, StateError};

/// No read is of an earlier state, so every replaced value may go.
const LATEST: SeqNo = SeqNo::MAX;
/// Entries are small and are looked up one at a time.
const BLOCK_BYTES: u32 = 2048;
/// With this many runs waiting to be merged, a write waits too.
const MAX_NEW_RUNS: usize = 16;
const TABLE_BYTES_BOUNDS: (u64, u64) = (256 << 10, 64 << 20);

pub(super) struct Tree {
    tree: AnyTree,
    folder: PathBuf,
    merging: Mutex<()>,
    /// Ends a merge after its present step.
    pub is_closing: AtomicBool,
}

impl Tree {
    /// The tree in a folder that exists.
    pub fn recover(resources: &Resources, folder: &Path) -> Result<Self, StateError> {
        verify(folder).map_err(|error| StateError::damaged(folder, error))?;
        Self::open(resources, folder)
    }

    /// Makes a new tree, if the folder does not exist.
    pub fn open(resources: &Resources, folder: &Path) -> Result<Self, StateError> {
        let next = SequenceNumberCounter::default();
        // In parts, filters and indexes go through the cache, so memory does not grow with the tree.
        let config = Config::new(folder, next.clone(), SequenceNumberCounter::default())
            .use_cache(resources.cache.clone())
            .use_descriptor_table(Some(resources.open_tables.clone()))
            .data_block_size_policy(BlockSizePolicy::all(BLOCK_BYTES))
            .filter_block_partitioning_policy(PinningPolicy::all(true))
            .index_block_partitioning_policy(PinningPolicy::all(true));
        let tree = guarded(folder, || config.open())?;
        next.set(tree.get_highest_persisted_seqno().map_or(0, |last| last + 1));
        Ok(Self { tree, folder: folder.into(), merging: Mutex::new(()), is_closing: false.into() })
    }

    pub fn entries(&self) -> usize {
        self.tree.approximate_len()
    }

    /// What the last write ended with, if it left the tree complete.
    pub fn position(&self) -> Result<Option<(Position, Ceiling)>, StateError> {
        let stored = guarded(&self.folder, || self.tree.get(POSITION, LATEST))?;
        let parts = stored.as_ref().and_then(|bytes| bytes.split_first_chunk());
        Ok(parts.map(|(position, rest)| (Position::from_bytes(position), Ceiling::decode(rest))))
    }

    pub fn get(&self, key: &[u8], buffer: &mut Vec<u8>) -> Result<Option<Vec<u8>>, StateError> {
        guarded(&self.folder, || match keys::split(key).1 {
            None => Ok(self.tree.get(keys::stored(key, buffer), LATEST)?.map(|it| it.to_vec())),
            Some(rest) => Ok(self.bucket(keys::stored(key, buffer))?.remove(rest)),
        })
    }

    fn bucket(&self, stored_key: &[u8]) -> lsm_tree::Result<Bucket> {
        self.tree.get(stored_key, LATEST)?.map_or(Ok(Bucket::new()), |bytes| keys::decode(&bytes))
    }

    pub fn scan(
        &self,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Result<Vec<Entry>, StateError> {
        let mut found = Vec::new();
        if limit == 0 || end.is_some_and(|end| end <= start) {
            return Ok(found);
        }
        let (mut lower, mut upper) = (Vec::new(), Vec::new());
        let lower = Bound::Included(keys::stored(start, &mut lower));
        // The end's own bucket may have keys before it.
        let upper = end.map(|end| Bound::Included(keys::stored(end, &mut upper)));
        let bounds = (lower, upper.unwrap_or(Bound::Excluded(POSITION)));
        let in_range = |(key, _): &Entry| start <= &key[..] && end.is_none_or(|end| &key[..] < end);
        guarded(&self.folder, || {
            for stored in self.tree.range::<&[u8], _>(bounds, LATEST, None) {
                let (key, value) = stored.into_inner()?;
                let key = &key[1..];
                if key.len() < LONG_KEY_BYTES {
                    found.extend(Some((key.to_vec(), value.to_vec())).filter(in_range));
                } else {
                    let whole = |(rest, value): Entry| ([key, &rest].concat(), value);
                    found.extend(keys::decode(&value)?.into_iter().map(whole).filter(in_range));
                }
                if found.len() >= limit {
                    break;
                }
            }
            found.truncate(limit);
            Ok(found)
        })
    }

    /// Adds one run of tables, durably. A crash leaves all of it or none.
    pub fn write(
        &self,
        changes: &Changes,
        position: Option<(Position, Ceiling)>,
    ) -> Result<(), StateError> {
        if self.tree.l0_run_count() >= MAX_NEW_RUNS {
            drop(self.merging.lock());
        }
        guarded(&self.folder, || {
            let (mut run, mut buffer) = (self.tree.ingestion()?, Vec::new());
            let mut changes = changes.iter().peekable();
            while let Some(&(key, value)) = changes.peek() {
                let ((head, rest), stored_key) = (keys::split(key), keys::stored(key, &mut buffer));
                let mut put = |value: Option<&[u8]>| match value {
                    Some(value) => run.write(stored_key, value),
                    None => run.write_tombstone(stored_key),
                };
                if rest.is_none() {
                    changes.next();
                    put(value)?;
                    continue;
                }
                let mut bucket = self.bucket(stored_key)?;
                while let Some((key, value)) = changes.next_if(|(key, _)| key.starts_with(head)) {
                    match value {
                        Some(value) => bucket.insert(key[head.len()..].into(), value.into()),
                        None => bucket.remove(&key[head.len()..]),
                    };
                }
                put(Some(&keys::encode(&bucket)?[..]).filter(|_| !bucket.is_empty()))?;
            }
            match position {
                Some((position, ceiling)) => {
                    run.write(POSITION, [&position.to_bytes()[..], &ceiling.encode()].concat())?
                }
                None => run.write_tombstone(POSITION)?,
            }
            run.finish()
        })
    }

    /// Merges until fewer than `new_runs` are unmerged and every level is within its size, unless
    /// another thread is at it.
    pub fn merge(&self, new_runs: u8) -> Result<(), StateError> {
        let Some(_alone) = self.merging.try_lock() else { return Ok(()) };
        // The first level has a few tables, and is rewritten by each merge of new runs. The least is
        // rewritten in all if its size is the geometric mean of theirs and the tree's.
        let (least, most) = TABLE_BYTES_BOUNDS;
        let table_bytes = (self.tree.disk_space().isqrt() * 180).clamp(least, most);
        let levels = Leveled::default().with_l0_threshold(new_runs);
        let levels = Arc::new(levels.with_table_target_size(table_bytes));
        guarded(&self.folder, || {
            let shape =
                || (0..7).map(|level| self.tree.level_table_count(level)).collect::<Vec<_>>();
            while !self.is_closing.load(Ordering::Relaxed) {
                let before = shape();
                self.tree.compact(levels.clone(), LATEST)?;
                if shape() == before {
                    break;
                }
            }
            Ok(())
        })
    }
}

/// Deletes a tree, or whatever is in its place, durably.
pub(super) fn remove(path: &Path) -> Result<(), StateError> {
    let removed = if path.is_dir() { fs::remove_dir_all(path) } else { fs::remove_file(path) };
    let sync_parent = || match path.parent().filter(|_| cfg!(unix)) {
        Some(parent) => File::open(parent)?.sync_all(),
        None => Ok::<_, io::Error>(()),
    };
    match removed.and_then(|()| sync_parent()) {
        Err(error) if error.kind() != ErrorKind::NotFound => Err(StateError::io(path, error)),
        _ => Ok(()),
    }
}

/// Runs a call of `lsm-tree`, which meets a few surprises with a panic.
fn guarded<T>(folder: &Path, call: impl FnOnce() -> lsm_tree::Result<T>) -> Result<T, StateError> {
    match panic::catch_unwind(AssertUnwindSafe(call)) {
        Ok(Ok(value)) => Ok(value),
        Ok(Err(lsm_tree::Error::Io(source))) => Err(StateError::io(folder, source)),
        Ok(Err(error)) => Err(StateError::damaged(folder, error)),
        Err(_) => Err(StateError::damaged(folder, "its files make no sense")),
    }
}
