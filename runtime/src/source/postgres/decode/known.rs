//! The last record of each of a topic's keys, in bounded memory.
//!
//! It is a scratch copy that one session fills from the topic and then keeps up with its own writes. So it
//! may run ahead of what is committed: after any failure it is thrown away.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::path::PathBuf;
use std::sync::Arc;

use bincode::config::standard;
use parking_lot::Mutex;
use semel_operators::Header;
use semel_operators::engine::UNREADABLE;
use semel_storage::state::{Changes, Lsm, StateDb, StateError, StateSlice};

use crate::source::postgres::fault::Fault;
use crate::{Error, ErrorKind};

const MEMORY_BYTES: usize = if cfg!(test) { 12 << 10 } else { 8 << 20 };
const CACHE_BYTES: usize = 16 << 20;
/// What an entry costs in memory besides its bytes.
const ENTRY_BYTES: usize = 96;
const PAGE_ENTRIES: usize = 64;

/// A record without its key.
pub(crate) struct Known {
    /// Whether this session has written it, or found it in its copy.
    pub is_seen: bool,
    headers: Vec<(String, Option<Vec<u8>>)>,
    pub value: Vec<u8>,
}

impl Known {
    pub fn new(value: &[u8], headers: &[Header<'_>]) -> Self {
        let headers = headers.iter().map(|&(name, value)| (name.into(), value.map(Vec::from)));
        Self { is_seen: true, headers: headers.collect(), value: value.into() }
    }

    pub fn headers(&self) -> Vec<Header<'_>> {
        self.headers.iter().map(|(name, value)| (name.as_str(), value.as_deref())).collect()
    }

    pub fn is_unreadable(&self) -> bool {
        self.headers.iter().any(|(name, _)| name == UNREADABLE)
    }

    fn decode(bytes: &[u8]) -> Result<Self, Fault> {
        let decoded = bincode::decode_from_slice(bytes, standard()).map_err(local)?;
        let ((is_seen, headers, value), _) = decoded;
        Ok(Self { is_seen, headers, value })
    }
}

/// A directory that is opened when the first table outgrows its memory. Without one, all stays in memory.
#[derive(Clone)]
pub(crate) struct Scratch(Arc<(Option<PathBuf>, Mutex<Option<Lsm>>)>);

impl Scratch {
    pub fn new(directory: Option<PathBuf>) -> Self {
        Self(Arc::new((directory, Mutex::new(None))))
    }

    fn slice(&self, name: &str) -> Result<Option<Box<dyn StateSlice>>, StateError> {
        let (Some(directory), db) = &*self.0 else { return Ok(None) };
        let db = &mut *db.lock();
        let db = match db {
            Some(db) => db,
            None => {
                let opened = Lsm::open(directory, CACHE_BYTES, 1)?;
                // What a crash has left.
                opened.retain(&[])?;
                db.insert(opened)
            }
        };
        let mut slice = db.slice(name)?;
        slice.clear()?;
        Ok(Some(slice))
    }
}

pub(crate) struct KnownRows {
    scratch: Scratch,
    name: String,
    /// Newer than the disk. `None` hides a key there.
    memory: BTreeMap<Vec<u8>, Option<Vec<u8>>>,
    bytes: usize,
    disk: Option<Box<dyn StateSlice>>,
}

impl KnownRows {
    pub fn new(scratch: &Scratch, name: &str) -> Self {
        Self {
            scratch: scratch.clone(),
            name: name.into(),
            memory: BTreeMap::new(),
            bytes: 0,
            disk: None,
        }
    }

    pub fn get(&mut self, key: &[u8]) -> Result<Option<Known>, Fault> {
        match (self.memory.get(key), &mut self.disk) {
            (Some(entry), _) => entry.as_deref().map(Known::decode).transpose(),
            (None, Some(disk)) => disk.get(key)?.as_deref().map(Known::decode).transpose(),
            (None, None) => Ok(None),
        }
    }

    pub fn set(
        &mut self,
        (key, value): (&[u8], Option<&[u8]>),
        headers: &[Header<'_>],
        is_seen: bool,
    ) -> Result<(), Fault> {
        let entry =
            value.map(|value| bincode::encode_to_vec((is_seen, headers, value), standard()));
        let entry = entry.transpose().map_err(local)?;
        let size =
            |it: &Option<Vec<u8>>| ENTRY_BYTES + key.len() + it.as_ref().map_or(0, Vec::capacity);
        let old = match entry.is_none() && self.disk.is_none() {
            true => self.memory.remove(key),
            false => {
                self.bytes += size(&entry);
                self.memory.insert(key.into(), entry)
            }
        };
        self.bytes -= old.as_ref().map_or(0, size);
        if self.bytes > MEMORY_BYTES {
            if self.disk.is_none() {
                self.disk = self.scratch.slice(&self.name)?;
            }
            self.spill()?;
        }
        Ok(())
    }

    /// The next few entries in key order. Between pages, only keys that have been given may be changed.
    pub fn page(&mut self, after: Option<&[u8]>) -> Result<Vec<(Vec<u8>, Known)>, Fault> {
        if after.is_none() {
            self.spill()?;
        }
        let start = after.map_or(Vec::new(), |key| [key, &[0]].concat());
        let entries = match &mut self.disk {
            Some(disk) => disk.scan(&start, None, PAGE_ENTRIES)?,
            None => (self.memory.range((Bound::Included(start), Bound::Unbounded)))
                .filter_map(|(key, entry)| Some((key.clone(), entry.clone()?)))
                .take(PAGE_ENTRIES)
                .collect(),
        };
        entries.into_iter().map(|(key, entry)| Ok((key, Known::decode(&entry)?))).collect()
    }

    fn spill(&mut self) -> Result<(), Fault> {
        let Some(disk) = self.disk.as_mut().filter(|_| !self.memory.is_empty()) else {
            return Ok(());
        };
        let mut changes = Changes::default();
        for (key, entry) in std::mem::take(&mut self.memory) {
            changes.push(&key, entry.as_deref());
        }
        self.bytes = 0;
        Ok(disk.apply(changes, None)?)
    }
}

impl Drop for KnownRows {
    fn drop(&mut self) {
        // It only frees space, and the next session clears the directory anyway.
        let _ = self.disk.as_mut().map(|disk| disk.clear());
    }
}

fn local(cause: impl std::fmt::Display) -> Fault {
    Fault::Fatal(Error::new(
        ErrorKind::LocalState,
        format!("cannot keep a table's earlier rows: {cause}"),
    ))
}

impl From<StateError> for Fault {
    fn from(error: StateError) -> Self {
        match error {
            // The last session's thread may still have the lock.
            StateError::Full { .. } | StateError::Locked { .. } => Self::Away(error.to_string()),
            _ => local(error),
        }
    }
}
