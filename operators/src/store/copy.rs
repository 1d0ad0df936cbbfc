//! Keeps a slice's local copy up to date, and reads it back into memory.
//!
//! Memory is the copy's write buffer: a changed entry stays until it is saved, so a key is written once
//! however often it changed meanwhile, and memory is never behind the copy.

use std::mem;

use super::entry::{COPIED, UNSAVED};
use super::format::written_ms;
use super::slice::{Held, hash_of};
use super::{LocalCopy, Slice, State, WriteEntry, successor};
use crate::StepError;
use crate::error::Cause;

const LOAD_PAGE_ENTRIES: usize = 64;
/// About what a record of a changelog takes besides its key and value.
pub(super) const RECORD_BYTES: usize = 32;

impl<V: State> Slice<V> {
    /// The copy, if it may have what memory lacks.
    #[inline]
    pub(super) fn fuller_copy(&self) -> Option<&dyn LocalCopy> {
        self.copy.as_deref().filter(|_| !matches!(self.held, Held::All))
    }

    /// The copy, if it may have the value of a key that is not in memory.
    #[inline]
    pub(super) fn copy_for(&self, key: &[u8]) -> Option<&dyn LocalCopy> {
        let may_be_evicted = || self.evicted.as_ref().is_none_or(|it| it.may_have(hash_of(key)));
        self.fuller_copy().filter(|_| may_be_evicted() && !self.wipes.hide(key))
    }

    fn get_from_copy(&mut self, key: &[u8]) -> Option<(V, i64)> {
        let stored = self.copy_for(key)?.get(key);
        self.misses += 1;
        let stored = stored.map_err(|error| StepError::with_cause(Cause::LocalCopy, error));
        let bytes = stored.map_err(|error| self.failure.get_or_insert(error)).ok()??;
        Some((self.decode_stored(&bytes)?, written_ms(&bytes)))
    }

    pub(super) fn fill_from_copy(&mut self, slot: u32, key: &[u8]) {
        let value = self.get_from_copy(key);
        self.entries[slot as usize].set(COPIED, value.is_some());
        self.fill(slot, value);
    }

    /// Notes a change that the changelog has, or is about to get.
    #[inline]
    pub(super) fn log(&mut self, slot: u32, encoded: Option<&[u8]>) {
        let entry = &mut self.entries[slot as usize];
        self.tail_bytes += RECORD_BYTES + entry.key.len() + encoded.map_or(0, <[u8]>::len);
        if self.copy.is_some() && !entry.is(UNSAVED) {
            entry.set(UNSAVED, true);
            self.unsaved.push(slot);
        }
    }

    /// Takes up an empty copy, or does without one. Memory must hold every entry.
    pub(super) fn replace_copy(&mut self, copy: Option<Box<dyn LocalCopy>>) {
        assert!(self.held == Held::All, "a slice gave up a copy that it needs");
        let slots = 0..self.entries.len() as u32;
        for slot in slots.clone() {
            self.entries[slot as usize].set(COPIED, false);
            self.entries[slot as usize].set(UNSAVED, copy.is_some());
            self.recount(slot);
        }
        self.unsaved = slots.filter(|_| copy.is_some()).collect();
        (self.copy, self.tail_bytes) = (copy, 0);
    }

    pub(super) fn write_unsaved(&mut self, write: &mut WriteEntry<'_>) -> Result<(), StepError> {
        assert!(self.sealed.is_empty(), "a slice was saved with a round sealed");
        let mut buffer = Vec::new();
        let mut write = |key: &[u8], value: Option<&[u8]>| {
            write(key, value).map_err(|error| StepError::with_cause(Cause::LocalCopy, error))
        };
        let (unsaved, mut wiped) =
            (mem::take(&mut self.unsaved), self.wipes.take_confirmed().peekable());
        for (.., slot) in self.by_key(unsaved) {
            let entry = &mut self.entries[slot as usize];
            while let Some(key) = wiped.next_if(|key| *key < entry.key) {
                write(&key, None)?;
            }
            let is_copied = wiped.next_if_eq(&entry.key).is_some() || entry.is(COPIED);
            let (confirmed, written_ms) = match entry.rank() {
                Some(rank) => (&self.open[rank].value, self.open[rank].stamp),
                None => (&entry.value, entry.stamp),
            };
            let exists = confirmed.is_some();
            if let Some(value) = confirmed {
                self.format.encode(value, written_ms, &mut buffer)?;
            }
            if exists || is_copied {
                write(&entry.key, exists.then_some(&buffer))?;
            }
            entry.set(UNSAVED, false);
            entry.set(COPIED, exists);
            self.recount(slot);
        }
        self.tail_bytes = 0;
        wiped.try_for_each(|key| write(&key, None))
    }

    /// Sorts by 12 bytes from where the keys start to differ, which seldom has to look at an entry.
    fn by_key(&self, slots: Vec<u32>) -> Vec<(u64, u32, u32)> {
        let key = |slot: u32| &self.entries[slot as usize].key[..];
        let mut common = slots.first().map_or(&[][..], |&slot| key(slot));
        for &slot in &slots {
            common = &common[..common.iter().zip(key(slot)).take_while(|(a, b)| a == b).count()];
        }
        let with_head = |slot| {
            let (rest, mut head) = (&key(slot)[common.len()..], [0; 16]);
            head[..rest.len().min(12)].copy_from_slice(&rest[..rest.len().min(12)]);
            let head = u128::from_be_bytes(head);
            ((head >> 64) as u64, (head >> 32) as u32, slot)
        };
        let mut sorted: Vec<_> = slots.into_iter().map(with_head).collect();
        sorted.sort_unstable_by_key(|&(high, low, _)| u128::from(high) << 32 | u128::from(low));
        for alike in sorted.chunk_by_mut(|a, b| (a.0, a.1) == (b.0, b.1)) {
            alike.sort_unstable_by_key(|&(.., slot)| key(slot));
        }
        sorted
    }

    /// Reads on in the copy until about `bytes` more are in memory.
    pub(super) fn load_next(&mut self, bytes: usize) -> Result<(), StepError> {
        let (mut loaded, mut limit) = (0, 1);
        while loaded < bytes
            && let (Held::Before(start), Some(copy)) = (&self.held, &self.copy)
        {
            let page = copy.scan(start, None, limit);
            let page = page.map_err(|error| StepError::with_cause(Cause::LocalCopy, error))?;
            let next = page.get(limit - 1).map(|(last, _)| successor(last));
            for (key, value) in page {
                let hash = hash_of(&key);
                loaded += Self::ENTRY_BYTES + key.len() + value.len();
                if self.find(hash, &key).is_none() {
                    let decoded = self.format.decode_copied(&value)?;
                    let slot = self.insert(hash, &key);
                    self.entries[slot as usize].set(COPIED, true);
                    self.fill(slot, Some((decoded, written_ms(&value))));
                }
            }
            self.held = next.map_or(Held::All, Held::Before);
            limit = (limit * 4).min(LOAD_PAGE_ENTRIES);
        }
        Ok(())
    }
}
