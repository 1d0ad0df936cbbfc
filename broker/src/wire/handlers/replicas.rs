//! Moving replicas and electing leaders. With one broker, all is always where it should be.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::alter_partition_reassignments_response::{
    ReassignablePartitionResponse, ReassignableTopicResponse,
};
use kafka_protocol::messages::elect_leaders_response::{PartitionResult, ReplicaElectionResult};
use kafka_protocol::messages::{
    AlterPartitionReassignmentsRequest, AlterPartitionReassignmentsResponse, ElectLeadersRequest,
    ElectLeadersResponse, ListPartitionReassignmentsRequest, ListPartitionReassignmentsResponse,
};

use super::metadata::Existing;
use super::names::{Distinct, verdict};
use crate::api::{BrokerError, Operation, TopicPartition};
use crate::wire::auth::Resource::Cluster;
use crate::wire::protocol::{Context, NODE_ID, topic_name};

pub(crate) async fn list_reassignments(
    context: Context,
    _: ListPartitionReassignmentsRequest,
) -> ListPartitionReassignmentsResponse {
    let (code, message) = verdict(&context.rights().check(Operation::Describe, Cluster));
    ListPartitionReassignmentsResponse::default().with_error_code(code).with_error_message(message)
}

pub(crate) async fn alter_reassignments(
    context: Context,
    request: AlterPartitionReassignmentsRequest,
) -> AlterPartitionReassignmentsResponse {
    let first_of_each =
        request.topics.iter().map(|it| TopicPartition::new(topic_name(&it.name), 0));
    let existing = look_up(&context, first_of_each.collect()).await;
    let (code, message) = verdict(&existing);
    let response = AlterPartitionReassignmentsResponse::default()
        .with_allow_replication_factor_change(request.allow_replication_factor_change)
        .with_error_code(code)
        .with_error_message(message);
    let Ok(existing) = existing else { return response };
    let topics = request.topics.into_iter().map(|topic| {
        let name = topic_name(&topic.name);
        let partitions = topic.partitions.into_iter().map(|sent| {
            let partition = TopicPartition::new(name.clone(), sent.partition_index);
            let refusal = match sent.replicas {
                _ if existing.get(&partition).is_none() => {
                    Some(ResponseError::UnknownTopicOrPartition)
                }
                None => Some(ResponseError::NoReassignmentInProgress),
                Some(replicas) if replicas == [NODE_ID] => None,
                Some(_) => Some(ResponseError::InvalidReplicaAssignment),
            };
            ReassignablePartitionResponse::default()
                .with_partition_index(sent.partition_index)
                .with_error_code(refusal.map_or(0, |it| it.code()))
                .with_error_message(None)
        });
        ReassignableTopicResponse::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    response.with_responses(topics.collect())
}

pub(crate) async fn elect_leaders(
    context: Context,
    request: ElectLeadersRequest,
) -> ElectLeadersResponse {
    // A request for all partitions is answered with those that needed an election.
    let named = request.topic_partitions.into_iter().flatten();
    let named = Distinct::new(named.map(|it| (it.topic, it.partitions)));
    let existing = look_up(&context, named.partitions().collect()).await;
    let outcomes = Vec::from_iter(named.partitions().map(|partition| match &existing {
        Ok(found) if found.get(&partition).is_some() => ResponseError::ElectionNotNeeded.code(),
        Ok(_) => ResponseError::UnknownTopicOrPartition.code(),
        Err(refusal) => refusal.code.number(),
    }));
    let results = named.answer(
        outcomes,
        |number, code| {
            let result = PartitionResult::default().with_error_message(None);
            result.with_partition_id(number).with_error_code(code)
        },
        |name, each| ReplicaElectionResult::default().with_topic(name).with_partition_result(each),
    );
    ElectLeadersResponse::default()
        .with_error_code(if context.version >= 1 { verdict(&existing).0 } else { 0 })
        .with_replica_election_results(results)
}

async fn look_up(
    context: &Context,
    partitions: Vec<TopicPartition>,
) -> Result<Existing, BrokerError> {
    context.rights().check(Operation::Alter, Cluster)?;
    Existing::among(context, &partitions).await
}
