//! Admitting a member, and deciding whether its arrival needs a rebalance.

use std::sync::Arc;

use super::Ticket;
use super::group::{Group, fenced};
use super::limits::{MAX_MEMBERS, out_of_room};
use super::member::Member;
use crate::api::{
    BrokerError, ErrorCode, GroupMember, GroupState, JoinGroupRequest, JoinGroupResponse,
    JoinedGroup, Response,
};

/// A join, and what the coordinator adds to it.
pub(super) struct Join<'a> {
    pub request: &'a JoinGroupRequest,
    pub ticket: Ticket,
    /// For a member that has no id.
    pub fresh_id: Arc<str>,
    /// By how many bytes the group may grow.
    pub room: usize,
    pub initial_delay_ms: i64,
}

impl Group {
    /// Nothing changes if it is refused. Otherwise the ticket is answered, now or later.
    pub fn join(&mut self, join: Join<'_>) -> Result<(), BrokerError> {
        let Join { request, ticket, fresh_id, room, initial_delay_ms } = join;
        let mut member = Member::new(request, self.live.now_ms);
        let known_as = self.identify(request)?;
        self.check_protocols(request, known_as.as_deref())?;
        let promised = request.member_id.is_some() && known_as.is_none();
        let seats = self.members.len() + self.live.promised.len() - usize::from(promised);
        let has_seat = known_as.is_some() || seats < MAX_MEMBERS;
        if !has_seat
            || member.bytes() > room + known_as.as_ref().map_or(0, |id| self.members[id].bytes())
        {
            return Err(out_of_room());
        }
        if request.require_member_id && request.member_id.is_none() && request.instance_id.is_none()
        {
            let lapses_at_ms = self.live.now_ms.saturating_add(member.session_timeout_ms);
            self.live.promised.insert(fresh_id.clone(), lapses_at_ms);
            self.answer_join(ticket, JoinGroupResponse::MemberIdRequired(fresh_id));
            return Ok(());
        }

        let id = request.member_id.clone().unwrap_or(fresh_id);
        self.live.promised.remove(&id);
        let mut generation_stands = false;
        if let Some((old_id, old)) = known_as.and_then(|id| self.members.remove_entry(&id)) {
            generation_stands = self.hand_over(&old_id, old, &id, &mut member);
        }
        generation_stands &= self.protocol_type == request.protocol_type;
        self.protocol_type = request.protocol_type.clone();
        self.members.insert(id.clone(), member);
        if generation_stands && self.choose_protocol() == self.protocol {
            let joined = self.joined(&id);
            self.answer_join(ticket, joined);
            return Ok(());
        }
        if self.state == GroupState::Empty && initial_delay_ms > 0 {
            self.live.hold_until_ms = Some(self.live.now_ms.saturating_add(initial_delay_ms));
        }
        self.prepare_rebalance();
        self.member(&id).waiting = Some(ticket);
        self.try_next_generation();
        Ok(())
    }

    /// The present generation, as this member sees it.
    pub fn joined(&self, id: &Arc<str>) -> JoinGroupResponse {
        let leads = *id == self.leader;
        let members = self.members.iter().filter(|_| leads);
        JoinGroupResponse::Joined(JoinedGroup {
            member: GroupMember {
                member_id: id.clone(),
                generation: self.generation,
                instance_id: self.members[id].instance_id.clone(),
            },
            protocol: self.protocol.clone(),
            leader: self.leader.clone(),
            members: members.map(|(id, it)| it.describe(id, &self.protocol, false)).collect(),
            skip_assignment: leads && self.state == GroupState::Stable,
        })
    }

    pub fn answer_join(&mut self, ticket: Ticket, response: JoinGroupResponse) {
        self.live.answers.push((ticket, Ok(Response::JoinGroup(response))));
    }

    /// The id under which the group has this member already, if it does.
    fn identify(&self, request: &JoinGroupRequest) -> Result<Option<Arc<str>>, BrokerError> {
        match (&request.member_id, request.instance_id.as_deref()) {
            (None, instance_id) => Ok(instance_id.and_then(|it| self.static_member(it)).cloned()),
            (Some(id), None) if self.live.promised.contains_key(id) => Ok(None),
            (Some(id), instance_id) => {
                self.check_member(id, instance_id).map(|()| Some(id.clone()))
            }
        }
    }

    /// Keeps it true that some assignor is known to every member.
    fn check_protocols(
        &self,
        request: &JoinGroupRequest,
        known_as: Option<&str>,
    ) -> Result<(), BrokerError> {
        let others = || self.members.iter().filter(|(id, _)| Some(&***id) != known_as);
        let is_shared = |name: &str| others().all(|(_, it)| it.subscription(name).is_some());
        if others().next().is_none()
            || self.protocol_type == request.protocol_type
                && request.protocols.iter().any(|(name, _)| is_shared(name))
        {
            return Ok(());
        }
        let theirs = others().take(1).flat_map(|(_, it)| &it.protocols).map(|(name, _)| &**name);
        let message = format!(
            "the members of group {:?} are of type {:?} and share the assignors {:?}; use one",
            self.live.id,
            self.protocol_type,
            theirs.filter(|name| is_shared(name)).collect::<Vec<_>>()
        );
        Err(BrokerError::new(ErrorCode::InconsistentGroupProtocol, message))
    }

    /// Passes a member's place to its new self, and says whether the generation can stand.
    fn hand_over(
        &mut self,
        old_id: &Arc<str>,
        old: Member,
        id: &Arc<str>,
        new: &mut Member,
    ) -> bool {
        let replaced = old_id != id;
        let stands = match (self.state, replaced) {
            // A restarted consumer claims no partitions, so only its topics can be compared.
            (GroupState::Stable, true) => !self.is_of_consumers() || old.topics() == new.topics(),
            // A leader joins again when it wants to assign again.
            (GroupState::Stable, false) => *id != self.leader && old.protocols == new.protocols,
            (GroupState::CompletingRebalance, false) => old.protocols == new.protocols,
            _ => false,
        };
        if let Some(ticket) = old.waiting {
            let refusal = match &old.instance_id {
                Some(name) if replaced => fenced(&self.live.id, name),
                _ => self.rebalancing(),
            };
            self.live.answers.push((ticket, Err(refusal)));
        }
        if self.leader == *old_id {
            self.leader = id.clone();
        }
        self.live.unlogged |= replaced;
        (new.instance_id, new.assignment) = (old.instance_id, old.assignment);
        new.sync_by_ms = old.sync_by_ms;
        stands
    }
}
