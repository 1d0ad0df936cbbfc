//! What a sink is given to store.

use std::ops::Deref;

use super::store::Move;

/// A committed record of the topic that a sink follows.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Record<K, V> {
    /// Its key.
    pub key: K,
    /// Its value. To see tombstones, give the topic a value type that is an `Option`.
    pub value: V,
    /// Its partition.
    pub partition: u32,
    /// Its offset in that partition.
    pub offset: i64,
    /// Its time, in milliseconds since the Unix epoch.
    pub timestamp_ms: i64,
}

/// Records to store in one transaction, in order within each partition. It derefs to a slice of them.
///
/// It has at most 8,192 records, and takes no more once they have 4 MiB. A database's transaction can take
/// several, which then all have its positions.
#[derive(Debug)]
pub struct Batch<K, V> {
    pub(super) step: Move,
    pub(super) records: Vec<Record<K, V>>,
}

impl<K, V> Batch<K, V> {
    /// The name that the position is stored under.
    pub fn sink(&self) -> &str {
        &self.step.sink
    }

    /// The position that these records follow. `None` means that none may be stored yet.
    pub fn expected(&self) -> Option<&str> {
        self.step.expected.as_deref()
    }

    /// The position after these records. It is one line of ASCII, to be stored and compared as it is.
    pub fn position(&self) -> &str {
        &self.step.position
    }
}

impl<K, V> Deref for Batch<K, V> {
    type Target = [Record<K, V>];

    fn deref(&self) -> &Self::Target {
        &self.records
    }
}

impl<'a, K, V> IntoIterator for &'a Batch<K, V> {
    type Item = &'a Record<K, V>;
    type IntoIter = std::slice::Iter<'a, Record<K, V>>;

    fn into_iter(self) -> Self::IntoIter {
        self.records.iter()
    }
}
