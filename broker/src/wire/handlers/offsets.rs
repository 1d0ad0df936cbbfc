//! Committing groups' offsets, in a transaction or not.

use std::sync::Arc;

use kafka_protocol::messages::offset_commit_response::{
    OffsetCommitResponsePartition, OffsetCommitResponseTopic,
};
use kafka_protocol::messages::txn_offset_commit_response::{
    TxnOffsetCommitResponsePartition, TxnOffsetCommitResponseTopic,
};
use kafka_protocol::messages::{
    OffsetCommitRequest, OffsetCommitResponse, TxnOffsetCommitRequest, TxnOffsetCommitResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::metadata::Existing;
use crate::api::{
    self, CommittedOffset, ErrorCode, GroupMember, GroupOffsets, Operation, ProducerIdentity,
    TopicPartition,
};
use crate::wire::auth::Resource;
use crate::wire::protocol::{Context, codes, topic_name};

pub(crate) async fn commit(context: Context, request: OffsetCommitRequest) -> OffsetCommitResponse {
    let mut offsets = Vec::new();
    for topic in &request.topics {
        let name = topic_name(&topic.name);
        offsets.extend(topic.partitions.iter().map(|it| {
            entry(&name, it.partition_index, it.committed_offset, &it.committed_metadata)
        }));
    }
    let generation = request.generation_id_or_member_epoch;
    let member = member(&request.member_id, generation, &request.group_instance_id);
    let offsets = GroupOffsets { group: request.group_id.as_str().into(), member, offsets };
    let codes = commit_allowed(&context, None, offsets, |offsets| {
        api::OffsetCommitRequest { offsets }.into()
    });
    let mut codes = codes.await.into_iter();

    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(sent, code)| {
            OffsetCommitResponsePartition::default()
                .with_partition_index(sent.partition_index)
                .with_error_code(code)
        });
        OffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    OffsetCommitResponse::default().with_topics(topics.collect())
}

pub(crate) async fn commit_in_transaction(
    context: Context,
    request: TxnOffsetCommitRequest,
) -> TxnOffsetCommitResponse {
    let mut offsets = Vec::new();
    for topic in &request.topics {
        let name = topic_name(&topic.name);
        offsets.extend(topic.partitions.iter().map(|it| {
            entry(&name, it.partition_index, it.committed_offset, &it.committed_metadata)
        }));
    }
    let member = member(&request.member_id, request.generation_id, &request.group_instance_id);
    let offsets = GroupOffsets { group: request.group_id.as_str().into(), member, offsets };
    let codes = commit_allowed(&context, Some(&request.transactional_id), offsets, |offsets| {
        let commit = api::TransactionalOffsetCommitRequest {
            transactional_id: request.transactional_id.as_str().into(),
            producer: ProducerIdentity { id: request.producer_id.0, epoch: request.producer_epoch },
            offsets,
        };
        match context.version {
            5.. => api::AddAndCommitOffsetsRequest(commit).into(),
            _ => commit.into(),
        }
    });
    let mut codes = codes.await.into_iter().map(codes::without_producer_fenced);

    let topics = request.topics.into_iter().map(|topic| {
        let partitions = topic.partitions.iter().zip(&mut codes).map(|(sent, code)| {
            TxnOffsetCommitResponsePartition::default()
                .with_partition_index(sent.partition_index)
                .with_error_code(code)
        });
        TxnOffsetCommitResponseTopic::default()
            .with_partitions(partitions.collect())
            .with_name(topic.name)
    });
    TxnOffsetCommitResponse::default().with_topics(topics.collect())
}

/// Gives an error code for each offset, and commits those that the client may.
async fn commit_allowed(
    context: &Context,
    transactional_id: Option<&str>,
    mut sent: GroupOffsets,
    request: impl Fn(GroupOffsets) -> api::Request,
) -> Vec<i16> {
    let rights = context.rights();
    let may_transact = |id| rights.check(Operation::Write, Resource::TransactionalId(id));
    let allowed = transactional_id.map_or(Ok(()), may_transact);
    if let Err(denial) = allowed.and(rights.check(Operation::Read, Resource::Group(&sent.group))) {
        return vec![denial.code.number(); sent.offsets.len()];
    }
    let mut denials = Vec::new();
    sent.offsets.retain(|(partition, _)| {
        let denial = rights.check(Operation::Read, Resource::Topic(&partition.topic)).err();
        denials.push(denial.as_ref().map(|it| it.code.number()));
        denial.is_none()
    });
    let codes = match sent.offsets.is_empty() && !denials.is_empty() {
        true => Vec::new(),
        false => commit_each(context, sent, request).await,
    };
    let mut codes = codes.into_iter();
    denials.into_iter().filter_map(|denial| denial.or_else(|| codes.next())).collect()
}

/// Gives an error code for each offset. The broker takes all or none, while Kafka's clients expect
/// an offset that is wrong in itself to fail alone.
async fn commit_each(
    context: &Context,
    mut sent: GroupOffsets,
    request: impl Fn(GroupOffsets) -> api::Request,
) -> Vec<i16> {
    let count = sent.offsets.len();
    let outcome = context.broker().submit(request(sent.clone())).await;
    let code = match outcome {
        Ok(_) => 0,
        Err(refusal) => codes::coordinator(&refusal),
    };
    let (unknown, too_large) =
        (ErrorCode::UnknownTopicOrPartition.number(), ErrorCode::OffsetMetadataTooLarge.number());
    if code != unknown && code != too_large {
        return vec![code; count];
    }
    let existing = match Existing::among(context, sent.offsets.iter().map(|it| &it.0)).await {
        Ok(existing) => existing,
        Err(refusal) => return vec![codes::coordinator(&refusal); count],
    };
    let fault = |(partition, committed): &(TopicPartition, CommittedOffset)| {
        let is_too_large = committed.metadata.len() > CommittedOffset::MAX_METADATA_BYTES;
        existing.get(partition).map_or(Some(unknown), |_| is_too_large.then_some(too_large))
    };
    let faults: Vec<_> = sent.offsets.iter().map(fault).collect();
    sent.offsets.retain(|offset| fault(offset).is_none());
    let outcome = context.broker().submit(request(sent)).await;
    let code = outcome.err().map_or(0, |refusal| codes::coordinator(&refusal));
    faults.into_iter().map(|fault| fault.unwrap_or(code)).collect()
}

fn entry(
    topic: &Arc<str>,
    partition: i32,
    offset: i64,
    metadata: &Option<StrBytes>,
) -> (TopicPartition, CommittedOffset) {
    let metadata = metadata.as_deref().unwrap_or_default();
    // What is too long is refused, so only enough of it is copied to be too long still.
    let kept = metadata.ceil_char_boundary(CommittedOffset::MAX_METADATA_BYTES + 1);
    let committed = CommittedOffset { offset, metadata: metadata[..kept].into() };
    (TopicPartition::new(topic.clone(), partition), committed)
}

/// `None` for a consumer that assigns its own partitions.
fn member(id: &str, generation: i32, instance_id: &Option<StrBytes>) -> Option<GroupMember> {
    (generation >= 0 || !id.is_empty()).then(|| GroupMember {
        member_id: id.into(),
        generation,
        instance_id: instance_id.as_deref().map(Arc::from),
    })
}
