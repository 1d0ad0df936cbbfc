//! One shard's slice of a store: a hash table of decoded values, and the logs that undo its changes.

use std::collections::BTreeMap;
use std::hash::{BuildHasher, Hasher};
use std::mem;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use smallvec::SmallVec;

use super::{Format, LocalCopy, State, StoreSlice, WriteEntry};
use crate::StepError;
use crate::error::Cause;

pub(crate) type KeyBytes = SmallVec<[u8; 24]>;

pub(crate) struct Slice<V> {
    /// Entries stay in their slots until the next compaction. A deleted one stays as `None`.
    pub(super) entries: Vec<Entry<V>>,
    pub(super) index: HashTable<Bucket>,
    /// The slots in key order. Built by the first scan, so stores that never scan do not pay for it.
    pub(super) ordered: Option<BTreeMap<KeyBytes, u32>>,
    hasher: RandomState,
    pub(super) format: Format,

    /// What each key held before the open round first changed it.
    pub(super) open: Vec<Before<V>>,
    /// The stamp of the key behind `open[0]`.
    pub(super) open_stamp: u64,
    pub(super) sealed: Vec<Before<V>>,
    savepoint: Savepoint<V>,

    pub(super) copy: Option<Box<dyn LocalCopy>>,
    pub(super) failure: Option<StepError>,
    /// The sum of the entries' `heap_bytes`.
    pub(super) heap_bytes: usize,
    dirty_bytes: usize,
    /// At least the number of entries that are `None`.
    pub(super) deleted: usize,
}

pub(super) struct Entry<V> {
    pub key: KeyBytes,
    pub value: Option<V>,
    /// From `open_stamp` on: the open round changed this entry, and `open[stamp - open_stamp]` undoes it.
    pub stamp: u64,
    pub heap_bytes: u32,
    /// Whether it was looked up since the last eviction.
    pub used: bool,
    /// Whether a scan found it deleted and took it out of `ordered`.
    pub unordered: bool,
}

/// The hash is kept beside the slot so that growing the table does not touch the entries.
#[derive(Clone, Copy)]
pub(super) struct Bucket {
    hash: u32,
    pub slot: u32,
}

pub(super) struct Before<V> {
    pub slot: u32,
    pub value: Option<V>,
}

/// Undoes the changes of one record.
struct Savepoint<V> {
    record: Option<u64>,
    open_len: usize,
    /// Earlier values of keys that were in `open` already.
    overwritten: Vec<Before<V>>,
}

/// The table takes its tags from the top bits of a hash.
#[inline]
fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

impl<V: State> Slice<V> {
    /// The fixed cost of an entry, counting the table's spare room.
    pub(super) const ENTRY_BYTES: usize = size_of::<Entry<V>>() + 2 * size_of::<Bucket>();

    pub fn new(format: Format) -> Self {
        Self {
            format,
            entries: Vec::new(),
            index: HashTable::new(),
            ordered: None,
            hasher: RandomState::default(),
            open: Vec::new(),
            open_stamp: 1,
            sealed: Vec::new(),
            savepoint: Savepoint { record: None, open_len: 0, overwritten: Vec::new() },
            copy: None,
            failure: None,
            heap_bytes: 0,
            dirty_bytes: 0,
            deleted: 0,
        }
    }

    #[inline]
    pub fn get(&mut self, key: &[u8]) -> Option<&V> {
        let hash = self.hash(key);
        let slot = match self.find(hash, key) {
            Some(slot) => slot,
            None if self.copy.is_none() => return None,
            None => self.load(hash, key),
        };
        let entry = &mut self.entries[slot as usize];
        entry.used = true;
        entry.value.as_ref()
    }

    /// Sets or deletes a key, and says whether it had a value.
    #[inline]
    pub fn put(&mut self, key: &[u8], value: Option<V>) -> bool {
        if value.is_none() && self.get(key).is_none() {
            return false;
        }
        let slot = self.slot(key);
        let before = mem::replace(&mut self.entries[slot as usize].value, value);
        let existed = before.is_some();
        self.remember(slot, |_| before);
        existed
    }

    /// Deletes a key, and returns its value.
    pub fn take(&mut self, key: &[u8]) -> Option<V> {
        self.get(key)?;
        self.edit(key).0.take()
    }

    /// The value to change in place, and the key's rank among those that the open round changed.
    #[inline]
    pub fn edit(&mut self, key: &[u8]) -> (&mut Option<V>, usize) {
        let slot = self.slot(key);
        self.remember(slot, Clone::clone);
        let entry = &mut self.entries[slot as usize];
        (&mut entry.value, (entry.stamp - self.open_stamp) as usize)
    }

    /// The keys that the open round changed, by rank, each with its value before the round and now.
    pub fn changes(&self) -> impl Iterator<Item = (&[u8], &Option<V>, &Option<V>)> {
        self.open.iter().map(|before| {
            let entry = &self.entries[before.slot as usize];
            (&entry.key[..], &before.value, &entry.value)
        })
    }

    /// Whether the open round changed a key.
    pub fn is_changed(&self, key: &[u8]) -> bool {
        let slot = self.find(self.hash(key), key);
        slot.is_some_and(|slot| self.entries[slot as usize].stamp >= self.open_stamp)
    }

    /// Makes the changes that follow part of `record`, so that they can be undone apart from the round.
    #[inline]
    pub fn savepoint(&mut self, record: Option<u64>) {
        if self.savepoint.record != record {
            self.savepoint.record = record;
            self.savepoint.open_len = self.open.len();
            self.savepoint.overwritten.clear();
        }
    }

    #[inline]
    pub(super) fn hash(&self, key: &[u8]) -> u32 {
        let mut hasher = self.hasher.build_hasher();
        hasher.write(key);
        hasher.finish() as u32
    }

    #[inline]
    pub(super) fn find(&self, hash: u32, key: &[u8]) -> Option<u32> {
        let matches = |bucket: &Bucket| {
            bucket.hash == hash && *self.entries[bucket.slot as usize].key == *key
        };
        self.index.find(widen(hash), matches).map(|bucket| bucket.slot)
    }

    #[inline]
    fn slot(&mut self, key: &[u8]) -> u32 {
        let hash = self.hash(key);
        self.find(hash, key).unwrap_or_else(|| self.load(hash, key))
    }

    /// Adds the entry for a key that is not in memory, with its confirmed value.
    fn load(&mut self, hash: u32, key: &[u8]) -> u32 {
        let slot = self.insert(hash, key);
        if let Some(copy) = &self.copy {
            let stored = copy.get(key).map_err(|e| StepError::with_cause(Cause::LocalCopy, e));
            if let Err(error) = stored.and_then(|bytes| self.set_decoded(slot, bytes.as_deref())) {
                self.failure.get_or_insert(error);
            }
        }
        slot
    }

    #[inline]
    fn insert(&mut self, hash: u32, key: &[u8]) -> u32 {
        let slot = u32::try_from(self.entries.len()).expect("the budget keeps a slice below 2^32");
        let key = KeyBytes::from_slice(key);
        if let Some(ordered) = &mut self.ordered {
            ordered.insert(key.clone(), slot);
        }
        let (value, used, unordered) = (None, false, false);
        self.entries.push(Entry { key, value, stamp: 0, heap_bytes: 0, used, unordered });
        self.index.insert_unique(widen(hash), Bucket { hash, slot }, |bucket| widen(bucket.hash));
        slot
    }

    /// An entry that may be getting a value. Scans will see it.
    #[inline]
    fn revive(&mut self, slot: u32) -> &mut Entry<V> {
        let entry = &mut self.entries[slot as usize];
        if entry.unordered
            && let Some(ordered) = &mut self.ordered
        {
            ordered.insert(entry.key.clone(), slot);
            entry.unordered = false;
        }
        entry
    }

    pub(super) fn shrink_index(&mut self) {
        self.index.shrink_to(self.entries.len() * 2, |bucket| widen(bucket.hash));
    }

    fn set_decoded(&mut self, slot: u32, bytes: Option<&[u8]>) -> Result<(), StepError> {
        self.revive(slot).value = bytes.map(|bytes| self.format.decode(bytes)).transpose()?;
        self.weigh(slot, bytes);
        Ok(())
    }

    /// Takes a value that owns heap memory to need about twice its encoded size.
    #[inline]
    fn weigh(&mut self, slot: u32, encoded: Option<&[u8]>) {
        let entry = &mut self.entries[slot as usize];
        let key_bytes = if entry.key.spilled() { entry.key.len() + 16 } else { 0 };
        let value_bytes =
            encoded.filter(|_| mem::needs_drop::<V>()).map_or(0, |v| 2 * v.len() + 16);
        self.heap_bytes -= entry.heap_bytes as usize;
        entry.heap_bytes = u32::try_from(key_bytes + value_bytes).unwrap_or(u32::MAX);
        self.heap_bytes += entry.heap_bytes as usize;
        self.deleted += usize::from(encoded.is_none());
    }

    /// Logs what a slot held, if the round or the record would need it to undo a change.
    #[inline]
    fn remember(&mut self, slot: u32, before: impl FnOnce(&Option<V>) -> Option<V>) {
        self.revive(slot).used = true;
        let entry = &mut self.entries[slot as usize];
        if entry.stamp < self.open_stamp {
            let value = before(&entry.value);
            entry.stamp = self.open_stamp + self.open.len() as u64;
            self.dirty_bytes += Self::ENTRY_BYTES + entry.key.len() + entry.heap_bytes as usize;
            self.open.push(Before { slot, value });
        } else if self.savepoint.record.is_some() {
            self.savepoint.overwritten.push(Before { slot, value: before(&entry.value) });
        }
    }

    /// Undoes the open round's first changes to all but its first `keep` keys.
    fn undo_open(&mut self, keep: usize) {
        while self.open.len() > keep
            && let Some(before) = self.open.pop()
        {
            self.deleted += usize::from(before.value.is_none());
            let entry = self.revive(before.slot);
            (entry.value, entry.stamp) = (before.value, 0);
        }
    }
}

impl<V: State> StoreSlice for Slice<V> {
    fn seal(&mut self, write: &mut WriteEntry<'_>) -> Result<(), StepError> {
        assert!(self.sealed.is_empty(), "a round was sealed before the last was confirmed");
        let (mut buffer, mut is_first) = (Vec::new(), true);
        for rank in 0..self.open.len() {
            let slot = self.open[rank].slot;
            let entry = &self.entries[slot as usize];
            let encoded = match &entry.value {
                Some(value) => {
                    self.format.encode(value, &mut buffer)?;
                    if mem::take(&mut is_first) {
                        self.format.check::<V>(&buffer)?;
                    }
                    Some(&buffer[..])
                }
                None => None,
            };
            // A key that came and went within the round was never stored.
            if encoded.is_some() || self.open[rank].value.is_some() {
                write(&entry.key, encoded).map_err(|e| StepError::with_cause(Cause::Program, e))?;
            }
            self.weigh(slot, encoded);
        }
        self.open_stamp += self.open.len() as u64;
        mem::swap(&mut self.open, &mut self.sealed);
        self.savepoint(None);
        self.dirty_bytes = 0;
        Ok(())
    }

    fn confirm(&mut self) {
        self.sealed.clear();
        self.drop_deleted();
    }

    fn undo(&mut self) {
        self.savepoint(None);
        self.undo_open(0);
        mem::swap(&mut self.open, &mut self.sealed);
        self.undo_open(0);
        self.dirty_bytes = 0;
    }

    fn undo_record(&mut self, record: u64) {
        if self.savepoint.record == Some(record) {
            while let Some(before) = self.savepoint.overwritten.pop() {
                self.revive(before.slot).value = before.value;
            }
            self.undo_open(self.savepoint.open_len);
        }
    }

    fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), StepError> {
        let slot = self.slot(key);
        self.set_decoded(slot, value)?;
        self.drop_deleted();
        Ok(())
    }

    fn dump(&self, write: &mut WriteEntry<'_>) -> Result<(), StepError> {
        assert!(self.sealed.is_empty(), "a slice was dumped with a round sealed");
        let mut buffer = Vec::new();
        for entry in &self.entries {
            let confirmed = match entry.stamp.checked_sub(self.open_stamp) {
                Some(rank) => &self.open[rank as usize].value,
                None => &entry.value,
            };
            if let Some(value) = confirmed {
                self.format.encode(value, &mut buffer)?;
                write(&entry.key, Some(&buffer))
                    .map_err(|error| StepError::with_cause(Cause::LocalCopy, error))?;
            }
        }
        Ok(())
    }

    fn attach(&mut self, copy: Box<dyn LocalCopy>) {
        self.copy = Some(copy);
    }

    fn shrink_to(&mut self, bytes: usize) {
        if self.copy.is_some() {
            self.evict(bytes);
        }
    }

    fn entries(&self) -> usize {
        self.entries.len().saturating_sub(self.deleted)
    }

    fn memory_bytes(&self) -> usize {
        self.entries.len() * self.fixed_bytes_per_entry() + self.heap_bytes
    }

    fn dirty_bytes(&self) -> usize {
        self.dirty_bytes
    }

    fn take_failure(&mut self) -> Option<StepError> {
        self.failure.take()
    }
}
