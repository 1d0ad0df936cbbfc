//! Looking up offsets.

use std::collections::HashMap;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_response::{
    ListOffsetsPartitionResponse, ListOffsetsTopicResponse,
};
use kafka_protocol::messages::{ListOffsetsRequest, ListOffsetsResponse};

use crate::api::{self, OffsetSpec, TopicPartition};
use crate::wire::protocol::{Context, codes, isolation, topic_name};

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
    // A search by time reads the disk, so a request gets one for each partition at most.
    let check = |(partition, timestamp)| match times_named[&partition] {
        1 => spec(timestamp, context.version).map(|spec| (partition, spec)),
        _ => Err(ResponseError::InvalidRequest.code()),
    };
    let asked: Vec<_> = asked.into_iter().map(check).collect();
    let lookups = api::ListOffsetsRequest {
        partitions: asked.iter().flatten().cloned().collect(),
        isolation: isolation(request.isolation_level),
    };
    let count = lookups.partitions.len();
    let found = context.broker().call(lookups).await;
    let mut found = found.map_or_else(|it| vec![Err(it); count], |it| it.offsets).into_iter();
    let mut outcomes = asked.into_iter().filter_map(|asked| match asked {
        Ok(_) => Some(found.next()?.map_err(|refusal| codes::leader(&refusal))),
        Err(code) => Some(Err(code)),
    });

    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut outcomes).map(|(wanted, outcome)| {
            let listed = outcome.ok().flatten();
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
        _ => Err(ResponseError::UnsupportedVersion.code()),
    }
}
