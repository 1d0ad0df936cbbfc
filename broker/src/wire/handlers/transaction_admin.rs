//! What an operator may see of transactions and producers, and aborting a transaction.

use std::collections::BTreeSet;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::describe_producers_response::{
    PartitionResponse, ProducerState, TopicResponse,
};
use kafka_protocol::messages::describe_transactions_response::{TopicData, TransactionState};
use kafka_protocol::messages::write_txn_markers_response::{
    WritableTxnMarkerPartitionResult, WritableTxnMarkerResult, WritableTxnMarkerTopicResult,
};
use kafka_protocol::messages::{
    DescribeProducersRequest, DescribeProducersResponse, DescribeTransactionsRequest,
    DescribeTransactionsResponse, ListTransactionsRequest, ListTransactionsResponse, TopicName,
    TransactionalId, WriteTxnMarkersRequest, WriteTxnMarkersResponse, list_transactions_response,
};

use super::names::{Distinct, kept, once_each, text};
use crate::api::{
    self, AbortTransactionRequest, Operation, ProducerDescription, ProducerIdentity,
    TransactionDescription,
};
use crate::wire::auth::Resource;
use crate::wire::protocol::{Context, codes};

/// The states that Kafka has. No transaction here is ever in the last two.
const STATES: [&str; 8] = [
    "Empty",
    "Ongoing",
    "PrepareCommit",
    "PrepareAbort",
    "CompleteCommit",
    "CompleteAbort",
    "PrepareEpochFence",
    "Dead",
];

pub(crate) async fn list_transactions(
    context: Context,
    request: ListTransactionsRequest,
) -> ListTransactionsResponse {
    let response = ListTransactionsResponse::default();
    let all = match context.broker().call(api::DescribeTransactionsRequest::default()).await {
        Ok(all) => all,
        Err(error) => return response.with_error_code(codes::coordinator(&error)),
    };
    let states: BTreeSet<_> = request.state_filters.iter().map(|it| it.as_str()).collect();
    let producers: BTreeSet<_> = request.producer_id_filters.iter().map(|id| id.0).collect();
    let is_old = |started_ms: i64| all.now_ms.saturating_sub(started_ms) > request.duration_filter;
    let rights = context.rights();
    let wanted = all.transactions.iter().flatten().filter(|it| {
        (states.is_empty() || states.contains(it.state))
            && (producers.is_empty() || producers.contains(&it.producer.id))
            && (request.duration_filter < 0 || it.started_ms.is_some_and(is_old))
            && rights.allow(Operation::Describe, Resource::TransactionalId(&it.transactional_id))
    });
    let listed = wanted.map(|it| {
        list_transactions_response::TransactionState::default()
            .with_transactional_id(TransactionalId(text(&it.transactional_id)))
            .with_producer_id(it.producer.id.into())
            .with_transaction_state(it.state.into())
    });
    let unknown = states.iter().filter(|state| !STATES.contains(state)).map(|state| text(state));
    response.with_transaction_states(listed.collect()).with_unknown_state_filters(unknown.collect())
}

pub(crate) async fn describe_transactions(
    context: Context,
    request: DescribeTransactionsRequest,
) -> DescribeTransactionsResponse {
    let ids = once_each(request.transactional_ids, TransactionalId::clone);
    let transactional_ids = Some(ids.iter().map(|(id, _)| kept(id)).collect());
    let found = context.broker().call(api::DescribeTransactionsRequest { transactional_ids }).await;
    let found = found.map_or_else(|error| vec![Err(error); ids.len()], |it| it.transactions);
    let rights = context.rights();
    let states = ids.into_iter().zip(found).map(|((id, _), found)| {
        let mut found =
            rights.check(Operation::Describe, Resource::TransactionalId(&id)).and(found);
        if let Ok(TransactionDescription { partitions, .. }) = &mut found {
            partitions.retain(|it| rights.allow(Operation::Describe, Resource::Topic(&it.topic)));
        }
        let refused =
            |error| TransactionState::default().with_error_code(codes::coordinator(&error));
        found.map_or_else(refused, transaction).with_transactional_id(id)
    });
    DescribeTransactionsResponse::default().with_transaction_states(states.collect())
}

fn transaction(mut found: TransactionDescription) -> TransactionState {
    found.partitions.sort();
    let topics = found.partitions.chunk_by(|one, next| one.topic == next.topic).map(|each| {
        TopicData::default()
            .with_topic(TopicName(text(&each[0].topic)))
            .with_partitions(each.iter().map(|it| it.partition).collect())
    });
    TransactionState::default()
        .with_transaction_state(found.state.into())
        .with_transaction_timeout_ms(i32::try_from(found.timeout.as_millis()).unwrap_or(i32::MAX))
        .with_transaction_start_time_ms(found.started_ms.unwrap_or(-1))
        .with_producer_id(found.producer.id.into())
        .with_producer_epoch(found.producer.epoch)
        .with_topics(topics.collect())
}

pub(crate) async fn describe_producers(
    context: Context,
    request: DescribeProducersRequest,
) -> DescribeProducersResponse {
    let named = Distinct::new(request.topics.into_iter().map(|it| (it.name, it.partition_indexes)));
    let mut outcomes = Vec::new();
    for partition in named.partitions().collect::<Vec<_>>() {
        let (response, topic) = (PartitionResponse::default(), partition.topic.clone());
        let needed = [(Operation::Read, Resource::Topic(&topic))];
        outcomes.push(
            match context
                .call_if_allowed(&needed, api::DescribeProducersRequest { partition })
                .await
            {
                Ok(found) => {
                    response.with_active_producers(found.into_iter().map(producer).collect())
                }
                Err(error) => response
                    .with_error_code(codes::leader(&error))
                    .with_error_message(Some(error.message.into())),
            },
        );
    }
    DescribeProducersResponse::default().with_topics(named.answer(
        outcomes,
        |number, response| response.with_partition_index(number),
        |name, each| TopicResponse::default().with_name(name).with_partitions(each),
    ))
}

fn producer(found: ProducerDescription) -> ProducerState {
    ProducerState::default()
        .with_producer_id(found.producer.id.into())
        .with_producer_epoch(found.producer.epoch.into())
        .with_last_sequence(found.last_sequence.unwrap_or(-1))
        .with_last_timestamp(found.last_seen_ms.unwrap_or(-1))
        .with_current_txn_start_offset(found.transaction_start.unwrap_or(-1))
}

/// Kafka writes the markers as asked, which can split a transaction. Here an abort ends all of
/// it, and only its owner can commit it.
pub(crate) async fn write_txn_markers(
    context: Context,
    request: WriteTxnMarkersRequest,
) -> WriteTxnMarkersResponse {
    let (mut markers, rights) = (Vec::new(), context.rights());
    let allowed = match rights.allow(Operation::ClusterAction, Resource::Cluster) {
        true => Ok(()),
        false => rights.check(Operation::Alter, Resource::Cluster),
    };
    for marker in request.markers {
        let named =
            Distinct::new(marker.topics.into_iter().map(|it| (it.name, it.partition_indexes)));
        let producer = ProducerIdentity { id: marker.producer_id.0, epoch: marker.producer_epoch };
        let partitions: Vec<_> = named.partitions().collect();
        let code = if let Err(denial) = &allowed {
            denial.code.number()
        } else if marker.transaction_result || partitions.is_empty() {
            // With no partition there is no marker to write, and nowhere to report an abort.
            ResponseError::InvalidRequest.code()
        } else {
            let abort = context.broker().call(AbortTransactionRequest { producer, partitions });
            abort.await.err().as_ref().map_or(0, codes::leader)
        };
        let topics = named.answer(
            std::iter::repeat(code),
            |number, code| {
                WritableTxnMarkerPartitionResult::default()
                    .with_partition_index(number)
                    .with_error_code(code)
            },
            |name, each| {
                WritableTxnMarkerTopicResult::default().with_name(name).with_partitions(each)
            },
        );
        let result = WritableTxnMarkerResult::default().with_producer_id(marker.producer_id);
        markers.push(result.with_topics(topics));
    }
    WriteTxnMarkersResponse::default().with_markers(markers)
}
