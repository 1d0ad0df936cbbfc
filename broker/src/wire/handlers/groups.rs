//! Listing, describing and deleting groups.

use std::collections::BTreeSet;

use kafka_protocol::messages::delete_groups_response::DeletableGroupResult;
use kafka_protocol::messages::describe_groups_response::{DescribedGroup, DescribedGroupMember};
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::offset_delete_response::{
    OffsetDeleteResponsePartition, OffsetDeleteResponseTopic,
};
use kafka_protocol::messages::{
    DeleteGroupsRequest, DeleteGroupsResponse, DescribeGroupsRequest, DescribeGroupsResponse,
    GroupId, ListGroupsRequest, ListGroupsResponse, OffsetDeleteRequest, OffsetDeleteResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::names::{Distinct, kept, merge, once_each, text};
use crate::api::{
    self, BrokerError, DeleteGroupRequest, DeleteOffsetsRequest, DescribeGroupRequest, ErrorCode,
    GroupDescription, GroupKind, GroupState, Operation,
};
use crate::wire::auth::Resource;
use crate::wire::protocol::{Context, codes};

pub(crate) async fn list_groups(
    context: Context,
    request: ListGroupsRequest,
) -> ListGroupsResponse {
    let response = ListGroupsResponse::default();
    let all = match context.broker().call(api::ListGroupsRequest).await {
        Ok(all) => all,
        Err(error) => return response.with_error_code(codes::coordinator(&error)),
    };
    let (states, types) = (filter(&request.states_filter), filter(&request.types_filter));
    let wanted =
        all.into_iter().filter(|group| types(group.kind.name()) && states(group.state.name()));
    let rights = context.rights();
    let sees_all = rights.allow_everywhere(Operation::Describe);
    let may_see =
        |group: &str| sees_all || rights.allow(Operation::Describe, Resource::Group(group));
    let groups = wanted.filter(|it| may_see(&it.group)).map(|group| {
        ListedGroup::default()
            .with_group_id(GroupId(text(&group.group)))
            .with_protocol_type(text(&group.protocol_type))
            .with_group_state(group.state.name().into())
            .with_group_type(group.kind.name().into())
    });
    response.with_groups(groups.collect())
}

/// Lets through these words in any case, or everything if there are none.
fn filter(words: &[StrBytes]) -> impl Fn(&str) -> bool {
    let words: BTreeSet<_> = words.iter().map(|word| word.trim().to_ascii_lowercase()).collect();
    move |word| words.is_empty() || words.contains(&word.to_ascii_lowercase())
}

pub(crate) async fn describe_groups(
    context: Context,
    request: DescribeGroupsRequest,
) -> DescribeGroupsResponse {
    let mut groups = Vec::new();
    for (id, _) in once_each(request.groups, GroupId::clone) {
        let needed = [(Operation::Describe, Resource::Group(&id))];
        let found =
            context.call_if_allowed(&needed, DescribeGroupRequest { group: kept(&id) }).await;
        let found = found.and_then(if_classic);
        let mut group = found.map_or_else(|error| missing(error, context.version), described);
        if request.include_authorized_operations && group.error_code == 0 {
            group.authorized_operations = context.rights().as_bits(Resource::Group(&id));
        }
        groups.push(group.with_group_id(id));
    }
    DescribeGroupsResponse::default().with_groups(groups)
}

/// Clients take this refusal as the sign to ask with ConsumerGroupDescribe.
fn if_classic(group: GroupDescription) -> Result<GroupDescription, BrokerError> {
    let message = "the group uses the consumer protocol; describe it with ConsumerGroupDescribe";
    match group.kind {
        GroupKind::Classic => Ok(group),
        GroupKind::Consumer => Err(BrokerError::new(ErrorCode::GroupIdNotFound, message)),
    }
}

fn described(group: GroupDescription) -> DescribedGroup {
    // As in Kafka, the assignor and what goes with it show only while they hold.
    let is_stable = group.state == GroupState::Stable;
    let members = group.members.into_iter().map(|member| {
        DescribedGroupMember::default()
            .with_member_id(text(&member.member_id))
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_client_id(text(&member.client_id))
            .with_client_host(text(&member.client_host))
            .with_member_metadata(if is_stable { member.subscription } else { Default::default() })
            .with_member_assignment(member.assignment)
    });
    DescribedGroup::default()
        .with_group_state(group.state.name().into())
        .with_protocol_type(text(&group.protocol_type))
        .with_protocol_data(text(if is_stable { &group.protocol } else { "" }))
        .with_members(members.collect())
}

fn missing(error: BrokerError, version: i16) -> DescribedGroup {
    let group = DescribedGroup::default().with_group_state("Dead".into());
    match error.code {
        ErrorCode::GroupIdNotFound if version < 6 => group,
        _ => group
            .with_error_code(codes::coordinator(&error))
            .with_error_message((version >= 6).then(|| error.message.into())),
    }
}

pub(crate) async fn delete_groups(
    context: Context,
    request: DeleteGroupsRequest,
) -> DeleteGroupsResponse {
    let start = |(id, _): (GroupId, _)| {
        let needed = [(Operation::Delete, Resource::Group(&id))];
        (context.call_if_allowed(&needed, DeleteGroupRequest { group: kept(&id) }), id)
    };
    // All are started before any is awaited, so that they share a sync.
    let started: Vec<_> =
        once_each(request.groups_names, GroupId::clone).into_iter().map(start).collect();
    let mut results = Vec::new();
    for (deletion, id) in started {
        let code = deletion.await.err().as_ref().map_or(0, codes::coordinator);
        results.push(DeletableGroupResult::default().with_group_id(id).with_error_code(code));
    }
    DeleteGroupsResponse::default().with_results(results)
}

pub(crate) async fn offset_delete(
    context: Context,
    request: OffsetDeleteRequest,
) -> OffsetDeleteResponse {
    let named = Distinct::new(request.topics.into_iter().map(|topic| {
        (topic.name, topic.partitions.into_iter().map(|partition| partition.partition_index))
    }));
    let rights = context.rights();
    let allowed = Vec::from_iter(named.partitions().map(|partition| {
        rights.check(Operation::Read, Resource::Topic(&partition.topic)).map(|()| partition)
    }));
    let (group, partitions) =
        (kept(&request.group_id), allowed.iter().flatten().cloned().collect());
    let needed = [(Operation::Delete, Resource::Group(&request.group_id))];
    let response = OffsetDeleteResponse::default();
    match context.call_if_allowed(&needed, DeleteOffsetsRequest { group, partitions }).await {
        Ok(deleted) => response.with_topics(named.answer(
            merge(allowed, deleted.partitions),
            |number, outcome| {
                OffsetDeleteResponsePartition::default()
                    .with_partition_index(number)
                    .with_error_code(outcome.err().as_ref().map_or(0, codes::coordinator))
            },
            |name, each| OffsetDeleteResponseTopic::default().with_name(name).with_partitions(each),
        )),
        Err(error) => response.with_error_code(codes::coordinator(&error)),
    }
}
