//! All slices share one sled tree. A stored key is the length of the slice's name, the name, a
//! tag and the user's key; a stored value ends with a CRC-32C of the stored key and the value.
//!
//! sled's recovery can skip damaged writes and keep later ones, which no entry's own checksum
//! shows. So each slice also stores a digest, the sum of its entries' checksums.

use std::collections::BTreeMap;
use std::sync::Arc;

use sled::IVec;

use super::{StateDb, StateError};

const SUMMARY_TAG: u8 = 0;
const ENTRY_TAG: u8 = 1;

/// Keeps the memory that clearing a large slice needs small.
const CLEAR_CHUNK: usize = 4096;

/// A key and its value.
type Entry = (Vec<u8>, Vec<u8>);

/// How much of its changelog partition a slice reflects.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Position {
    /// The incarnation of the changelog topic.
    pub incarnation: u128,
    /// The offset after the last change applied.
    pub offset: i64,
    /// A time, in milliseconds since the Unix epoch, at which the changelog had no later change.
    pub as_of_ms: i64,
}

impl Position {
    /// The size of its stored form.
    pub const BYTES: usize = 32;

    /// Its fields in order, big-endian.
    pub fn to_bytes(self) -> [u8; Self::BYTES] {
        let mut bytes = [0; Self::BYTES];
        bytes[..16].copy_from_slice(&self.incarnation.to_be_bytes());
        bytes[16..24].copy_from_slice(&self.offset.to_be_bytes());
        bytes[24..].copy_from_slice(&self.as_of_ms.to_be_bytes());
        bytes
    }

    /// Reads what [`to_bytes`](Self::to_bytes) wrote.
    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        Self {
            incarnation: u128::from_be_bytes(std::array::from_fn(|at| bytes[at])),
            offset: i64::from_be_bytes(std::array::from_fn(|at| bytes[16 + at])),
            as_of_ms: i64::from_be_bytes(std::array::from_fn(|at| bytes[24 + at])),
        }
    }
}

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

/// An ordered map of bytes, with the changelog position that it reflects.
#[derive(Clone, Debug)]
pub struct StateSlice {
    db: StateDb,
    summary_key: Arc<[u8]>,
    entry_prefix: Arc<[u8]>,
    entry_end: Arc<[u8]>,
}

impl StateSlice {
    pub(super) fn new(db: StateDb, name: &str) -> Self {
        let length = (name.len() as u32).to_be_bytes();
        let tagged = |tag| [&length, name.as_bytes(), &[tag]].concat().into();
        Self {
            db,
            summary_key: tagged(SUMMARY_TAG),
            entry_prefix: tagged(ENTRY_TAG),
            entry_end: tagged(ENTRY_TAG + 1),
        }
    }

    /// The position, or `None` if the slice is new or incomplete and must be cleared and refilled.
    ///
    /// Ask before trusting any entry: the first call after opening reads the whole slice, and
    /// gives `None` if it is damaged or a write has gone missing.
    pub fn position(&self) -> Result<Option<Position>, StateError> {
        let mut verified = self.db.verified_slices();
        let check = || {
            let summary = self.summary()?;
            let unchecked = summary.position.is_some() && !verified.contains(&self.summary_key);
            if unchecked && self.digest()? != summary.digest {
                return Err(self.db.damaged("some writes are missing"));
            }
            Ok(summary.position)
        };
        match check() {
            Ok(Some(position)) => {
                verified.insert(self.summary_key.clone());
                Ok(Some(position))
            }
            Err(error @ StateError::Damaged { .. }) => {
                tracing::warn!(%error, "a slice of local state will be rebuilt");
                Ok(None)
            }
            other => other,
        }
    }

    /// The value of `key`.
    pub fn get(&self, key: &[u8]) -> Result<Option<Vec<u8>>, StateError> {
        let key = self.entry_key(key);
        let stored = self.db.with(|sled| sled.get(&key))?;
        stored.map(|stored| Ok(self.unseal(&key, &stored)?.to_vec())).transpose()
    }

    /// Up to `limit` entries in key order, from `start` inclusive.
    pub fn scan(&self, start: &[u8], limit: usize) -> Result<Vec<Entry>, StateError> {
        let entry = |(key, stored): &(IVec, IVec)| {
            Ok((key[self.entry_prefix.len()..].to_vec(), self.unseal(key, stored)?.to_vec()))
        };
        self.stored_from(&self.entry_key(start), limit)?.iter().map(entry).collect()
    }

    /// Sets or deletes keys and replaces the position, all or nothing. The last change to a key
    /// wins. A position of `None` marks the slice as incomplete.
    pub fn apply<'a>(
        &self,
        changes: impl IntoIterator<Item = (&'a [u8], Option<&'a [u8]>)>,
        position: Option<Position>,
    ) -> Result<(), StateError> {
        let changes: BTreeMap<_, _> = changes.into_iter().collect();
        let _one_writer = self.db.verified_slices();
        let mut digest = self.summary()?.digest;
        let mut batch = sled::Batch::default();
        for (key, value) in changes {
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
        self.db.with(|sled| sled.apply_batch(batch))
    }

    /// Removes the position and then every entry, so a crash part-way leaves it incomplete.
    pub fn clear(&self) -> Result<(), StateError> {
        let mut verified = self.db.verified_slices();
        self.db.with(|sled| sled.remove(&self.summary_key))?;
        let mut from = IVec::from(&*self.entry_prefix);
        loop {
            let stored = self.stored_from(&from, CLEAR_CHUNK)?;
            let Some((last, _)) = stored.last() else { break };
            from = last.clone();
            self.db
                .with(|sled| stored.iter().try_for_each(|(key, _)| sled.remove(key).map(drop)))?;
        }
        verified.insert(self.summary_key.clone());
        Ok(())
    }

    fn entry_key(&self, key: &[u8]) -> Vec<u8> {
        [&self.entry_prefix, key].concat()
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

    fn stored_from(&self, from: &[u8], limit: usize) -> Result<Vec<(IVec, IVec)>, StateError> {
        self.db.with(|sled| sled.range(from..&*self.entry_end).take(limit).collect())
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
    let of_key = crc32c::crc32c_append(key.len() as u32, key);
    crc32c::crc32c_append(of_key, value).to_be_bytes()
}

/// An entry's share of the digest. CRCs are linear, so the changes to two entries would often
/// cancel in a plain sum; they do not once the checksum is scrambled.
fn weight(stored: &[u8]) -> u64 {
    const ODD: u64 = 0x9e37_79b9_7f4a_7c15;
    let checksum = stored.last_chunk().map_or(0, |sum| u32::from_be_bytes(*sum));
    let spread = (u64::from(checksum) + 1).wrapping_mul(ODD);
    (spread ^ (spread >> 29)).wrapping_mul(ODD)
}
