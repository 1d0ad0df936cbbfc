//! A key in memory, with its value and what is known about it.

use smallvec::SmallVec;

use super::format::UNTIMED;

pub(crate) type KeyBytes = SmallVec<[u8; 24]>;

/// It was looked up since the last eviction.
pub(super) const USED: u32 = 1;
/// A scan found it deleted, and took it out of the slice's order.
pub(super) const UNORDERED: u32 = 2;
/// It has changed since the local copy was last saved, and is in the slice's list of such entries.
pub(super) const UNSAVED: u32 = 4;
/// The local copy may have a value for its key.
pub(super) const COPIED: u32 = 8;
/// It is counted among the entries that say nothing; see [`Entry::is_void`].
pub(super) const VOID: u32 = 16;

/// The heap is counted in units of this size, in the bits that the flags leave.
const HEAP_UNIT: usize = 16;
const FLAG_BITS: u32 = 5;

pub(super) struct Entry<V> {
    pub key: KeyBytes,
    pub value: Option<V>,
    /// If the open round has changed it, the complement of its rank. Otherwise the time of its last write, or
    /// [`UNTIMED`].
    pub stamp: i64,
    bits: u32,
}

impl<V> Entry<V> {
    #[inline]
    pub fn new(key: KeyBytes) -> Self {
        Self { key, value: None, stamp: UNTIMED, bits: 0 }
    }

    /// Its place among the keys that the open round has changed.
    #[inline]
    pub fn rank(&self) -> Option<usize> {
        usize::try_from(!self.stamp).ok()
    }

    #[inline]
    pub fn is(&self, flag: u32) -> bool {
        self.bits & flag != 0
    }

    #[inline]
    pub fn set(&mut self, flag: u32, on: bool) {
        self.bits = if on { self.bits | flag } else { self.bits & !flag };
    }

    /// Whether it has no value, and hides none in the local copy.
    #[inline]
    pub fn is_void(&self) -> bool {
        self.value.is_none() && !self.is(COPIED)
    }

    /// What its key and value own.
    #[inline]
    pub fn heap_bytes(&self) -> usize {
        (self.bits >> FLAG_BITS) as usize * HEAP_UNIT
    }

    #[inline]
    pub fn set_heap_bytes(&mut self, bytes: usize) {
        let units = bytes.div_ceil(HEAP_UNIT).min((u32::MAX >> FLAG_BITS) as usize) as u32;
        self.bits = units << FLAG_BITS | self.bits & ((1 << FLAG_BITS) - 1);
    }

    /// What one copy of its key owns.
    #[inline]
    pub fn key_heap_bytes(&self) -> usize {
        if self.key.spilled() { (self.key.len() + 8).next_multiple_of(HEAP_UNIT) } else { 0 }
    }
}
