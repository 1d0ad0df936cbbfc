//! Where partitions start and end, and the places in between.

use std::collections::BTreeMap;
use std::str::FromStr;
use std::time::UNIX_EPOCH;

use kafka_protocol::messages::ListOffsetsRequest;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use serde::Serialize;

use super::error::{Error, Result, check};
use super::partition::by_topic;
use super::{Cluster, Partition};

const EARLIEST: i64 = -2;
const LATEST: i64 = -1;

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
pub enum Isolation {
    /// Also the records of aborted and open transactions
    #[value(name = "read_uncommitted", aliases = ["read-uncommitted", "uncommitted"])]
    Uncommitted = 0,
    /// Only committed records, up to the oldest open transaction
    #[value(name = "read_committed", aliases = ["read-committed", "committed"])]
    Committed = 1,
}

/// The offsets that a partition holds.
#[derive(Clone, Copy, Serialize)]
pub struct Extent {
    pub start: i64,
    /// Where the oldest open transaction starts, or else `end`.
    pub stable: i64,
    pub end: i64,
}

impl Extent {
    pub fn end_for(&self, isolation: Isolation) -> i64 {
        if isolation == Isolation::Committed { self.stable } else { self.end }
    }
}

#[derive(Clone, Copy)]
pub enum Position {
    Earliest,
    Latest,
    Offset(i64),
    /// The first record of this time or later, in milliseconds since the Unix epoch.
    Time(i64),
}

impl FromStr for Position {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let time = || humantime::parse_rfc3339(text).ok()?.duration_since(UNIX_EPOCH).ok();
        match (text, text.parse()) {
            ("earliest", _) => Ok(Self::Earliest),
            ("latest", _) => Ok(Self::Latest),
            (_, Ok(offset @ 0..)) => Ok(Self::Offset(offset)),
            _ => time().map(|since| Self::Time(since.as_millis() as i64)).ok_or(
                "use earliest, latest, an offset, or a UTC time such as 2026-01-31T09:30:00Z",
            ),
        }
    }
}

pub async fn extents(
    cluster: &Cluster,
    partitions: &[Partition],
) -> Result<BTreeMap<Partition, Extent>> {
    // Each only grows, so asking in this order keeps them in order.
    let start = list(cluster, partitions, EARLIEST, Isolation::Uncommitted).await?;
    let stable = list(cluster, partitions, LATEST, Isolation::Committed).await?;
    let end = list(cluster, partitions, LATEST, Isolation::Uncommitted).await?;
    let extent = |it| Extent { start: start[it], stable: stable[it], end: end[it] };
    Ok(partitions.iter().map(|it| (it.clone(), extent(it))).collect())
}

/// The offset of a position in each partition.
pub async fn resolve(
    cluster: &Cluster,
    extents: &BTreeMap<Partition, Extent>,
    position: Position,
    isolation: Isolation,
) -> Result<BTreeMap<Partition, i64>> {
    let found = match position {
        Position::Time(ms) => {
            list(cluster, &Vec::from_iter(extents.keys().cloned()), ms, isolation).await?
        }
        _ => BTreeMap::new(),
    };
    let place = |(partition, extent): (&Partition, &Extent)| {
        let Extent { start, end, .. } = *extent;
        let offset = match position {
            Position::Earliest => start,
            Position::Time(_) if found[partition] >= 0 => found[partition],
            Position::Time(_) | Position::Latest => extent.end_for(isolation),
            Position::Offset(offset) if (start..=end).contains(&offset) => offset,
            Position::Offset(offset) => {
                return Err(Error::new(format!(
                    "{partition} has no offset {offset}; use {start} to {end}, or another --partition"
                )));
            }
        };
        Ok((partition.clone(), offset))
    };
    extents.iter().map(place).collect()
}

async fn list(
    cluster: &Cluster,
    partitions: &[Partition],
    timestamp: i64,
    isolation: Isolation,
) -> Result<BTreeMap<Partition, i64>> {
    let request = |share: &[Partition]| {
        ListOffsetsRequest::default()
            .with_replica_id((-1).into())
            .with_isolation_level(isolation as i8)
            .with_topics(by_topic(
                share,
                |it| {
                    let entry = ListOffsetsPartition::default().with_partition_index(it.index);
                    entry.with_timestamp(timestamp)
                },
                |name, all| ListOffsetsTopic::default().with_name(name).with_partitions(all),
            ))
    };
    let offsets = cluster.ask_leaders(partitions, request, |reply| {
        let mut answers = Vec::new();
        for topic in reply.topics {
            for entry in topic.partitions {
                let partition = Partition::new(&topic.name, entry.partition_index);
                let checked = check(entry.error_code, format_args!("find offsets in {partition}"));
                answers.push((partition, checked.map(|()| entry.offset)));
            }
        }
        answers
    });
    offsets.await
}
