//! All slices share one sled tree. A stored key is the length of the slice's name, the name, a
//! tag and the user's key; a stored value ends with a CRC-32C of the stored key and the value.
//!
//! sled's recovery can skip damaged writes and keep later ones, which no entry's own checksum
//! shows. So each slice also stores a digest, the sum of its entries' checksums.

use sled::IVec;

use super::Sled;
use crate::checksum::crc32c;
use crate::state::{Changes, Entry, Position, StateError, StateSlice};

const SUMMARY_TAG: u8 = 0;
const ENTRY_TAG: u8 = 1;

/// What a slice stores about itself.
#[derive(Default)]
struct Summary {
    digest: u64,
    position: Option<Position>,
}

impl Summary {
    fn encode(&self) -> Vec<u8> {
        let mut bytes = self.digest.to_be_bytes().to_vec();
        bytes.extend(self.position.into_iter().flat_map(Position::to_bytes));
        bytes
    }

    fn decode(bytes: &[u8]) -> Option<Self> {
        let (digest, rest) = bytes.split_first_chunk()?;
        let position = match rest {
            [] => None,
            _ => Some(Position::from_bytes(rest.try_into().ok()?)),
        };
        Some(Self { digest: u64::from_be_bytes(*digest), position })
    }
}

pub(super) struct SledSlice {
    db: Sled,
    summary_key: Vec<u8>,
    entry_prefix: Vec<u8>,
    entry_end: Vec<u8>,
    opened_at: Option<Position>,
}

fn tagged(name: &str, tag: u8) -> Vec<u8> {
    [&(name.len() as u32).to_be_bytes(), name.as_bytes(), &[tag]].concat()
}

/// Removes the keys from `start` up to but without `end`.
fn remove_range(db: &Sled, start: &[u8], end: &[u8]) -> Result<(), StateError> {
    db.with(|sled| sled.range(start..end).keys().try_for_each(|key| sled.remove(key?).map(drop)))
}

impl StateSlice for SledSlice {
    fn opened_at(&self) -> Option<Position> {
        self.opened_at
    }

    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, StateError> {
        let key = self.entry_key(key);
        let stored = self.db.with(|sled| sled.get(&key))?;
        stored.map(|stored| Ok(self.unseal(&key, &stored)?.to_vec())).transpose()
    }

    fn scan(
        &mut self,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Result<Vec<Entry>, StateError> {
        let end = end.map_or_else(|| self.entry_end.clone(), |end| self.entry_key(end.max(start)));
        let range = self.entry_key(start)..end;
        let stored: Vec<_> = self.db.with(|sled| sled.range(range).take(limit).collect())?;
        let entry = |(key, stored): &(IVec, IVec)| {
            Ok((key[self.entry_prefix.len()..].to_vec(), self.unseal(key, stored)?.to_vec()))
        };
        stored.iter().map(entry).collect()
    }

    fn apply(&mut self, changes: Changes, position: Option<Position>) -> Result<(), StateError> {
        let mut digest = self.summary()?.digest;
        let mut batch = sled::Batch::default();
        for (key, value) in changes.iter() {
            let key = self.entry_key(key);
            if let Some(old) = self.db.with(|sled| sled.get(&key))? {
                digest = digest.wrapping_sub(weight(&old));
            }
            match value.map(|value| seal(&key, value)) {
                Some(stored) => {
                    digest = digest.wrapping_add(weight(&stored));
                    batch.insert(key, stored);
                }
                None => batch.remove(key),
            }
        }
        let summary = Summary { digest, position }.encode();
        batch.insert(&*self.summary_key, seal(&self.summary_key, &summary));
        self.db.with(|sled| sled.apply_batch(batch).and_then(|()| sled.flush()).map(drop))
    }

    fn settle(&mut self) -> Result<(), StateError> {
        Ok(())
    }

    /// The position goes first, so a crash part-way leaves the slice incomplete.
    fn clear(&mut self) -> Result<(), StateError> {
        remove_range(&self.db, &self.summary_key, &self.entry_end)?;
        self.db.with(|sled| sled.flush().map(drop))
    }

    fn entries(&self) -> usize {
        0
    }
}

impl SledSlice {
    /// Reads the whole slice, and gives it no position if it is damaged or a write has gone missing.
    pub fn open(db: Sled, name: &str) -> Result<Self, StateError> {
        let [summary_key, entry_prefix, entry_end] =
            [SUMMARY_TAG, ENTRY_TAG, ENTRY_TAG + 1].map(|tag| tagged(name, tag));
        let slice = Self { db, summary_key, entry_prefix, entry_end, opened_at: None };
        let opened_at = slice.checked_position().or_else(|error| match error {
            StateError::Damaged { .. } => {
                tracing::warn!(%error, "a slice of local state will be rebuilt");
                Ok(None)
            }
            error => Err(error),
        })?;
        Ok(Self { opened_at, ..slice })
    }

    /// Removes what lies between the named slices.
    pub fn retain(db: &Sled, names: &[String]) -> Result<(), StateError> {
        let bounds = |name: &String| (tagged(name, SUMMARY_TAG), tagged(name, ENTRY_TAG + 1));
        let mut from = Vec::new();
        for (start, end) in std::collections::BTreeSet::from_iter(names.iter().map(bounds)) {
            remove_range(db, &from, &start)?;
            from = end;
        }
        remove_range(db, &from, &[u8::MAX])
    }

    fn checked_position(&self) -> Result<Option<Position>, StateError> {
        let summary = self.summary()?;
        if summary.position.is_some() && self.digest()? != summary.digest {
            return Err(self.db.damaged("some writes are missing"));
        }
        Ok(summary.position)
    }

    fn entry_key(&self, key: &[u8]) -> Vec<u8> {
        [&self.entry_prefix[..], key].concat()
    }

    fn summary(&self) -> Result<Summary, StateError> {
        match self.db.with(|sled| sled.get(&self.summary_key))? {
            Some(stored) => Summary::decode(self.unseal(&self.summary_key, &stored)?)
                .ok_or_else(|| self.db.damaged("a position has the wrong length")),
            None => Ok(Summary::default()),
        }
    }

    fn digest(&self) -> Result<u64, StateError> {
        self.db.with(|sled| {
            let mut stored = sled.range(&*self.entry_prefix..&*self.entry_end).values();
            stored.try_fold(0u64, |digest, stored| Ok(digest.wrapping_add(weight(&stored?))))
        })
    }

    fn unseal<'a>(&self, key: &[u8], stored: &'a [u8]) -> Result<&'a [u8], StateError> {
        match stored.split_last_chunk() {
            Some((value, sum)) if *sum == checksum(key, value) => Ok(value),
            _ => Err(self.db.damaged("an entry does not match its checksum")),
        }
    }
}

fn seal(key: &[u8], value: &[u8]) -> Vec<u8> {
    [value, &checksum(key, value)].concat()
}

fn checksum(key: &[u8], value: &[u8]) -> [u8; 4] {
    // Starting from the key's length fixes where the key ends and the value begins.
    (crc32c(key).rotate_left(1) ^ crc32c(value)).to_be_bytes()
}

/// An entry's share of the digest. CRCs are linear, so the changes to two entries would often
/// cancel in a plain sum; they do not once the checksum is scrambled.
fn weight(stored: &[u8]) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let checksum = stored.last_chunk().map_or(0, |sum| u32::from_be_bytes(*sum));
    let spread = (u64::from(checksum) + 1).wrapping_mul(ODD);
    (spread ^ (spread >> 29)).wrapping_mul(ODD)
}
