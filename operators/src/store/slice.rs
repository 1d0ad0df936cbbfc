//! One shard's slice of a store: a hash table of decoded values, and the logs that undo its changes.

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, Hasher};
use std::mem;
use std::sync::LazyLock;

use foldhash::fast::RandomState;
use hashbrown::HashTable;

use super::copy::RECORD_BYTES;
use super::covered::Covered;
use super::entry::{COPIED, Entry, KeyBytes, UNORDERED, USED, VOID};
use super::evicted::Evicted;
use super::format::{UNTIMED, heap_bytes, written_ms};
use super::order::{Sorted, same};
use super::scan::MAX_PAGE_ENTRIES;
use super::snapshot::Snapshot;
use super::wipe::Wipes;
use super::{EncodedEntry, Format, LocalCopy, SliceStats, State, StoreSlice, WriteEntry};
use crate::StepError;
use crate::record::append;

pub(crate) struct Slice<V> {
    /// Entries stay in their slots until the next compaction. A deleted one stays as `None`.
    pub(super) entries: Vec<Entry<V>>,
    pub(super) index: HashTable<Bucket>,
    /// The slots in key order. Built by the first scan, so stores that never scan do not pay for it.
    pub(super) ordered: Option<BTreeMap<Sorted, u32>>,
    /// The slots before this have yet to be put in that order.
    pub(super) unsorted: usize,
    /// Whether the order goes when the queries that are under way have ended.
    pub(super) is_order_borrowed: bool,
    pub(super) snapshots: Vec<Snapshot<V>>,
    pub(super) format: Format,

    /// What each key held before the open round first changed it.
    pub(super) open: Vec<Before<V>>,
    /// The time of writing that the next seal stores with each value.
    pub writes_at_ms: i64,
    pub(super) sealed: Vec<Before<V>>,
    /// How much of `sealed` is from before the present segment.
    earlier_sealed: usize,
    savepoint: Savepoint<V>,

    pub(super) copy: Option<Box<dyn LocalCopy>>,
    pub(super) held: Held,
    /// If set, it has every key that only the copy has.
    pub(super) evicted: Option<Evicted>,
    pub(super) covered: Covered,
    pub(super) wipes: Wipes,
    /// The slots that have changed since the copy was last saved.
    pub(super) unsaved: Vec<u32>,
    pub(super) tail_bytes: usize,
    pub(super) failure: Option<StepError>,
    /// The sum of the entries' heaps, and the part of it that is their keys'.
    pub(super) heap_bytes: usize,
    pub(super) key_heap_bytes: usize,
    /// The average heap of the values that the last round sealed.
    last_heap_bytes: usize,
    pub(super) dirty_bytes: usize,
    /// How many entries are marked [`VOID`].
    pub(super) void: usize,
    /// A sweep has yet to look at the slots before this.
    pub(super) unswept: usize,
    lookups: u64,
    pub(super) misses: u64,
}

/// The hash is kept beside the slot so that growing the table does not touch the entries.
#[derive(Clone, Copy)]
pub(super) struct Bucket {
    pub hash: u32,
    pub slot: u32,
}

pub(super) struct Before<V> {
    pub slot: u32,
    pub value: Option<V>,
    pub stamp: i64,
}

/// Undoes the changes of one record.
struct Savepoint<V> {
    record: Option<u64>,
    open_len: usize,
    next_wipe: u64,
    /// Earlier values of keys that were in `open` already.
    overwritten: Vec<(u32, Option<V>)>,
}

/// The table takes its tags from the top bits of a hash.
#[inline]
pub(super) fn widen(hash: u32) -> u64 {
    u64::from(hash) << 32 | u64::from(hash)
}

#[inline(always)]
pub(super) fn hash_of(key: &[u8]) -> u32 {
    static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::default);
    let mut hasher = HASHER.build_hasher();
    hasher.write(key);
    hasher.finish() as u32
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
            unsorted: 0,
            is_order_borrowed: false,
            snapshots: Vec::new(),
            open: Vec::new(),
            writes_at_ms: UNTIMED,
            sealed: Vec::new(),
            earlier_sealed: 0,
            savepoint: Savepoint {
                record: None,
                open_len: 0,
                next_wipe: 0,
                overwritten: Vec::new(),
            },
            copy: None,
            held: Held::All,
            evicted: None,
            covered: Covered::default(),
            wipes: Wipes::default(),
            unsaved: Vec::new(),
            tail_bytes: 0,
            failure: None,
            heap_bytes: 0,
            key_heap_bytes: 0,
            last_heap_bytes: 0,
            dirty_bytes: 0,
            void: 0,
            unswept: 0,
            lookups: 0,
            misses: 0,
        }
    }

    #[inline]
    pub fn get(&mut self, key: &[u8]) -> Option<&V> {
        let hash = hash_of(key);
        self.lookups += 1;
        let slot = match self.find(hash, key) {
            Some(slot) => slot,
            None if self.copy_for(key).is_none() => return None,
            None => self.load(hash, key),
        };
        let entry = &mut self.entries[slot as usize];
        entry.set(USED, true);
        entry.value.as_ref()
    }

    /// A copy of a key's value. Unlike [`get`](Self::get), it brings nothing into memory.
    ///
    /// It is for rising keys, and reads the local copy a page at a time. The caller keeps that `page`.
    pub fn peek(&mut self, key: &[u8], end: &[u8], page: &mut VecDeque<EncodedEntry>) -> Option<V> {
        self.lookups += 1;
        if let Some(slot) = self.find(hash_of(key), key) {
            return self.entries[slot as usize].value.clone();
        }
        self.copy_for(key)?;
        self.misses += 1;
        while page.pop_front_if(|(first, _)| &first[..] < key).is_some() {}
        if page.is_empty() {
            *page = self.read_copy(key, Some(end), MAX_PAGE_ENTRIES).into();
        }
        let (_, bytes) = page.pop_front_if(|(first, _)| &first[..] == key)?;
        self.decode_stored(&bytes)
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

    /// Sets a key that is known to have no value, which spares a lookup in the local copy.
    #[inline]
    pub fn put_new(&mut self, key: &[u8], value: V) {
        let hash = hash_of(key);
        self.lookups += 1;
        let slot = self.find(hash, key).unwrap_or_else(|| self.insert(hash, key));
        let before = self.entries[slot as usize].value.replace(value);
        self.remember(slot, |_| before);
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
        (&mut entry.value, !entry.stamp as usize)
    }

    /// The keys that the open round changed, by rank, each with its value before the round and now.
    pub fn changes(&self) -> impl Iterator<Item = (&[u8], &Option<V>, &Option<V>)> {
        self.open.iter().map(|before| {
            let entry = &self.entries[before.slot as usize];
            (&entry.key[..], &before.value, &entry.value)
        })
    }

    /// The keys that the open round has given values, each with the time of its write before that.
    pub fn writes(&self) -> impl Iterator<Item = (&[u8], i64)> {
        self.open.iter().filter_map(|before| {
            let entry = &self.entries[before.slot as usize];
            entry.value.as_ref().map(|_| (&entry.key[..], before.stamp))
        })
    }

    /// When a key's value was written, if it has one. The open round must not have changed it.
    pub fn written_ms(&mut self, key: &[u8]) -> Option<i64> {
        self.get(key)?;
        self.find(hash_of(key), key).map(|slot| self.entries[slot as usize].stamp)
    }

    /// Whether it is known, without a scan, to have no more than `count` entries.
    pub fn has_at_most(&self, count: usize) -> bool {
        self.held == Held::All && self.entries.len() <= count
    }

    /// A value in the form that the changelog has.
    pub fn encode(&self, value: &V) -> Result<Vec<u8>, StepError> {
        let mut bytes = Vec::new();
        self.format.encode(value, UNTIMED, &mut bytes).map(|_| bytes)
    }

    /// Reads a value in the form that the changelog has.
    pub fn decode(&self, bytes: &[u8]) -> Result<V, StepError> {
        self.format.decode(bytes)
    }

    /// Whether the open round changed a key.
    pub fn is_changed(&self, key: &[u8]) -> bool {
        let slot = self.find(hash_of(key), key);
        slot.is_some_and(|slot| self.entries[slot as usize].rank().is_some())
    }

    /// Makes the changes that follow part of `record`, so that they can be undone apart from the round.
    #[inline]
    pub fn savepoint(&mut self, record: Option<u64>) {
        if self.savepoint.record != record {
            self.savepoint.record = record;
            self.savepoint.open_len = self.open.len();
            self.savepoint.next_wipe = self.wipes.next;
            self.savepoint.overwritten.clear();
        }
    }

    #[inline(always)]
    pub(super) fn find(&self, hash: u32, key: &[u8]) -> Option<u32> {
        let found = self.index.find(
            widen(hash),
            #[inline(always)]
            |bucket| bucket.hash == hash && same(&self.entries[bucket.slot as usize].key, key),
        );
        found.map(|bucket| bucket.slot)
    }

    #[inline]
    fn slot(&mut self, key: &[u8]) -> u32 {
        let hash = hash_of(key);
        self.lookups += 1;
        self.find(hash, key).unwrap_or_else(|| self.load(hash, key))
    }

    /// Adds the entry for a key that is not in memory, with its confirmed value.
    fn load(&mut self, hash: u32, key: &[u8]) -> u32 {
        let slot = self.insert(hash, key);
        if self.fuller_copy().is_some() {
            self.fill_from_copy(slot, key);
        }
        slot
    }

    #[inline]
    pub(super) fn insert(&mut self, hash: u32, key: &[u8]) -> u32 {
        let slot = u32::try_from(self.entries.len()).expect("the budget keeps a slice below 2^32");
        let mut entry = Entry::new(KeyBytes::from_slice(key));
        if let Some(ordered) = &mut self.ordered {
            ordered.insert(Sorted::of(key), slot);
        }
        entry.set_heap_bytes(entry.key_heap_bytes());
        self.key_heap_bytes += entry.key_heap_bytes();
        self.heap_bytes += entry.heap_bytes();
        if self.entries.len() == self.entries.capacity() {
            // Spare room counts against the budget, so it grows by less than a vector would.
            let part = if self.held == Held::All { 2 } else { 4 };
            self.entries.reserve_exact(4 + self.entries.len() / part);
        }
        append(&mut self.entries, entry);
        self.index.insert_unique(widen(hash), Bucket { hash, slot }, |bucket| widen(bucket.hash));
        slot
    }

    /// An entry that may be getting a value. Scans will see it.
    #[inline]
    fn revive(&mut self, slot: u32) -> &mut Entry<V> {
        let entry = &mut self.entries[slot as usize];
        if entry.is(UNORDERED)
            && let Some(ordered) = &mut self.ordered
        {
            ordered.insert(Sorted::of(&entry.key), slot);
            entry.set(UNORDERED, false);
        }
        entry
    }

    /// Builds the table anew, since one that keys were taken from grows sooner than it must.
    pub(super) fn retain_in_index(&mut self, mut renumber: impl FnMut(&mut u32) -> bool) {
        let new = HashTable::with_capacity(self.entries.len());
        for mut bucket in mem::replace(&mut self.index, new) {
            if renumber(&mut bucket.slot) {
                self.index.insert_unique(widen(bucket.hash), bucket, |bucket| widen(bucket.hash));
            }
        }
    }

    /// Sets a confirmed value, with the time of its write.
    #[inline]
    pub(super) fn fill(&mut self, slot: u32, value: Option<(V, i64)>) {
        let (value, written_ms) = value.unzip();
        let heap_bytes = value.as_ref().filter(|_| mem::needs_drop::<V>()).map(heap_bytes);
        let entry = self.revive(slot);
        (entry.value, entry.stamp) = (value, written_ms.unwrap_or(UNTIMED));
        self.weigh(slot, heap_bytes.unwrap_or(0));
    }

    #[inline]
    fn weigh(&mut self, slot: u32, value_heap_bytes: usize) {
        if mem::needs_drop::<V>() {
            let entry = &mut self.entries[slot as usize];
            self.heap_bytes -= entry.heap_bytes();
            entry.set_heap_bytes(entry.key_heap_bytes() + value_heap_bytes);
            self.heap_bytes += entry.heap_bytes();
        }
        self.recount(slot);
    }

    #[inline]
    pub(super) fn recount(&mut self, slot: u32) {
        let entry = &mut self.entries[slot as usize];
        self.void = self.void + usize::from(entry.is_void()) - usize::from(entry.is(VOID));
        entry.set(VOID, entry.is_void());
    }

    /// Logs what a slot held, if the round or the record would need it to undo a change.
    #[inline]
    fn remember(&mut self, slot: u32, before: impl FnOnce(&Option<V>) -> Option<V>) {
        self.revive(slot).set(USED, true);
        let entry = &mut self.entries[slot as usize];
        if entry.rank().is_none() {
            let value = before(&entry.value);
            let stamp = mem::replace(&mut entry.stamp, !(self.open.len() as i64));
            // A new value has not been weighed yet, and is taken to be like those that last were.
            let heap_bytes =
                if value.is_some() { entry.heap_bytes() } else { self.last_heap_bytes };
            self.dirty_bytes += Self::ENTRY_BYTES + entry.key.len() + heap_bytes;
            append(&mut self.open, Before { slot, value, stamp });
        } else if self.savepoint.record.is_some() {
            self.savepoint.overwritten.push((slot, before(&entry.value)));
        }
    }

    /// Undoes the open round's first changes to all but its first `keep` keys.
    fn undo_open(&mut self, keep: usize) {
        while self.open.len() > keep
            && let Some(before) = self.open.pop()
        {
            let entry = self.revive(before.slot);
            (entry.value, entry.stamp) = (before.value, before.stamp);
            self.recount(before.slot);
        }
    }
}

impl<V: State> StoreSlice for Slice<V> {
    fn seal(&mut self, write: &mut WriteEntry<'_>) -> Result<(), (Vec<u8>, StepError)> {
        let (mut buffer, mut sealed_heap_bytes, mut is_first) = (Vec::new(), 0, true);
        self.keep_for_snapshots();
        // First, since a key may have been set again after its wipe.
        for key in self.wipes.open_keys() {
            write(&key, None).map_err(|error| (key.to_vec(), error.into()))?;
            self.tail_bytes += RECORD_BYTES + key.len();
        }
        for rank in 0..self.open.len() {
            let slot = self.open[rank].slot;
            let entry = &self.entries[slot as usize];
            let with_key = |error| (entry.key.to_vec(), error);
            let encode = |value| self.format.encode(value, self.writes_at_ms, &mut buffer);
            let heap_bytes = entry.value.as_ref().map(encode).transpose().map_err(with_key)?;
            let encoded = heap_bytes.map(|_| &buffer[..]);
            if encoded.is_some() && mem::take(&mut is_first) {
                self.format.check::<V>(&buffer).map_err(with_key)?;
            }
            // A key that came and went within the round was never stored.
            if encoded.is_some() || self.open[rank].value.is_some() {
                write(&entry.key, encoded).map_err(|error| with_key(error.into()))?;
                self.log(slot, encoded);
            }
            self.entries[slot as usize].stamp = encoded.map_or(UNTIMED, |_| self.writes_at_ms);
            self.weigh(slot, heap_bytes.unwrap_or(0));
            sealed_heap_bytes += heap_bytes.filter(|_| mem::needs_drop::<V>()).unwrap_or(0);
        }
        self.last_heap_bytes = sealed_heap_bytes / self.open.len().max(1);
        self.wipes.unsealed = self.wipes.next;
        if self.sealed.is_empty() {
            mem::swap(&mut self.open, &mut self.sealed);
        } else {
            self.sealed.append(&mut self.open);
        }
        self.savepoint(None);
        self.dirty_bytes = 0;
        Ok(())
    }

    fn begin_segment(&mut self) {
        self.earlier_sealed = self.sealed.len();
        self.wipes.segment = self.wipes.unsealed;
    }

    fn undo_segment(&mut self) {
        self.savepoint(None);
        self.undo_open(0);
        self.open.extend(self.sealed.drain(self.earlier_sealed..));
        self.undo_open(0);
        self.undo_wipes(self.wipes.segment);
        self.dirty_bytes = 0;
    }

    fn confirm(&mut self) {
        let room = 4 * self.sealed.len().max(256);
        self.sealed.clear();
        self.earlier_sealed = 0;
        (self.wipes.unconfirmed, self.wipes.segment) = (self.wipes.unsealed, self.wipes.unsealed);
        self.sealed.shrink_to(room);
        self.drop_void();
    }

    fn undo(&mut self) {
        self.earlier_sealed = 0;
        self.wipes.segment = self.wipes.unconfirmed;
        self.undo_segment();
    }

    fn undo_record(&mut self, record: u64) {
        if self.savepoint.record == Some(record) {
            while let Some((slot, value)) = self.savepoint.overwritten.pop() {
                self.revive(slot).value = value;
            }
            self.undo_open(self.savepoint.open_len);
            self.undo_wipes(self.savepoint.next_wipe);
        }
    }

    fn restore(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), StepError> {
        let (hash, decoded) = (hash_of(key), value.map(|it| self.format.decode(it)).transpose()?);
        let slot = self.find(hash, key).unwrap_or_else(|| {
            // Assuming that the copy has it spares a lookup, and at worst costs a needless deletion.
            let (slot, may_be_copied) = (self.insert(hash, key), self.fuller_copy().is_some());
            self.entries[slot as usize].set(COPIED, may_be_copied);
            slot
        });
        self.fill(slot, decoded.zip(value.map(written_ms)));
        self.log(slot, value);
        self.drop_void();
        Ok(())
    }

    fn encoded_page(&mut self, start: &[u8], limit: usize) -> Result<Vec<EncodedEntry>, StepError> {
        let page = Vec::from_iter(self.range(start, None).take(limit));
        let encode = |(key, value): (KeyBytes, V)| {
            let mut encoded = Vec::new();
            self.format.encode(&value, UNTIMED, &mut encoded).map(|_| (key.into_vec(), encoded))
        };
        let page = page.into_iter().map(encode).collect();
        self.failure.take().map_or(page, Err)
    }

    fn attach(&mut self, copy: Box<dyn LocalCopy>) {
        assert!(self.entries.is_empty(), "a slice took up a copy after it was used");
        (self.copy, self.held) = (Some(copy), Held::Before(KeyBytes::new()));
    }

    fn start_copy(&mut self, copy: Option<Box<dyn LocalCopy>>) {
        self.replace_copy(copy);
    }

    fn save(&mut self, write: &mut WriteEntry<'_>) -> Result<(), StepError> {
        self.write_unsaved(write)
    }

    fn load_more(&mut self, bytes: usize) -> Result<(), StepError> {
        self.load_next(bytes)
    }

    fn shrink_to(&mut self, bytes: usize) {
        if self.copy.is_some() {
            self.evict(bytes);
        }
    }

    fn stats(&self) -> SliceStats {
        SliceStats {
            entries: self.entries.len() - self.void,
            memory_bytes: self.total_bytes(),
            entry_bytes: Self::ENTRY_BYTES + self.heap_bytes / self.entries.len().max(1),
            unsaved: self.unsaved.len() + self.wipes.unsaved(),
            tail_bytes: self.tail_bytes,
            is_whole: self.held == Held::All,
            is_loading: matches!(self.held, Held::Before(_)),
            hits: self.lookups - self.misses,
            misses: self.misses,
        }
    }

    fn dirty_bytes(&self) -> usize {
        self.dirty_bytes
    }

    fn prefetch(&self, hashes: &mut [u32]) {
        self.touch(hashes);
    }

    fn take_failure(&mut self) -> Option<StepError> {
        self.failure.take()
    }
}

/// How much of its local copy a slice has in memory.
#[derive(PartialEq)]
pub(super) enum Held {
    /// All, or there is no copy. Nothing is looked up there.
    All,
    /// At least the keys before this one.
    Before(KeyBytes),
    /// What eviction has left.
    Some,
}
