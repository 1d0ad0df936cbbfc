//! Joining a group, staying in it and leaving it.

use std::sync::Arc;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::join_group_response::JoinGroupResponseMember;
use kafka_protocol::messages::leave_group_request::MemberIdentity;
use kafka_protocol::messages::leave_group_response::MemberResponse;
use kafka_protocol::messages::{
    HeartbeatRequest, HeartbeatResponse, JoinGroupRequest, JoinGroupResponse, LeaveGroupRequest,
    LeaveGroupResponse, SyncGroupRequest, SyncGroupResponse,
};
use kafka_protocol::protocol::StrBytes;

use super::names::{kept, text};
use crate::api::{self, GroupMember, JoinedGroup, LeavingMember, Operation};
use crate::state::subscribed_topics;
use crate::wire::auth::Resource;
use crate::wire::protocol::{Context, codes};

pub(crate) async fn join_group(context: Context, request: JoinGroupRequest) -> JoinGroupResponse {
    let version = context.version;
    let rebalance_timeout_ms =
        if version == 0 { request.session_timeout_ms } else { request.rebalance_timeout_ms };
    let (rights, favourite) = (context.rights(), request.protocols.first());
    let names_hidden_topic = favourite.is_some_and(|it| {
        let is_hidden = |name| !rights.allow(Operation::Describe, Resource::Topic(name));
        subscribed_topics(&it.metadata).any(is_hidden)
    });
    let protocols = request.protocols.into_iter().map(|it| (kept(&it.name), it.metadata));
    let joining = context.call_if_allowed(
        &to_be_in(&request.group_id),
        api::JoinGroupRequest {
            group: kept(&request.group_id),
            member_id: unless_empty(&request.member_id),
            instance_id: request.group_instance_id.as_deref().map(kept),
            require_member_id: version >= 4,
            client_id: kept(&context.client_id),
            client_host: format!("/{}", context.session.peer).into(),
            session_timeout: millis(request.session_timeout_ms),
            rebalance_timeout: millis(rebalance_timeout_ms),
            protocol_type: kept(&request.protocol_type),
            protocols: protocols.collect(),
            names_hidden_topic,
        },
    );
    let refusal = |code, member_id| {
        JoinGroupResponse::default()
            .with_error_code(code)
            .with_member_id(member_id)
            .with_protocol_name((version < 7).then(StrBytes::default))
    };
    match joining.await {
        Ok(api::JoinGroupResponse::Joined(group)) => {
            joined(group, version).with_protocol_type(Some(request.protocol_type))
        }
        Ok(api::JoinGroupResponse::MemberIdRequired(id)) => {
            refusal(ResponseError::MemberIdRequired.code(), text(&id))
        }
        Err(error) => refusal(codes::coordinator(&error), request.member_id),
    }
}

fn joined(group: JoinedGroup, version: i16) -> JoinGroupResponse {
    let response = JoinGroupResponse::default()
        .with_generation_id(group.member.generation)
        .with_member_id(text(&group.member.member_id))
        .with_protocol_name(Some(text(&group.protocol)));
    // An older leader cannot be told to skip the assignment, so it is not told that it leads.
    if group.skip_assignment && version < 9 {
        return response;
    }
    let members = group.members.into_iter().map(|member| {
        JoinGroupResponseMember::default()
            .with_member_id(text(&member.member_id))
            .with_group_instance_id(member.instance_id.as_deref().map(text))
            .with_metadata(member.subscription)
    });
    response
        .with_leader(text(&group.leader))
        .with_skip_assignment(group.skip_assignment)
        .with_members(members.collect())
}

pub(crate) async fn sync_group(context: Context, request: SyncGroupRequest) -> SyncGroupResponse {
    let shares = request.assignments.into_iter().map(|it| (kept(&it.member_id), it.assignment));
    let syncing = context.call_if_allowed(
        &to_be_in(&request.group_id),
        api::SyncGroupRequest {
            group: kept(&request.group_id),
            member: member(&request.member_id, request.generation_id, request.group_instance_id),
            protocol_type: request.protocol_type.as_deref().map(kept),
            protocol: request.protocol_name.as_deref().map(kept),
            assignments: shares.collect(),
        },
    );
    let if_visible = |synced: api::SyncGroupResponse| {
        let rights = context.rights();
        let check = |name: &Arc<str>| rights.check(Operation::Describe, Resource::Topic(name));
        synced.topics.iter().try_for_each(check).map(|()| synced)
    };
    match syncing.await.and_then(if_visible) {
        Ok(synced) => SyncGroupResponse::default()
            .with_protocol_type(Some(text(&synced.protocol_type)))
            .with_protocol_name(Some(text(&synced.protocol)))
            .with_assignment(synced.assignment),
        Err(error) => SyncGroupResponse::default().with_error_code(codes::coordinator(&error)),
    }
}

pub(crate) async fn heartbeat(context: Context, request: HeartbeatRequest) -> HeartbeatResponse {
    let beat = context.call_if_allowed(
        &to_be_in(&request.group_id),
        api::HeartbeatRequest {
            group: kept(&request.group_id),
            member: member(&request.member_id, request.generation_id, request.group_instance_id),
        },
    );
    let code = beat.await.err().as_ref().map_or(0, codes::coordinator);
    HeartbeatResponse::default().with_error_code(code)
}

pub(crate) async fn leave_group(
    context: Context,
    request: LeaveGroupRequest,
) -> LeaveGroupResponse {
    let names_many = context.version >= 3;
    let named = match names_many {
        true => request.members,
        false => vec![MemberIdentity::default().with_member_id(request.member_id)],
    };
    let members = named.iter().map(|member| LeavingMember {
        member_id: unless_empty(&member.member_id),
        instance_id: member.group_instance_id.as_deref().map(kept),
    });
    let (group, members) = (kept(&request.group_id), members.collect());
    let response = LeaveGroupResponse::default();
    let leaving = api::LeaveGroupRequest { group, members };
    let left = match context.call_if_allowed(&to_be_in(&request.group_id), leaving).await {
        Ok(left) => left.members,
        Err(error) => return response.with_error_code(codes::coordinator(&error)),
    };
    let mut codes = left.into_iter().map(|it| it.err().as_ref().map_or(0, codes::coordinator));
    if !names_many {
        return response.with_error_code(codes.next().unwrap_or(0));
    }
    let members = named.into_iter().zip(codes).map(|(member, code)| {
        MemberResponse::default()
            .with_member_id(member.member_id)
            .with_group_instance_id(member.group_instance_id)
            .with_error_code(code)
    });
    response.with_members(members.collect())
}

fn to_be_in(group: &str) -> [(Operation, Resource<'_>); 1] {
    [(Operation::Read, Resource::Group(group))]
}

fn member(id: &str, generation: i32, instance_id: Option<StrBytes>) -> GroupMember {
    GroupMember { member_id: kept(id), generation, instance_id: instance_id.as_deref().map(kept) }
}

fn unless_empty(id: &str) -> Option<Arc<str>> {
    (!id.is_empty()).then(|| kept(id))
}

fn millis(sent: i32) -> Duration {
    Duration::from_millis(u64::try_from(sent).unwrap_or(0))
}
