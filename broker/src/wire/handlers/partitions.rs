//! Adding partitions, and deleting the front of one.

use kafka_protocol::messages::create_partitions_request::CreatePartitionsTopic;
use kafka_protocol::messages::create_partitions_response::CreatePartitionsTopicResult;
use kafka_protocol::messages::delete_records_response::{
    DeleteRecordsPartitionResult, DeleteRecordsTopicResult,
};
use kafka_protocol::messages::{
    CreatePartitionsRequest, CreatePartitionsResponse, DeleteRecordsRequest, DeleteRecordsResponse,
};

use super::names::once_each;
use crate::api::{
    self, BrokerError, ErrorCode, GrowTopicRequest, MetadataRequest, Operation, TopicPartition,
};
use crate::wire::auth::Resource;
use crate::wire::protocol::{Context, NODE_ID, codes, topic_name};

/// In place of an offset: all that can be deleted.
const TO_THE_END: i64 = -1;

pub(crate) async fn create_partitions(
    context: Context,
    request: CreatePartitionsRequest,
) -> CreatePartitionsResponse {
    let mut results = Vec::new();
    for (topic, repeated) in once_each(request.topics, |topic| topic.name.clone()) {
        let grown = match repeated {
            true => Err(BrokerError::new(
                ErrorCode::InvalidRequest,
                "the request names this topic twice; name it once",
            )),
            false => grow(&context, &topic, request.validate_only).await,
        };
        let result = CreatePartitionsTopicResult::default().with_name(topic.name);
        results.push(match grown {
            Ok(()) => result,
            Err(error) => result
                .with_error_code(error.code.number())
                .with_error_message(Some(error.message.into())),
        });
    }
    CreatePartitionsResponse::default().with_results(results)
}

async fn grow(
    context: &Context,
    topic: &CreatePartitionsTopic,
    validate_only: bool,
) -> Result<(), BrokerError> {
    let (name, partitions) = (topic_name(&topic.name), topic.count);
    context.rights().check(Operation::Alter, Resource::Topic(&name))?;
    if let Some(replicas) = topic.assignments.as_ref().filter(|it| !it.is_empty()) {
        let topics = Some(vec![name.clone()]);
        let found = context.broker().call(MetadataRequest { topics }).await?.topics.remove(0)?;
        let added = i64::from(partitions) - i64::from(found.partitions);
        let fits = replicas.len() as i64 == added
            && replicas.iter().all(|partition| partition.broker_ids == [NODE_ID]);
        if added > 0 && !fits {
            let message = format!("assign each of {added} new partitions to broker {}", NODE_ID.0);
            return Err(BrokerError::new(ErrorCode::InvalidReplicaAssignment, message));
        }
    }
    context.broker().call(GrowTopicRequest { name, partitions, validate_only }).await
}

pub(crate) async fn delete_records(
    context: Context,
    request: DeleteRecordsRequest,
) -> DeleteRecordsResponse {
    // All are started before any is awaited, so that they share a sync.
    let started = request.topics.into_iter().map(|topic| {
        let name = topic_name(&topic.name);
        let each = topic.partitions.into_iter().map(|sent| {
            let partition = TopicPartition::new(name.clone(), sent.partition_index);
            let before = (sent.offset != TO_THE_END).then_some(sent.offset);
            let needed = [(Operation::Delete, Resource::Topic(&name))];
            let deletion =
                context.call_if_allowed(&needed, api::DeleteRecordsRequest { partition, before });
            (sent.partition_index, deletion)
        });
        (topic.name, each.collect::<Vec<_>>())
    });
    let mut topics = Vec::new();
    for (name, deletions) in started.collect::<Vec<_>>() {
        let mut partitions = Vec::new();
        for (number, deletion) in deletions {
            let result = DeleteRecordsPartitionResult::default().with_partition_index(number);
            partitions.push(match deletion.await {
                Ok(start) => result.with_low_watermark(start),
                Err(error) => result.with_low_watermark(-1).with_error_code(codes::leader(&error)),
            });
        }
        topics
            .push(DeleteRecordsTopicResult::default().with_name(name).with_partitions(partitions));
    }
    DeleteRecordsResponse::default().with_topics(topics)
}
