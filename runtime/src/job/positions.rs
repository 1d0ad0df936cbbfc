//! Each shard's place in its partitions, kept in the log beside its state.

use std::collections::BTreeSet;

use semel_client::{Client, Offsets, TopicPartition};
use serde::{Deserialize, Serialize};

use crate::Error;
use crate::cluster::Cluster;
use crate::job::{Deployment, Layout};
use crate::topics::{JobTopic, Writes, decode_versioned, encode_versioned, read_last};

const VERSION: u8 = 1;
const KEY: &[u8] = b"positions";

#[derive(Serialize, Deserialize)]
struct Position {
    topic: String,
    incarnation: u128,
    partition: u32,
    offset: i64,
    /// Its watermark, or those that have come through it.
    metadata: String,
}

/// A record for each shard that a round has moved in some partition, with all of that shard's partitions.
pub(crate) fn encode(
    job: &Deployment,
    cluster: &Cluster,
    layout: &Layout,
    [round, earlier]: [&Offsets; 2],
) -> Result<Writes, Error> {
    let is_moved = |partition| round.get(partition).is_some();
    let shards: BTreeSet<_> =
        layout.own().filter(|slot| is_moved(&slot.partition)).map(|slot| slot.shard).collect();
    let record = |shard: u32| {
        let positions = layout.own().filter(|slot| slot.shard == shard).filter_map(|slot| {
            let offsets = if is_moved(&slot.partition) { round } else { earlier };
            Some(Position {
                topic: slot.partition.topic().into(),
                incarnation: job.source(slot.source).incarnation,
                partition: slot.partition.partition(),
                offset: offsets.get(&slot.partition)?,
                metadata: offsets.metadata(&slot.partition)?.into(),
            })
        });
        let value = encode_versioned(VERSION, &positions.collect::<Vec<_>>());
        let mut buffer = cluster.positions.new_buffer();
        buffer.push(job.client.now_ms(), Some(KEY), Some(&value), &[])?;
        Ok((cluster.positions.partitions[shard as usize].clone(), buffer))
    };
    shards.into_iter().map(record).collect()
}

/// Where a shard's last commit left it, in the topics that are still the same.
pub(crate) async fn read(
    client: &Client,
    topic: &JobTopic,
    shard: u32,
    sources: &[JobTopic],
) -> Result<Offsets, Error> {
    let decode = |record: &semel_client::RecordRef<'_>| {
        decode_versioned::<Vec<Position>>(VERSION, topic, record)
    };
    let stored = read_last(client, &topic.partitions[shard as usize], decode).await?;
    let mut offsets = Offsets::new();
    for Position { topic, incarnation, partition, offset, metadata } in stored.unwrap_or_default() {
        if sources.iter().any(|source| source.name() == topic && source.incarnation == incarnation)
        {
            offsets.insert_with_metadata(TopicPartition::new(topic, partition), offset, metadata);
        }
    }
    Ok(offsets)
}
