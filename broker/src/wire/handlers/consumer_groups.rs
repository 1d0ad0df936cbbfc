//! The requests of the consumer protocol.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::messages::consumer_group_describe_response::{
    self as described, DescribedGroup,
};
use kafka_protocol::messages::consumer_group_heartbeat_response::{Assignment, TopicPartitions};
use kafka_protocol::messages::{
    ConsumerGroupDescribeRequest, ConsumerGroupDescribeResponse, ConsumerGroupHeartbeatRequest,
    ConsumerGroupHeartbeatResponse, GroupId, TopicName,
};
use uuid::Uuid;

use super::names::{kept, once_each, text};
use crate::api::{
    BrokerError, ConsumerDescription, ConsumerGroupDescription, ConsumerHeartbeatRequest,
    ConsumerHeartbeatResponse, DescribeConsumerGroupRequest, ErrorCode, Incarnation,
    MetadataRequest, Operation, PartitionId, Standing, TopicShare,
};
use crate::wire::auth::{Resource, Rights};
use crate::wire::protocol::{Context, codes, topic_name};

pub(crate) async fn heartbeat(
    context: Context,
    request: ConsumerGroupHeartbeatRequest,
) -> ConsumerGroupHeartbeatResponse {
    let response = ConsumerGroupHeartbeatResponse::default();
    match beat(&context, request).await {
        Ok(standing) => response
            .with_member_id(Some(text(&standing.member_id)))
            .with_member_epoch(standing.epoch)
            .with_heartbeat_interval_ms(standing.interval.as_millis() as i32)
            .with_assignment(standing.assignment.map(assignment)),
        Err(error) => response
            .with_error_code(codes::coordinator(&error))
            .with_error_message(Some(error.message.into())),
    }
}

async fn beat(
    context: &Context,
    sent: ConsumerGroupHeartbeatRequest,
) -> Result<Standing, BrokerError> {
    let rights = context.rights();
    rights.check(Operation::Read, Resource::Group(&sent.group_id))?;
    let mut names = sent.subscribed_topic_names.iter().flatten();
    names.try_for_each(|name| rights.check(Operation::Describe, Resource::Topic(name)))?;
    if context.version >= 1 && sent.member_id.is_empty() {
        let message = "from version 1 on, a member chooses its own id";
        return Err(BrokerError::new(ErrorCode::InvalidRequest, message));
    }
    let mut request = translate(context, sent);
    // The second round ends it, unless another request changes the member's pattern in between.
    for _ in 0..2 {
        let query = match context.broker().call(request.clone()).await? {
            ConsumerHeartbeatResponse::Accepted(standing) => return Ok(standing),
            ConsumerHeartbeatResponse::MatchFirst(query) => query,
        };
        let topics = context.broker().call(MetadataRequest::default()).await?.topics;
        let rights = context.rights();
        // The internal topics are not in Kafka's format, so only a client that names one gets it.
        let names = topics.into_iter().flatten().filter(|it| !it.internal).map(|it| it.name);
        let visible = names.filter(|it| rights.allow(Operation::Describe, Resource::Topic(it)));
        let patterns = &context.session.resources.patterns;
        let matched = patterns.matching(query.pattern.clone(), visible.collect()).await?;
        request.matches = Some((query, matched));
    }
    let message = "the member's pattern has just changed; try again";
    Err(BrokerError::new(ErrorCode::ThrottlingQuotaExceeded, message))
}

fn translate(context: &Context, sent: ConsumerGroupHeartbeatRequest) -> ConsumerHeartbeatRequest {
    let owned = sent.topic_partitions.map(|topics| {
        let each = topics.into_iter().flat_map(|it| {
            let topic = Incarnation(it.topic_id.as_u128());
            it.partitions.into_iter().map(move |partition| PartitionId { topic, partition })
        });
        each.collect()
    });
    let topics = sent.subscribed_topic_names;
    ConsumerHeartbeatRequest {
        group: kept(&sent.group_id),
        member_id: kept(&sent.member_id),
        epoch: sent.member_epoch,
        instance_id: sent.instance_id.as_deref().map(kept),
        rack_id: sent.rack_id.as_deref().map(kept),
        client_id: kept(&context.client_id),
        client_host: format!("/{}", context.session.peer).into(),
        session_timeout: context.config().group_session_timeout,
        rebalance_timeout: u64::try_from(sent.rebalance_timeout_ms).ok().map(Duration::from_millis),
        topics: topics.map(|names| names.iter().map(|name| topic_name(name)).collect()),
        pattern: sent.subscribed_topic_regex.as_deref().map(kept),
        matches: None,
        assignor: sent.server_assignor.as_deref().map(kept),
        owned,
    }
}

fn assignment(partitions: BTreeSet<PartitionId>) -> Assignment {
    let partitions = Vec::from_iter(partitions);
    let topics = partitions.chunk_by(|one, next| one.topic == next.topic).map(|each| {
        TopicPartitions::default()
            .with_topic_id(Uuid::from_u128(each[0].topic.0))
            .with_partitions(each.iter().map(|it| it.partition).collect())
    });
    Assignment::default().with_topic_partitions(topics.collect())
}

pub(crate) async fn describe(
    context: Context,
    request: ConsumerGroupDescribeRequest,
) -> ConsumerGroupDescribeResponse {
    let mut groups = Vec::new();
    for (id, _) in once_each(request.group_ids, GroupId::clone) {
        let needed = [(Operation::Describe, Resource::Group(&id))];
        let asked = DescribeConsumerGroupRequest { group: kept(&id) };
        let (found, rights) = (context.call_if_allowed(&needed, asked).await, context.rights());
        let group = match found.and_then(|group| if_visible(group, &rights)) {
            Ok(found) if request.include_authorized_operations => {
                group(found).with_authorized_operations(rights.as_bits(Resource::Group(&id)))
            }
            Ok(found) => group(found),
            Err(error) => DescribedGroup::default()
                .with_error_code(codes::coordinator(&error))
                .with_error_message(Some(error.message.into())),
        };
        groups.push(group.with_group_id(id));
    }
    ConsumerGroupDescribeResponse::default().with_groups(groups)
}

/// As in Kafka, one topic that the client may not see hides the group. The refusal does not name it.
fn if_visible(
    group: ConsumerGroupDescription,
    rights: &Rights,
) -> Result<ConsumerGroupDescription, BrokerError> {
    let mut shares = group.members.iter().flat_map(|it| it.assignment.iter().chain(&it.target));
    if shares.all(|it| rights.allow(Operation::Describe, Resource::Topic(&it.name))) {
        return Ok(group);
    }
    let message = "the group reads a topic on which this user lacks the right Describe";
    Err(BrokerError::new(ErrorCode::TopicAuthorizationFailed, message))
}

fn group(group: ConsumerGroupDescription) -> DescribedGroup {
    DescribedGroup::default()
        .with_group_state(group.state.name().into())
        .with_group_epoch(group.epoch)
        .with_assignment_epoch(group.assignment_epoch)
        .with_assignor_name(group.assignor.into())
        .with_members(group.members.into_iter().map(member).collect())
}

fn member(member: ConsumerDescription) -> described::Member {
    described::Member::default()
        .with_member_id(text(&member.member_id))
        .with_instance_id(member.instance_id.as_deref().map(text))
        .with_rack_id(member.rack_id.as_deref().map(text))
        .with_member_epoch(member.epoch)
        .with_client_id(text(&member.client_id))
        .with_client_host(text(&member.client_host))
        .with_subscribed_topic_names(member.topics.iter().map(|it| TopicName(text(it))).collect())
        .with_subscribed_topic_regex(member.pattern.as_deref().map(text))
        .with_assignment(shares(member.assignment))
        .with_target_assignment(shares(member.target))
        .with_member_type(if member.is_classic { 0 } else { 1 })
}

fn shares(shares: Vec<TopicShare>) -> described::Assignment {
    let topics = shares.into_iter().map(|share| {
        described::TopicPartitions::default()
            .with_topic_id(Uuid::from_u128(share.id.0))
            .with_topic_name(TopicName(text(&share.name)))
            .with_partitions(share.partitions)
    });
    described::Assignment::default().with_topic_partitions(topics.collect())
}
