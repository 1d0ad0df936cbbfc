//! Classic members in a group of the consumer protocol.
//!
//! The broker acts as their leader. It asks one to join again whenever it has a step to take, and
//! that member's generation is its epoch. No member waits for another.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::ConsumerGroup;
use super::member::{Consumer, Profile, Subscription};
use crate::api::{
    BrokerError, ErrorCode, GroupMember, JoinGroupRequest, JoinGroupResponse, JoinedGroup,
    SyncGroupRequest, SyncGroupResponse,
};
use crate::state::catalog::Catalog;
use crate::state::groups::group::{rebalancing, unknown_member};
use crate::state::groups::layout::{CONSUMER, Parser, Unreadable};
use crate::state::groups::limits::{MAX_MEMBER_BYTES, MAX_NAME_BYTES, out_of_room};
use crate::state::groups::member::Member;

impl ConsumerGroup {
    /// Nothing changes if it is refused. `fresh_id` is for a member that has none.
    pub fn classic_join(
        &mut self,
        request: &JoinGroupRequest,
        fresh_id: Arc<str>,
        catalog: &Catalog,
        room: usize,
    ) -> Result<JoinGroupResponse, BrokerError> {
        let is_consumer = *request.protocol_type == *CONSUMER;
        let favourite = request.protocols.first().filter(|_| is_consumer);
        let (protocol, bytes) = favourite.ok_or_else(|| self.inconsistent())?;
        let sent = Parser::new(catalog, MAX_MEMBER_BYTES).subscription(protocol, bytes);
        let sent = sent.map_err(|cause| match cause {
            Unreadable::Foreign => self.inconsistent(),
            Unreadable::TooLong => out_of_room(),
        })?;
        if request.names_hidden_topic {
            let message = "the member subscribes to a topic on which it lacks the right Describe";
            return Err(BrokerError::new(ErrorCode::TopicAuthorizationFailed, message));
        }
        let known_as = match (&request.member_id, request.instance_id.as_deref()) {
            (None, None) if request.require_member_id => {
                return Ok(JoinGroupResponse::MemberIdRequired(fresh_id));
            }
            (None, name) => name.and_then(|it| self.static_member(it)).map(|(id, _)| id.clone()),
            // It was just given its id. One that was dropped must first forget its partitions.
            (Some(id), None)
                if !self.members.contains_key(id)
                    && sent.owned.is_empty()
                    && id.len() <= MAX_NAME_BYTES =>
            {
                None
            }
            (Some(id), name) => self.find_classic(id, name).map(|_| Some(id.clone()))?,
        };
        self.check_protocols(request, known_as.as_ref())?;

        let id = request.member_id.clone().unwrap_or(fresh_id);
        let mut profile = Profile::of_classic(&Member::new(request, 0), sent.topics);
        if let Some(old_id) = &known_as {
            profile.instance_id = self.members[old_id].profile.instance_id.clone();
        }
        self.seat(&id, known_as.as_ref(), profile, catalog, room)?;
        if known_as.is_some_and(|old_id| old_id != id) {
            self.take_over(&id);
        }
        self.reconcile(&id, Some(&sent.owned));
        let member = self.member(&id);
        member.live.comply_by_ms.take_if(|_| member.revoking.is_empty());
        let (generation, instance_id) = (member.epoch, member.profile.instance_id.clone());
        Ok(JoinGroupResponse::Joined(JoinedGroup {
            member: GroupMember { member_id: id, generation, instance_id },
            protocol: protocol.clone(),
            leader: "".into(),
            members: Vec::new(),
            skip_assignment: false,
        }))
    }

    pub fn classic_sync(
        &mut self,
        request: &SyncGroupRequest,
        catalog: &Catalog,
    ) -> Result<SyncGroupResponse, BrokerError> {
        let member = self.find_current(&request.member)?;
        let protocol = member.profile.protocols[0].0.clone();
        if request.protocol_type.as_deref().is_some_and(|it| it != CONSUMER)
            || request.protocol.as_ref().is_some_and(|it| *it != protocol)
        {
            return Err(self.inconsistent());
        }
        if member.epoch < self.head.target_epoch && member.revoking.is_empty() {
            return Err(rebalancing(&self.live.id));
        }
        let assignment = member.classic_assignment(&catalog.names_by_id()).into();
        let topics = member.profile.subscription.topics.clone();
        self.member(&request.member.member_id).live.heard_at_ms = self.live.now_ms;
        Ok(SyncGroupResponse { protocol_type: CONSUMER.into(), protocol, assignment, topics })
    }

    pub fn classic_heartbeat(
        &mut self,
        sender: &GroupMember,
        catalog: &Catalog,
        room: usize,
    ) -> Result<(), BrokerError> {
        let (id, profile) = (&sender.member_id, self.find_current(sender)?.profile.clone());
        self.seat(id, Some(id), profile, catalog, room)?;
        let member = &self.members[id];
        // An eager member stops reading to join, so it is asked once all that it lacks is free.
        let mut lacking = member.target.iter().filter(|it| !member.assigned.contains_key(it));
        if member.epoch >= self.head.target_epoch
            && member.revoking.is_empty()
            && (member.has_its_target() || lacking.any(|it| self.live.held.contains(it)))
        {
            return Ok(());
        }
        let now_ms = self.live.now_ms;
        self.member(id).hurry(now_ms);
        self.live.has_new_deadline = true;
        Err(rebalancing(&self.live.id))
    }

    fn find_classic(&self, id: &str, instance_id: Option<&str>) -> Result<&Consumer, BrokerError> {
        let member = Some(self.find(id, instance_id)?).filter(|it| it.is_classic());
        member.ok_or_else(|| unknown_member(&self.live.id, id))
    }

    fn find_current(&self, sender: &GroupMember) -> Result<&Consumer, BrokerError> {
        let member = self.find_classic(&sender.member_id, sender.instance_id.as_deref())?;
        self.check_epoch(sender).map(|()| member)
    }

    /// The classic members must share an assignor, for when they are left alone.
    fn check_protocols(
        &self,
        request: &JoinGroupRequest,
        known_as: Option<&Arc<str>>,
    ) -> Result<(), BrokerError> {
        let others =
            self.members.iter().filter(|(id, it)| Some(*id) != known_as && it.is_classic());
        let is_shared = |name: &Arc<str>| {
            others.clone().all(|(_, it)| it.profile.protocols.iter().any(|it| it.0 == *name))
        };
        match request.protocols.iter().any(|(name, _)| is_shared(name)) {
            true => Ok(()),
            false => Err(self.inconsistent()),
        }
    }

    fn inconsistent(&self) -> BrokerError {
        let message = format!(
            "group {:?} uses the consumer protocol, and takes a classic member only if it is a \
             consumer with a standard assignor, and shares one with the other classic ones",
            self.live.id
        );
        BrokerError::new(ErrorCode::InconsistentGroupProtocol, message)
    }
}

impl Profile {
    pub(super) fn of_classic(member: &Member, topics: BTreeSet<Arc<str>>) -> Self {
        Self {
            instance_id: member.instance_id.clone(),
            rack_id: None,
            client_id: member.client_id.clone(),
            client_host: member.client_host.clone(),
            session_timeout_ms: member.session_timeout_ms,
            rebalance_timeout_ms: member.rebalance_timeout_ms,
            subscription: Subscription { topics: Arc::new(topics), ..Subscription::default() },
            protocols: Arc::new(member.protocols.clone()),
        }
    }
}
