//! Where partitions start and end, and how many records lie between a reader and the end.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use futures::future::join_all;
use semel_client::{Client, GroupListing, Offsets, TopicPartition};

use crate::Error;
use crate::job::topics::{committed_from_start, true_ends};

/// How much is read to count records, and for how long.
const COUNTED_BYTES: usize = 4 << 20;
const COUNTING_TIME: Duration = Duration::from_secs(1);
const FETCH_BYTES: usize = 64 << 10;
/// A longer lag is not worth making exact.
const MAX_COUNTED_LAG: u64 = 256;
pub(super) const MAX_PARTITIONS: usize = 10_000;
pub(super) const MAX_GROUPS: usize = 200;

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
        (self.stable - position.max(self.start)).max(0) as u64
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

/// Counts the committed records in each of some ranges that are stable. What it cannot read within its
/// limits counts as a record for each offset.
pub(super) async fn count_records(
    client: &Client,
    ranges: &[(TopicPartition, Range<i64>)],
) -> Vec<u64> {
    let length = |range: &Range<i64>| (range.end - range.start).max(0) as u64;
    let mut counts: Vec<_> = ranges.iter().map(|(_, range)| length(range)).collect();
    let count = async {
        let config = committed_from_start().partition_fetch_bytes(FETCH_BYTES);
        let (mut consumer, mut bytes) = (client.consumer(config).await?, 0);
        for ((at, range), count) in ranges.iter().zip(&mut counts).filter(|(_, it)| **it > 0) {
            consumer.assign([at]).await?;
            consumer.seek(at, range.start)?;
            let (mut found, mut position) = (0, range.start);
            while position < range.end && bytes < COUNTED_BYTES {
                for batch in consumer.poll_batches(COUNTING_TIME).await? {
                    bytes += batch.end() - batch.start();
                    let records = batch.records_from(batch.start()).map_while(Result::ok);
                    found += records.filter(|record| record.offset < range.end).count() as u64;
                }
                position = consumer.position(at).unwrap_or(range.end);
                *count = found + length(&(position..range.end));
            }
        }
        Ok::<_, Error>(())
    };
    let _ = tokio::time::timeout(COUNTING_TIME, count).await;
    counts
}

/// A group's place in one partition.
#[derive(Clone)]
pub(super) struct Place {
    pub partition: TopicPartition,
    pub offset: i64,
    pub lag: u64,
}

/// The offsets of each group, up to the limit.
pub(super) async fn group_offsets(client: &Client) -> Result<Vec<(String, Offsets)>, Error> {
    let admin = &client.admin();
    let groups = admin.list_groups().await?.into_iter().take(MAX_GROUPS);
    let found = join_all(groups.map(|GroupListing { name, .. }| async move {
        // It may have been deleted meanwhile, or be closed to this user.
        let offsets = admin.group_offsets(&name).await.unwrap_or_default();
        (name, offsets)
    }));
    Ok(found.await)
}

/// Each group's lag in each partition that has an extent. Most clients commit just short of a marker, so
/// a short lag is counted record by record.
pub(super) async fn places(
    client: &Client,
    groups: Vec<(String, Offsets)>,
    extents: &Extents,
) -> Vec<(String, Vec<Place>)> {
    let place = |(at, offset): (&TopicPartition, i64)| {
        Some(Place { partition: at.clone(), offset, lag: extents.get(at)?.lag(offset) })
    };
    let of_group =
        |(name, offsets): (_, Offsets)| (name, offsets.iter().filter_map(place).collect());
    let mut groups: Vec<(String, Vec<Place>)> = groups.into_iter().map(of_group).collect();
    let all = groups.iter_mut().flat_map(|(_, places)| places);
    let short: Vec<_> = all.filter(|place| (1..=MAX_COUNTED_LAG).contains(&place.lag)).collect();
    let mut ranges = Vec::new();
    for Place { partition, lag, .. } in short.iter().map(|place| &**place) {
        let stable = extents[partition].stable;
        ranges.push((partition.clone(), stable - *lag as i64..stable));
    }
    let counts = count_records(client, &ranges).await;
    short.into_iter().zip(counts).for_each(|(place, count)| place.lag = count);
    groups
}

/// The partitions of every topic, up to the limit.
pub(super) async fn all_partitions(client: &Client) -> Result<Vec<TopicPartition>, Error> {
    let topics = client.admin().list_topics().await?;
    Ok(topics.iter().flat_map(|topic| topic.topic_partitions()).take(MAX_PARTITIONS).collect())
}
