//! Positions in many partitions.

use std::collections::BTreeMap;

use crate::topic::TopicPartition;

/// An offset for each of some partitions, in order, each with optional text of the user's own.
///
/// A committed offset is that of the next record to read.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Offsets(BTreeMap<TopicPartition, (i64, String)>);

impl Offsets {
    /// No offsets.
    pub fn new() -> Self {
        Self::default()
    }

    /// Sets a partition's offset, with no metadata.
    pub fn insert(&mut self, partition: TopicPartition, offset: i64) {
        self.insert_with_metadata(partition, offset, String::new());
    }

    /// Sets a partition's offset, with up to 4 KiB of text that is committed with it.
    pub fn insert_with_metadata(
        &mut self,
        partition: TopicPartition,
        offset: i64,
        metadata: impl Into<String>,
    ) {
        self.0.insert(partition, (offset, metadata.into()));
    }

    /// Takes a partition out, and returns its offset.
    pub fn remove(&mut self, partition: &TopicPartition) -> Option<i64> {
        self.0.remove(partition).map(|(offset, _)| offset)
    }

    /// A partition's offset.
    pub fn get(&self, partition: &TopicPartition) -> Option<i64> {
        self.0.get(partition).map(|(offset, _)| *offset)
    }

    /// A partition's metadata, which is empty if its offset came without any.
    pub fn metadata(&self, partition: &TopicPartition) -> Option<&str> {
        self.0.get(partition).map(|(_, metadata)| metadata.as_str())
    }

    /// Each partition and its offset, in order.
    pub fn iter(&self) -> impl ExactSizeIterator<Item = (&TopicPartition, i64)> {
        self.0.iter().map(|(partition, (offset, _))| (partition, *offset))
    }

    /// The number of partitions.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether there is no partition.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Adds `newer`, whose entries replace any for the same partitions.
    pub fn merge(&mut self, newer: Self) {
        self.0.extend(newer.0);
    }

    pub(crate) fn into_entries(self) -> impl Iterator<Item = (TopicPartition, (i64, String))> {
        self.0.into_iter()
    }
}

impl Extend<(TopicPartition, i64)> for Offsets {
    fn extend<I: IntoIterator<Item = (TopicPartition, i64)>>(&mut self, offsets: I) {
        offsets.into_iter().for_each(|(partition, offset)| self.insert(partition, offset));
    }
}

impl FromIterator<(TopicPartition, i64)> for Offsets {
    fn from_iter<I: IntoIterator<Item = (TopicPartition, i64)>>(offsets: I) -> Self {
        let mut all = Self::new();
        all.extend(offsets);
        all
    }
}

impl<const N: usize> From<[(TopicPartition, i64); N]> for Offsets {
    fn from(offsets: [(TopicPartition, i64); N]) -> Self {
        offsets.into_iter().collect()
    }
}
