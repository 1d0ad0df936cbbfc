//! Reads many entries of a slice, merging memory with the local copy.

use smallvec::SmallVec;

use super::entry::{COPIED, UNORDERED};
use super::format::written_ms;
use super::order::{Sorted, compare};
use super::slice::hash_of;
use super::{EncodedEntry, KeyBytes, Slice, State};
use crate::StepError;
use crate::error::Cause;

/// How many entries a page looks at, in memory and in the local copy each. Most scans want only their
/// first entry, so pages start at one and grow.
pub(super) const MAX_PAGE_ENTRIES: usize = 256;
/// Reading ahead stops growing at about this size.
const MAX_AHEAD_BYTES: usize = 256 << 10;

type Page<V> = SmallVec<[(KeyBytes, V); 1]>;

impl<V: State> Slice<V> {
    /// Copies of the entries whose keys start with `prefix`, in key order.
    #[cfg(test)]
    pub fn scan(&mut self, prefix: &[u8]) -> impl Iterator<Item = (KeyBytes, V)> + use<'_, V> {
        self.range(prefix, after_prefix(prefix).as_deref())
    }

    /// Copies of the entries from `start` up to but without `end`, in key order.
    pub fn range(
        &mut self,
        start: &[u8],
        end: Option<&[u8]>,
    ) -> impl Iterator<Item = (KeyBytes, V)> + use<'_, V> {
        self.range_of(start, end, V::clone)
    }

    /// As [`range`](Self::range), copying only a part of each value.
    pub fn range_of<P>(
        &mut self,
        start: &[u8],
        end: Option<&[u8]>,
        part: fn(&V) -> P,
    ) -> impl Iterator<Item = (KeyBytes, P)> + use<'_, V, P> {
        let (mut start, end) = (Some(KeyBytes::from_slice(start)), end.map(KeyBytes::from_slice));
        let mut limit = 1;
        std::iter::from_fn(move || {
            let (page, next) = self.page(&start.take()?, end.as_deref(), limit, part);
            (start, limit) = (next, (limit * 4).min(MAX_PAGE_ENTRIES));
            Some(page)
        })
        .flatten()
    }

    /// The first entry of a range, without the work that further pages would need.
    #[inline]
    pub fn first_of<P>(
        &mut self,
        start: &[u8],
        end: &[u8],
        part: fn(&V) -> P,
    ) -> Option<(KeyBytes, P)> {
        match self.fuller_copy() {
            Some(_) => self.range_of(start, Some(end), part).next(),
            None => self.page_in_memory(start, |key| compare(key, end).is_lt(), 1, part).pop(),
        }
    }

    /// Calls `visit` with every entry, in no particular order.
    pub fn for_each(&mut self, mut visit: impl FnMut(&[u8], &V)) {
        for entry in &self.entries {
            if let Some(value) = &entry.value {
                visit(&entry.key, value);
            }
        }
        let mut start = Some(KeyBytes::new());
        while let Some(from) = start {
            let page = self.read_copy(&from, None, MAX_PAGE_ENTRIES);
            start = page.get(MAX_PAGE_ENTRIES - 1).map(|(last, _)| successor(last));
            for (key, bytes) in page {
                if let Some(value) = self.decode_unless_superseded(&key, &bytes) {
                    visit(&key, &value);
                }
            }
        }
    }

    /// The first entries of a range, and where the next page starts if there may be one.
    fn page<P>(
        &mut self,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
        part: fn(&V) -> P,
    ) -> (Page<P>, Option<KeyBytes>) {
        let in_range = |key: &[u8]| end.is_none_or(|end| compare(key, end).is_lt());
        let mut page = self.page_in_memory(start, in_range, limit, part);
        let mut next = page.get(limit - 1).map(|(key, _)| successor(key));
        if self.fuller_copy().is_none() {
            return (page, next);
        }

        // A scan's first page, where an earlier scan has been: this may be the front of a queue.
        if limit == 1 && self.covered.ahead(start).is_some() {
            if !self.read_ahead(start, next.as_deref().or(end)) {
                return (page, next);
            }
            page = self.page_in_memory(start, in_range, limit, part);
            next = page.first().map(|(key, _)| successor(key));
        }

        let on_disk = self.page_in_copy(start, next.as_deref().or(end), limit);
        // A side that filled its page may have more, so the merged page ends where that side does.
        next = next.into_iter().chain(on_disk.get(limit - 1).map(|(key, _)| successor(key))).min();
        let in_page = |key: &[u8]| next.as_ref().is_none_or(|next| key < &next[..]);
        page.retain(|(key, _)| in_page(key));
        for (key, bytes) in on_disk.into_iter().filter(|(key, _)| in_page(key)) {
            page.extend(
                self.decode_unless_superseded(&key, &bytes).map(|value| (key.into(), part(&value))),
            );
        }
        page.sort_unstable_by(|a, b| a.0.cmp(&b.0));
        (page, next)
    }

    /// Brings the copy's next entries after a covered range into memory, and says whether it had any.
    ///
    /// It takes twice as many each time. So a queue needs few seeks, and little is read in vain.
    fn read_ahead(&mut self, start: &[u8], end: Option<&[u8]>) -> bool {
        let from = self.covered.skip(start);
        if end.is_some_and(|end| end <= &from[..]) {
            return false;
        }
        let count = self.covered.ahead(start).map_or(1, |ahead| *ahead);
        let (page, mut bytes) = (self.read_copy(&from, end, count), 0);
        for (key, stored) in &page {
            bytes += key.len() + stored.len();
            if let Some(value) = self.decode_unless_superseded(key, stored) {
                let slot = self.insert(hash_of(key), key);
                self.entries[slot as usize].set(COPIED, true);
                self.fill(slot, Some((value, written_ms(stored))));
            }
        }
        let after_last = page.last().map(|(last, _)| successor(last));
        let read_to = end.filter(|_| page.len() < count).or(after_last.as_deref());
        if let (Some(read_to), None) = (read_to, &self.failure) {
            self.covered.add(start, read_to);
        }
        if let Some(ahead) = self.covered.ahead(start) {
            let fitting = MAX_AHEAD_BYTES * page.len() / bytes.max(1);
            *ahead = (2 * page.len()).min(fitting).clamp(1, MAX_PAGE_ENTRIES);
        }
        !page.is_empty()
    }

    /// The copy's first entries in a range, from where it may have any that memory lacks.
    fn page_in_copy(
        &mut self,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Vec<EncodedEntry> {
        let from = self.covered.skip(start);
        if end.is_some_and(|end| end <= &from[..]) {
            return Vec::new();
        }
        let page = self.read_copy(&from, end, limit);
        let read_to = page.get(limit - 1).map(|(last, _)| successor(last));
        let lacking = page.iter().map(|(key, _)| &key[..]).find(|key| !self.is_superseded(key));
        if let (Some(end), None) = (lacking.or(read_to.as_deref()).or(end), &self.failure) {
            self.covered.add(start, end);
        }
        page
    }

    /// Puts up to `limit` more keys in order, and says whether all are.
    #[inline]
    pub(super) fn sort_more(&mut self, limit: usize) -> bool {
        if self.ordered.is_none() {
            self.unsorted = self.entries.len();
        } else if self.unsorted == 0 {
            return true;
        }
        // Downwards, since new entries join the order as they come.
        let slots = self.unsorted.saturating_sub(limit)..self.unsorted;
        self.unsorted = slots.start;
        let keys = slots.map(|slot| (Sorted::of(&self.entries[slot].key), slot as u32));
        match &mut self.ordered {
            Some(ordered) => ordered.extend(keys),
            None => self.ordered = Some(keys.collect()),
        }
        self.unsorted == 0
    }

    /// Deleted entries that it meets leave the order, so that no scan passes over them twice.
    fn page_in_memory<P>(
        &mut self,
        start: &[u8],
        in_range: impl Fn(&[u8]) -> bool,
        limit: usize,
        part: fn(&V) -> P,
    ) -> Page<P> {
        self.sort_more(usize::MAX);
        self.is_order_borrowed = false;
        let (entries, ordered) = (&mut self.entries, self.ordered.get_or_insert_default());
        let (mut page, mut deleted) = (Page::new(), SmallVec::<[u32; 8]>::new());
        for (Sorted(key), &slot) in ordered.range(Sorted::of(start)..) {
            if page.len() == limit || !in_range(key) {
                break;
            }
            match &entries[slot as usize].value {
                Some(value) => page.push((KeyBytes::from_slice(key), part(value))),
                None => deleted.push(slot),
            }
        }
        for slot in deleted {
            let entry = &mut entries[slot as usize];
            ordered.remove(&Sorted::of(&entry.key));
            entry.set(UNORDERED, true);
        }
        page
    }

    pub(super) fn read_copy(
        &mut self,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Vec<EncodedEntry> {
        let Some(copy) = self.fuller_copy() else { return Vec::new() };
        copy.scan(start, end, limit).unwrap_or_else(|error| {
            self.failure.get_or_insert(StepError::with_cause(Cause::LocalCopy, error));
            Vec::new()
        })
    }

    /// Memory is never behind the local copy, so a key that is there is left to it.
    pub(super) fn is_superseded(&self, key: &[u8]) -> bool {
        self.find(hash_of(key), key).is_some() || self.wipes.hide(key)
    }

    fn decode_unless_superseded(&mut self, key: &[u8], bytes: &[u8]) -> Option<V> {
        if self.is_superseded(key) {
            return None;
        }
        self.decode_stored(bytes)
    }

    pub(super) fn decode_stored(&mut self, bytes: &[u8]) -> Option<V> {
        let decoded = self.format.decode_copied(bytes);
        decoded.map_err(|error| self.failure.get_or_insert(error)).ok()
    }
}

/// The least key that is greater than `key`.
pub(crate) fn successor(key: &[u8]) -> KeyBytes {
    let mut next = KeyBytes::from_slice(key);
    next.push(0);
    next
}

/// The least key that is greater than all that start with `prefix`, if there is one.
pub(crate) fn after_prefix(prefix: &[u8]) -> Option<KeyBytes> {
    let last = prefix.iter().rposition(|&byte| byte < u8::MAX)?;
    let mut end = KeyBytes::from_slice(&prefix[..=last]);
    end[last] += 1;
    Some(end)
}
