//! The lists of topics and groups.

use std::collections::{BTreeMap, BTreeSet};

use futures::future::join_all;
use semel_client::{Client, TopicInfo};
use serde_json::{Value, json};

use crate::Error;
use crate::monitor::lag::{self, Extent, MAX_PARTITIONS, Place};

pub(super) async fn topics(client: &Client) -> Result<Value, Error> {
    let topics = client.admin().list_topics().await?;
    let partitions = topics.iter().flat_map(TopicInfo::topic_partitions).take(MAX_PARTITIONS);
    let extents = lag::extents(client, &Vec::from_iter(partitions)).await?;
    let mut sizes = BTreeMap::<String, u64>::new();
    // Only the built-in broker says.
    for stored in client.admin().describe_storage().await.unwrap_or_default() {
        *sizes.entry(stored.partition.topic().into()).or_default() += stored.bytes;
    }
    Ok(Value::from_iter(topics.iter().take(MAX_PARTITIONS).map(|topic| {
        let partitions = topic.topic_partitions();
        let sum = |of: fn(&Extent) -> u64| {
            partitions.iter().map(|at| extents.get(at).map(of)).sum::<Option<u64>>()
        };
        json!({
            "name": topic.name, "partitions": topic.partitions, "isCompacted": topic.compacted,
            "offsets": sum(|it| it.lag(0) + it.held()), "held": sum(Extent::held),
            "bytes": sizes.get(&topic.name),
        })
    })))
}

pub(super) async fn groups(client: &Client) -> Result<Value, Error> {
    let groups = lag::group_offsets(client).await?;
    let read = groups.iter().flat_map(|(_, offsets)| offsets.iter().map(|(at, _)| at));
    let read = BTreeSet::from_iter(read);
    // A group may have offsets in a topic that has gone.
    let mut partitions = lag::all_partitions(client).await?;
    partitions.retain(|at| read.contains(at));
    let extents = lag::extents(client, &partitions).await?;
    let (groups, admin) = (lag::places(client, groups, &extents).await, client.admin());
    let described = join_all(groups.iter().map(|(name, _)| admin.describe_group(name))).await;
    Ok(Value::from_iter(groups.iter().zip(described).map(|((name, places), described)| {
        let places = places.iter().map(|Place { partition: at, offset, lag }| {
            json!({ "topic": at.topic(), "partition": at.partition(), "offset": offset, "lag": lag })
        });
        let described = described.ok();
        json!({
            "name": name,
            "state": described.as_ref().map(|group| format!("{:?}", group.state)),
            "members": described.as_ref().map(|group| group.members.len()),
            "places": Value::from_iter(places),
        })
    })))
}
