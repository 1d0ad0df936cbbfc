//! `semel group describe`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;

use clap::Args;
use semel::cli::escaped;
use serde::Serialize;

use super::no_such_group;
use crate::kafka::groups::{self, Member};
use crate::kafka::{self, Cluster, Extent, Fetched, Isolation, Partition, Result, topics};
use crate::output::{Cell, Report, Table, counted};

/// How much is read to count lag, shared evenly among the partitions.
const COUNTED_BYTES: usize = 64 << 20;

#[derive(Args)]
pub struct Describe {
    /// The group
    group: String,
    /// Count the lag to the end, however much there is to read
    #[arg(long)]
    exact: bool,
}

#[derive(Serialize)]
pub struct Description {
    group: String,
    state: String,
    #[serde(flatten)]
    lag: Lag,
    partitions: Vec<PartitionRow>,
    members: Vec<Member>,
    protocol: Option<&'static str>,
}

#[derive(Serialize)]
struct PartitionRow {
    #[serde(flatten)]
    partition: Partition,
    offset: Option<i64>,
    /// Absent, like the lag, while the partition has no leader.
    #[serde(flatten)]
    extent: Option<Extent>,
    #[serde(flatten)]
    lag: Option<Lag>,
    member: Option<String>,
}

/// The committed records that are there to be read. Markers and aborted records are not among them.
#[derive(Clone, Copy, Serialize)]
struct Lag {
    #[serde(rename = "lag")]
    records: i64,
    /// Otherwise there are at most that many.
    #[serde(rename = "lag_is_exact")]
    is_exact: bool,
}

impl Lag {
    /// Reads about `budget` bytes, and takes each offset beyond them for a record.
    async fn count(
        cluster: &Cluster,
        partition: &Partition,
        mut unread: Range<i64>,
        budget: usize,
    ) -> Result<Self> {
        let (mut records, mut bytes) = (0, 0);
        while !unread.is_empty() && bytes < budget {
            let fetched = Fetched::next(cluster, partition, unread.clone(), Isolation::Committed);
            let fetched = fetched.await?;
            records += fetched.count()?;
            bytes += fetched.bytes;
            unread.start = fetched.offsets.end;
        }
        Ok(Self {
            records: records + (unread.end - unread.start).max(0),
            is_exact: unread.is_empty(),
        })
    }

    fn text(self) -> String {
        format!("{}{}", if self.is_exact { "" } else { "<=" }, self.records)
    }
}

impl Describe {
    pub async fn run(self, cluster: &Cluster) -> Result<Description> {
        let group = groups::describe(cluster, &self.group).await?;
        if !group.exists() {
            return Err(no_such_group(&self.group));
        }
        let (read, mut led) = (group.partitions(), BTreeSet::new());
        for name in group.topics() {
            led.extend(
                topics::find(cluster, name).await?.iter().flat_map(|it| it.led_partitions()),
            );
        }
        led.retain(|it| read.contains(it));
        let extents = kafka::extents(cluster, &Vec::from_iter(led)).await?;
        let budget = if self.exact { usize::MAX } else { COUNTED_BYTES / read.len().max(1) };
        let owners = BTreeMap::from_iter(group.members.iter().flat_map(|member| {
            member.partitions.iter().map(move |partition| (partition, &member.id))
        }));

        let mut partitions = Vec::new();
        for partition in read {
            let offset = group.offsets.get(partition).copied();
            let (extent, mut lag) = (extents.get(partition).copied(), None);
            if let Some(Extent { start, stable, .. }) = extent {
                let unread = offset.unwrap_or(start).max(start)..stable;
                lag = Some(Lag::count(cluster, partition, unread, budget).await?);
            }
            let member = owners.get(partition).map(|id| id.to_string());
            partitions.push(PartitionRow {
                partition: partition.clone(),
                offset,
                extent,
                lag,
                member,
            });
        }
        let lags = partitions.iter().filter_map(|it| it.lag);
        let records = lags.clone().map(|it| it.records).sum();
        let lag = Lag { records, is_exact: lags.clone().all(|it| it.is_exact) };
        Ok(Description {
            group: group.name,
            state: group.state,
            lag,
            partitions,
            members: group.members,
            protocol: group.protocol,
        })
    }
}

impl Description {
    /// After the tables, whose lines and columns scripts rely on.
    fn remarks(&self) -> String {
        let Some(protocol) = self.protocol.filter(|_| !self.members.is_empty()) else {
            return String::new();
        };
        let left = self.members.iter().filter(|it| it.has_left).map(|it| {
            let instance = escaped(it.instance.as_ref().unwrap_or(&it.id));
            format!(
                "left: {instance}, whose partitions wait until it returns or its session ends\n"
            )
        });
        format!("\nprotocol: {protocol}\n{}", String::from_iter(left))
    }
}

impl Report for Description {
    fn text(&self) -> String {
        let partitions = self.partitions.iter().map(|it| {
            [
                Cell::text(&it.partition.topic),
                Cell::number(it.partition.index),
                Cell::number_if_any(it.offset),
                Cell::number_if_any(it.extent.map(|extent| extent.stable)),
                Cell::number_if_any(it.extent.map(|extent| extent.end)),
                Cell::number_if_any(it.lag.map(Lag::text)),
                Cell::list(&it.member),
            ]
        });
        let members = self.members.iter().map(|it| {
            let [id, client, host] = [&it.id, &it.client, &it.host].map(Cell::text);
            [id, Cell::list(&it.instance), client, host, Cell::number(it.partitions.len())]
        });
        let is_held =
            self.partitions.iter().filter_map(|it| it.extent).any(|it| it.stable < it.end);
        let headings = ["TOPIC", "PARTITION", "OFFSET", "STABLE", "END", "LAG", "MEMBER"];
        format!(
            "{}: {}, {}, lag {}{}\n{}{}{}",
            escaped(&self.group),
            escaped(&self.state),
            counted(self.members.len() as u64, "member"),
            self.lag.text(),
            if is_held { "; more waits behind an open transaction" } else { "" },
            Table::new(headings, partitions).section(),
            Table::new(["MEMBER", "INSTANCE", "CLIENT", "HOST", "PARTITIONS"], members).section(),
            self.remarks(),
        )
    }
}
