//! A job's local state: copies of the slices that outgrew their memory, and snapshots of the others.

use std::fmt::Display;
use std::path::PathBuf;

use parking_lot::Mutex;
use semel_client::TopicPartition;
use semel_operators::engine::{BoxError, EncodedEntry, LocalCopy};
use semel_storage::state::{StateDb, StateSlice};

use super::Setback;
use crate::{Error, ErrorKind};

const COPIES: &str = "spilled";

/// A job's state directory. A job with little state never creates it.
pub(crate) struct LocalState {
    dir: PathBuf,
    pub cache_bytes: usize,
    db: Mutex<Option<StateDb>>,
}

impl LocalState {
    pub fn new(dir: PathBuf, cache_bytes: usize) -> Self {
        Self { dir, cache_bytes, db: Mutex::new(None) }
    }

    pub fn exists(&self) -> bool {
        self.dir.exists()
    }

    /// Whether any slice has spilled, in this run or an earlier one.
    pub fn has_copies(&self) -> bool {
        self.dir.join(COPIES).exists()
    }

    pub fn snapshot_path(&self, changelog: &TopicPartition) -> PathBuf {
        self.dir.join("snapshots").join(format!("{}-{}", changelog.topic(), changelog.partition()))
    }

    pub fn is_open(&self) -> bool {
        self.db.lock().is_some()
    }

    /// The copy of one changelog partition.
    pub fn slice(&self, changelog: &TopicPartition) -> Result<StateSlice, Error> {
        let mut db = self.db.lock();
        let db = match &mut *db {
            Some(db) => db,
            closed => closed
                .insert(StateDb::open(self.dir.join(COPIES), self.cache_bytes).map_err(unusable)?),
        };
        Ok(db.slice(format!("{}/{}", changelog.topic(), changelog.partition())))
    }

    /// Shortens the changelog's tail that a restart has to read.
    pub fn flush(&self) -> Result<(), Setback> {
        let db = self.db.lock().clone();
        db.map_or(Ok(()), |db| db.flush().map_err(damaged))
    }

    /// Closes and deletes the directory. No slice may be in use.
    pub fn discard(&self) -> Result<(), Error> {
        self.db.lock().take();
        match std::fs::remove_dir_all(&self.dir) {
            Err(error) if error.kind() != std::io::ErrorKind::NotFound => {
                Err(unusable(format!("cannot delete {}: {error}", self.dir.display())))
            }
            _ => Ok(()),
        }
    }
}

fn unusable(cause: impl Display) -> Error {
    Error::new(ErrorKind::LocalState, cause)
}

pub(super) fn damaged(cause: impl Display) -> Setback {
    Setback::LocalCopy(unusable(cause))
}

/// Lets a store read from its copy.
pub(super) struct CopyReader(pub StateSlice);

impl LocalCopy for CopyReader {
    fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, BoxError> {
        Ok(self.0.get(key)?)
    }

    fn scan(&self, start: &[u8], limit: usize) -> Result<Vec<EncodedEntry>, BoxError> {
        Ok(self.0.scan(start, limit)?)
    }
}

/// Changes on their way to a copy, in one allocation.
#[derive(Default)]
pub(super) struct Changes {
    bytes: Vec<u8>,
    lengths: Vec<(usize, Option<usize>)>,
}

impl Changes {
    pub fn push(&mut self, key: &[u8], value: Option<&[u8]>) {
        self.bytes.extend_from_slice(key);
        self.bytes.extend_from_slice(value.unwrap_or_default());
        self.lengths.push((key.len(), value.map(<[u8]>::len)));
    }

    pub fn size(&self) -> usize {
        self.bytes.len() + size_of_val(&self.lengths[..])
    }

    pub fn iter(&self) -> impl Iterator<Item = (&[u8], Option<&[u8]>)> {
        let mut rest = &self.bytes[..];
        let mut next = move |len| rest.split_off(..len).expect("lengths match bytes");
        self.lengths.iter().map(move |&(key, value)| (next(key), value.map(&mut next)))
    }
}
