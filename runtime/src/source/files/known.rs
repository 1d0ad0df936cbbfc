//! The files that have been loaded into a topic, wholly or in part.

use std::collections::{BTreeSet, HashMap};
use std::ops::Index;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::disk::{Identity, OpenFile, Stamp};
use super::text::Position;
use crate::source::{FILE_PREFIX, decode_position};

/// Among files with the same first record, only the latest are thought of as the original of a copy.
const MAX_ORIGINALS: usize = 16;

pub(super) type Id = usize;

/// What is stored for a file. Format 1 had only the position, under a key with the file's path.
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Entry {
    #[serde(skip)]
    pub key: Vec<u8>,
    /// It came with an imported job, and the topic has none of its records.
    #[serde(skip)]
    pub is_imported: bool,
    #[serde(flatten)]
    pub position: Position,
    /// The fingerprints after 1, 2, 4, 8 and so on records.
    pub marks: Vec<u64>,
    pub partition: Option<usize>,
    /// Canonical. A rotated file keeps its path until another file has taken that over.
    #[serde(with = "path_bytes")]
    pub path: PathBuf,
    /// The link that it was last read through, which may point elsewhere by now.
    #[serde(with = "path_bytes")]
    pub link: PathBuf,
    pub is_replaced: bool,
    pub identity: Option<Identity>,
    /// Those of its file when that was last opened. A file that is older cannot hold later records.
    pub modified_ns: Option<u64>,
    pub length: u64,
}

impl Entry {
    /// The hash of its first record.
    pub fn first(&self) -> Option<u64> {
        self.marks.first().copied()
    }

    /// Whether this is its file, as it was when it was last opened.
    pub fn is_untouched(&self, file: Stamp) -> bool {
        (Some(file.identity), file.modified_ns, file.length)
            == (self.identity, self.modified_ns, self.length)
    }
}

#[derive(Default)]
pub(super) struct Known {
    entries: Vec<Entry>,
    partitions: usize,
    /// Those that are not replaced. The last counts.
    by_path: HashMap<PathBuf, Vec<Id>>,
    by_link: HashMap<PathBuf, BTreeSet<Id>>,
    by_identity: HashMap<Identity, Id>,
    /// With the most records that any of them has.
    by_first: HashMap<Option<u64>, (Vec<Id>, u64)>,
    by_fingerprint: BTreeSet<(u64, Id)>,
    hidden: Vec<Id>,
    /// Files that had no record when they were first seen. Any file would go on from such a position, so they are
    /// kept apart.
    pub blank: HashMap<PathBuf, Entry>,
}

impl Known {
    /// `partition_of` gives the partition of a key, which is where format 1 put a file.
    pub fn new(
        stored: &HashMap<Vec<u8>, Vec<u8>>,
        imported: &HashMap<Vec<u8>, Vec<u8>>,
        partitions: usize,
        partition_of: impl Fn(&[u8]) -> usize,
    ) -> Result<Self, String> {
        // Once records are added, an imported position is stored with the others, under a key of its own.
        let imported =
            imported.iter().map(|(key, it)| ([key, &b"\0imported"[..]].concat(), it, true));
        let imported = imported.filter(|(key, ..)| !stored.contains_key(key));
        let mut entries = Vec::new();
        for (key, json, is_imported) in
            stored.iter().map(|(key, it)| (key.clone(), it, false)).chain(imported)
        {
            let mut entry: Entry = decode_position(json)?;
            let original = key.split(|&byte| byte == 0).next().unwrap_or_default();
            if entry.path.as_os_str().is_empty() {
                entry.path =
                    path_bytes::path(original.strip_prefix(FILE_PREFIX).unwrap_or_default());
            }
            entry.partition =
                Some(entry.partition.unwrap_or_else(|| partition_of(original)) % partitions);
            entries.push(Entry { key, is_imported, ..entry });
        }
        entries.sort_by_cached_key(|it| (!it.is_replaced, it.position.records, it.key.clone()));
        let mut known = Self { partitions, ..Self::default() };
        for entry in entries {
            match entry.position.records {
                0 if entry.identity.is_some() => _ = known.blank.insert(entry.path.clone(), entry),
                _ => _ = known.set(None, entry),
            }
        }
        Ok(known)
    }

    pub fn at(&self, path: &Path) -> Option<Id> {
        self.by_path.get(path)?.last().copied()
    }

    pub fn linked_from(&self, link: &Path) -> impl Iterator<Item = &Entry> {
        self.by_link.get(link).into_iter().flatten().map(|&id| &self[id])
    }

    /// The entry to store for a file without records, if nothing is known of its path.
    pub fn put_blank(&mut self, file: &OpenFile) -> Option<Entry> {
        let (path, Stamp { identity, modified_ns, .. }) = (file.path.clone(), file.stamp);
        if self.at(&path).is_some() || self.blank.contains_key(&path) {
            return None;
        }
        let key = [FILE_PREFIX, b"\0blank\0", path.as_os_str().as_encoded_bytes()].concat();
        let entry = Entry { key, path, identity: Some(identity), modified_ns, ..Entry::default() };
        self.blank.insert(entry.path.clone(), entry.clone());
        Some(entry)
    }

    pub fn with_identity(&self, identity: Identity) -> Option<Id> {
        self.by_identity.get(&identity).copied().filter(|&id| self[id].identity == Some(identity))
    }

    pub fn starting_with(&self, first: u64) -> impl Iterator<Item = Id> {
        self.by_first
            .get(&Some(first))
            .into_iter()
            .flat_map(|it| it.0.iter().rev().take(MAX_ORIGINALS))
            .copied()
    }

    /// How many of a file's records must be read to know whether it starts with all those of another.
    pub fn reach(&self, first: u64) -> u64 {
        [Some(first), None]
            .iter()
            .filter_map(|it| Some(self.by_first.get(it)?.1))
            .max()
            .unwrap_or(0)
    }

    pub fn ending_at(&self, position: Position) -> impl Iterator<Item = Id> {
        let fingerprint = position.fingerprint;
        self.by_fingerprint.range((fingerprint, 0)..=(fingerprint, Id::MAX)).map(|it| it.1)
    }

    /// Leaves out of [`ending_at`](Self::ending_at) an entry whose own file was just seen. Otherwise each of many
    /// equal files would be compared with all the others.
    pub fn hide(&mut self, id: Id) {
        self.by_fingerprint.remove(&(self[id].position.fingerprint, id));
        self.hidden.push(id);
    }

    pub fn reveal(&mut self, id: Id) {
        self.by_fingerprint.insert((self[id].position.fingerprint, id));
    }

    pub fn reveal_all(&mut self) {
        std::mem::take(&mut self.hidden).into_iter().for_each(|id| self.reveal(id));
    }

    /// Its key comes from its content, so of two loads that find the file at once, only one can commit.
    ///
    /// It follows the last file of its path in that one's partition, and other files take the partitions in turn.
    /// Which records are late depends on which files share a partition, and must not depend on where they lie.
    pub fn new_entry(&self, path: &Path, first: u64) -> Entry {
        let count = self.by_first.get(&Some(first)).map_or(0, |it| it.0.len());
        let key = [FILE_PREFIX, format!("\0{first:016x}-{count}").as_bytes()].concat();
        let in_turn = Some(self.entries.len() % self.partitions);
        Entry {
            key,
            partition: self.at(path).map_or(in_turn, |id| self[id].partition),
            ..Entry::default()
        }
    }

    /// Returns the entry's id, and the entries that have changed: it, and those that it replaces at its path.
    pub fn put(&mut self, id: Option<Id>, entry: Entry) -> (Id, Vec<Entry>) {
        let id = self.set(id, entry);
        let mut changed = vec![self[id].clone()];
        if !self[id].is_replaced {
            let others = self.by_path.insert(self[id].path.clone(), vec![id]).unwrap_or_default();
            for other in others.into_iter().filter(|other| *other != id) {
                self.entries[other].is_replaced = true;
                changed.push(self[other].clone());
            }
        }
        (id, changed)
    }

    fn set(&mut self, id: Option<Id>, entry: Entry) -> Id {
        let is_new = id.is_none();
        let id = id.unwrap_or(self.entries.len());
        self.entries.resize_with(self.entries.len().max(id + 1), Entry::default);
        let old = std::mem::replace(&mut self.entries[id], entry);
        let entry = &self.entries[id];
        self.by_fingerprint.remove(&(old.position.fingerprint, id));
        self.by_fingerprint.insert((entry.position.fingerprint, id));
        self.by_path.entry(old.path.clone()).and_modify(|ids| ids.retain(|it| *it != id));
        if !entry.is_replaced {
            self.by_path.entry(entry.path.clone()).or_default().push(id);
        }
        if !entry.link.as_os_str().is_empty() {
            self.by_link.entry(entry.link.clone()).or_default().insert(id);
        }
        self.by_identity.extend(entry.identity.map(|identity| (identity, id)));
        let (ids, reach) = self.by_first.entry(entry.first()).or_default();
        ids.extend((is_new || old.first() != entry.first()).then_some(id));
        *reach = entry.position.records.max(*reach);
        id
    }
}

impl Index<Id> for Known {
    type Output = Entry;

    fn index(&self, id: Id) -> &Entry {
        &self.entries[id]
    }
}

/// Serde refuses a path that is not UTF-8.
mod path_bytes {
    use std::path::{Path, PathBuf};

    use serde::{Deserialize, Deserializer, Serializer};

    pub fn serialize<S: Serializer>(path: &Path, out: S) -> Result<S::Ok, S::Error> {
        out.serialize_bytes(path.as_os_str().as_encoded_bytes())
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(input: D) -> Result<PathBuf, D::Error> {
        Ok(path(&Vec::deserialize(input)?))
    }

    #[cfg(unix)]
    pub fn path(bytes: &[u8]) -> PathBuf {
        <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(bytes).into()
    }

    #[cfg(not(unix))]
    pub fn path(bytes: &[u8]) -> PathBuf {
        String::from_utf8_lossy(bytes).into_owned().into()
    }
}
