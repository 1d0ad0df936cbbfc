//! Where partitions start and end, and how many offsets lie between a reader and the end.

use std::collections::BTreeMap;
use std::ops::Range;

use semel_client::{Client, TopicPartition};

use crate::Error;
use crate::job::topics::{committed_from_start, true_ends};

pub(super) const MAX_PARTITIONS: usize = 10_000;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) struct Extent {
    pub start: i64,
    /// Where the oldest open transaction starts, or else the end.
    pub stable: i64,
    pub end: i64,
}

impl Extent {
    /// The offsets that a reader at `position` could read now.
    pub fn lag(&self, position: i64) -> u64 {
        (self.stable - self.unread(position).start) as u64
    }

    /// The same, as a range.
    pub fn unread(&self, position: i64) -> Range<i64> {
        position.max(self.start).min(self.stable)..self.stable
    }

    /// The offsets that an open transaction hides.
    pub fn held(&self) -> u64 {
        (self.end - self.stable).max(0) as u64
    }
}

pub(super) type Extents = BTreeMap<TopicPartition, Extent>;

pub(super) async fn extents(client: &Client, all: &[TopicPartition]) -> Result<Extents, Error> {
    let consumer = client.consumer(committed_from_start()).await?;
    // The end comes first. Read later, it would make a transaction that has ended look open.
    let ends = true_ends(client, all).await?;
    let (starts, stables) =
        tokio::try_join!(biased; consumer.start_offsets(all), consumer.end_offsets(all))?;
    let extent = |at: &TopicPartition| {
        let (start, stable) = (starts.get(at)?, stables.get(at)?);
        Some((at.clone(), Extent { start, stable, end: ends.get(at)?.max(stable) }))
    };
    Ok(all.iter().filter_map(extent).collect())
}
