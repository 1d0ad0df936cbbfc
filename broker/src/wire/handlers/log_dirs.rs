//! The size of each partition, and the space on the disk.

use std::collections::BTreeSet;

use kafka_protocol::messages::describe_log_dirs_response::{
    DescribeLogDirsPartition, DescribeLogDirsResult, DescribeLogDirsTopic,
};
use kafka_protocol::messages::{DescribeLogDirsRequest, DescribeLogDirsResponse, TopicName};

use super::names::{Distinct, text};
use crate::api::{DescribeStorageRequest, Operation};
use crate::wire::auth::Resource::Cluster;
use crate::wire::protocol::Context;

pub(crate) async fn describe(
    context: Context,
    request: DescribeLogDirsRequest,
) -> DescribeLogDirsResponse {
    let response = DescribeLogDirsResponse::default();
    let found = context.call_if_allowed(&[(Operation::Describe, Cluster)], DescribeStorageRequest);
    let mut found = match found.await {
        Ok(found) => found,
        // Before version 3 a reply without a directory is the only way to refuse.
        Err(refusal) => return response.with_error_code(refusal.code.number()),
    };
    if let Some(topics) = request.topics {
        let named = Distinct::new(topics.into_iter().map(|it| (it.topic, it.partitions)));
        let wanted = BTreeSet::from_iter(named.partitions());
        found.retain(|it| wanted.contains(&it.partition));
    }
    let topics = found.chunk_by(|a, b| a.partition.topic == b.partition.topic).map(|each| {
        let partitions = each.iter().map(|it| {
            DescribeLogDirsPartition::default()
                .with_partition_index(it.partition.partition)
                .with_partition_size(signed(it.bytes))
        });
        DescribeLogDirsTopic::default()
            .with_name(TopicName(text(&each[0].partition.topic)))
            .with_partitions(partitions.collect())
    });
    let disk = &context.broker().engine().disk;
    let (path, space) = (std::path::absolute(disk.root()), disk.space());
    let directory = DescribeLogDirsResult::default()
        .with_log_dir(text(&path.as_deref().unwrap_or(disk.root()).to_string_lossy()))
        .with_total_bytes(space.map_or(-1, |it| signed(it.total)))
        .with_usable_bytes(space.map_or(-1, |it| signed(it.free)))
        .with_topics(topics.collect());
    response.with_results(vec![directory])
}

fn signed(bytes: u64) -> i64 {
    i64::try_from(bytes).unwrap_or(i64::MAX)
}
