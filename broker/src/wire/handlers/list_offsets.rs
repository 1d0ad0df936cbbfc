//! Looking up offsets.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use super::names::merge;
use crate::api::{self, OffsetSpec, Operation, TopicPartition};
use crate::wire::auth::Resource;
use crate::wire::protocol::{Context, codes, isolation, topic_name};

/// Places in a log that has tiered storage. Here the whole log is local.
const EARLIEST_LOCAL: i64 = -4;
const LATEST_TIERED: i64 = -5;
const EARLIEST_PENDING_UPLOAD: i64 = -6;

pub(crate) async fn list_offsets(
    context: Context,
    request: ListOffsetsRequest,
) -> ListOffsetsResponse {
    let mut asked = Vec::new();
    let mut times_named = HashMap::<_, usize>::new();
    for topic in &request.topics {
        let name = topic_name(&topic.name);
        for wanted in &topic.partitions {
            let partition = TopicPartition::new(name.clone(), wanted.partition_index);
            *times_named.entry(partition.clone()).or_default() += 1;
            asked.push((partition, wanted.timestamp));
        }
    }
    let rights = context.rights();
    let check = |(partition, timestamp): (TopicPartition, _)| {
        let allowed = rights.check(Operation::Describe, Resource::Topic(&partition.topic));
        allowed.map_err(|denial| denial.code.number())?;
        // A search by time reads the disk, so a request gets one for each partition at most.
        match times_named[&partition] {
            1 => spec(timestamp, context.version).map(|spec| (partition, spec)),
            _ => Err(ResponseError::InvalidRequest.code()),
        }
    };
    let asked: Vec<_> = asked.into_iter().map(check).collect();
    let lookups = api::ListOffsetsRequest {
        partitions: asked.iter().flatten().cloned().collect(),
        isolation: isolation(request.isolation_level),
    };
    let count = lookups.partitions.len();
    let found = context.broker().call(lookups).await;
    let found = found.map_or_else(|it| vec![Err(it); count], |it| it.offsets).into_iter();
    let mut outcomes = merge(asked, found.map(|it| it.map_err(|refusal| codes::leader(&refusal))));

    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(wanted, outcome)| {
            let listed = outcome.ok().flatten().filter(|_| wanted.timestamp > LATEST_TIERED);
            ListOffsetsPartitionResponse::default()
                .with_partition_index(wanted.partition_index)
                .with_error_code(outcome.err().unwrap_or(0))
                .with_offset(listed.map_or(-1, |it| it.offset))
                .with_timestamp(listed.and_then(|it| it.timestamp).unwrap_or(-1))
        });
        ListOffsetsTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    ListOffsetsResponse::default().with_topics(topics.collect())
}

fn spec(timestamp: i64, version: i16) -> Result<OffsetSpec, i16> {
    match timestamp {
        0.. => Ok(OffsetSpec::Timestamp(timestamp)),
        -1 => Ok(OffsetSpec::Latest),
        -2 => Ok(OffsetSpec::Earliest),
        -3 if version >= 7 => Ok(OffsetSpec::MaxTimestamp),
        EARLIEST_LOCAL if version >= 8 => Ok(OffsetSpec::Earliest),
        // There is no such offset. The look-up only tells whether the partition exists.
        LATEST_TIERED if version >= 9 => Ok(OffsetSpec::Earliest),
        EARLIEST_PENDING_UPLOAD if version >= 11 => Ok(OffsetSpec::Earliest),
        _ => Err(ResponseError::UnsupportedVersion.code()),
    }
}
