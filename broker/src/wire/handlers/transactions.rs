//! Producer ids, and the steps of a transaction.

use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_response::{
    AddPartitionsToTxnPartitionResult, AddPartitionsToTxnTopicResult,
};
use kafka_protocol::messages::{
    AddOffsetsToTxnRequest, AddOffsetsToTxnResponse, AddPartitionsToTxnRequest,
    AddPartitionsToTxnResponse, EndTxnRequest, EndTxnResponse, InitProducerIdRequest,
    InitProducerIdResponse, ProducerId,
};

use super::metadata::Existing;
use crate::api::{self, BrokerError, ErrorCode, Operation, ProducerIdentity, TopicPartition};
use crate::wire::auth::Resource;
use crate::wire::protocol::{Context, codes, topic_name};

pub(crate) async fn init_producer_id(
    context: Context,
    request: InitProducerIdRequest,
) -> InitProducerIdResponse {
    let refused = InitProducerIdResponse::default().with_producer_epoch(-1);
    let allowed = match &request.transactional_id {
        Some(id) => context.rights().check(Operation::Write, Resource::TransactionalId(id)),
        None => context.rights().check_idempotent_write(),
    };
    if let Err(denial) = allowed {
        return refused.with_error_code(denial.code.number());
    }
    let current = match (request.producer_id.0, request.producer_epoch) {
        (-1, -1) => None,
        (-1, _) | (_, -1) => return refused.with_error_code(ErrorCode::InvalidRequest.number()),
        (id, epoch) => Some(ProducerIdentity { id, epoch }),
    };
    let timeout_ms = u64::try_from(request.transaction_timeout_ms).unwrap_or(0);
    let given = context.broker().call(api::InitProducerIdRequest {
        transactional_id: request.transactional_id.map(|id| id.as_str().into()),
        transaction_timeout: Duration::from_millis(timeout_ms),
        current,
    });
    match given.await {
        Ok(producer) => InitProducerIdResponse::default()
            .with_producer_id(ProducerId(producer.id))
            .with_producer_epoch(producer.epoch),
        Err(refusal) => refused.with_error_code(code(&refusal, context.version >= 4)),
    }
}

pub(crate) async fn add_partitions(
    context: Context,
    request: AddPartitionsToTxnRequest,
) -> AddPartitionsToTxnResponse {
    let mut partitions = Vec::new();
    for topic in &request.v3_and_below_topics {
        let name = topic_name(&topic.name);
        partitions.extend(topic.partitions.iter().map(|at| TopicPartition::new(name.clone(), *at)));
    }
    let adding = api::AddPartitionsRequest {
        transactional_id: request.v3_and_below_transactional_id.as_str().into(),
        producer: ProducerIdentity {
            id: request.v3_and_below_producer_id.0,
            epoch: request.v3_and_below_producer_epoch,
        },
        partitions: partitions.clone(),
    };
    let id = [Resource::TransactionalId(&request.v3_and_below_transactional_id)];
    let topics = request.v3_and_below_topics.iter().map(|it| Resource::Topic(&it.name));
    let needed = Vec::from_iter(id.into_iter().chain(topics).map(|it| (Operation::Write, it)));
    let mut codes = match context.call_if_allowed(&needed, adding).await {
        Ok(()) => vec![0; partitions.len()],
        Err(refusal) => blame(&context, &partitions, &refusal).await,
    }
    .into_iter();

    let topics = request.v3_and_below_topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(index, code)| {
            AddPartitionsToTxnPartitionResult::default()
                .with_partition_index(*index)
                .with_partition_error_code(code)
        });
        AddPartitionsToTxnTopicResult::default()
            .with_results_by_partition(partitions.collect())
            .with_name(topic.name)
    });
    AddPartitionsToTxnResponse::default().with_results_by_topic_v3_and_below(topics.collect())
}

pub(crate) async fn add_offsets(
    context: Context,
    request: AddOffsetsToTxnRequest,
) -> AddOffsetsToTxnResponse {
    let needed = [
        (Operation::Write, Resource::TransactionalId(&request.transactional_id)),
        (Operation::Read, Resource::Group(&request.group_id)),
    ];
    let added = context.call_if_allowed(
        &needed,
        api::AddOffsetsRequest {
            transactional_id: request.transactional_id.as_str().into(),
            producer: ProducerIdentity { id: request.producer_id.0, epoch: request.producer_epoch },
            group: request.group_id.as_str().into(),
        },
    );
    let code = added.await.err().map_or(0, |refusal| code(&refusal, context.version >= 2));
    AddOffsetsToTxnResponse::default().with_error_code(code)
}

pub(crate) async fn end(context: Context, request: EndTxnRequest) -> EndTxnResponse {
    let needed = [(Operation::Write, Resource::TransactionalId(&request.transactional_id))];
    let ended = context.call_if_allowed(
        &needed,
        api::EndTransactionRequest {
            transactional_id: request.transactional_id.as_str().into(),
            producer: ProducerIdentity { id: request.producer_id.0, epoch: request.producer_epoch },
            commit: request.committed,
            raise_epoch: context.version >= 5,
        },
    );
    match ended.await {
        Ok(next) => EndTxnResponse::default()
            .with_producer_id(ProducerId(next.id))
            .with_producer_epoch(next.epoch),
        Err(refusal) => {
            EndTxnResponse::default().with_error_code(code(&refusal, context.version >= 2))
        }
    }
}

/// A code for each partition that was not added, which singles out those that were the cause.
async fn blame(context: &Context, partitions: &[TopicPartition], cause: &BrokerError) -> Vec<i16> {
    use ErrorCode::{InvalidTopic, TopicAuthorizationFailed, UnknownTopicOrPartition};
    let rights = context.rights();
    if matches!(cause.code, UnknownTopicOrPartition | InvalidTopic | TopicAuthorizationFailed)
        && let Ok(existing) = Existing::among(context, partitions).await
    {
        let fault = |partition: &TopicPartition| match existing.get(partition) {
            _ if !rights.allow(Operation::Write, Resource::Topic(&partition.topic)) => {
                Some(ResponseError::TopicAuthorizationFailed)
            }
            None => Some(ResponseError::UnknownTopicOrPartition),
            Some(topic) => topic.internal.then_some(ResponseError::TopicAuthorizationFailed),
        };
        if partitions.iter().any(|partition| fault(partition).is_some()) {
            let faults = partitions.iter().map(fault);
            let innocent = ResponseError::OperationNotAttempted;
            return faults.map(|fault| fault.unwrap_or(innocent).code()).collect();
        }
    }
    vec![code(cause, context.version >= 2); partitions.len()]
}

fn code(refusal: &BrokerError, knows_producer_fenced: bool) -> i16 {
    let code = codes::coordinator(refusal);
    if knows_producer_fenced { code } else { codes::without_producer_fenced(code) }
}
