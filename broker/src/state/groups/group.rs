//! One group: the value of its record in `__consumer_offsets`, and who may speak for it.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::Ticket;
use super::layout::CONSUMER;
use super::member::{Member, OVERHEAD_BYTES};
use crate::api::{BrokerError, ErrorCode, GroupDescription, GroupKind, GroupMember, GroupState};
use crate::reply::Outcome;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Group {
    pub state: GroupState,
    pub generation: i32,
    pub protocol_type: Arc<str>,
    pub protocol: Arc<str>,
    pub leader: Arc<str>,
    pub members: BTreeMap<Arc<str>, Member>,
    /// When it was last logged, which for an empty group is when its last member went.
    pub logged_ms: i64,
    #[serde(skip)]
    pub live: Live,
}

/// What a restart forgets.
#[derive(Default)]
pub(super) struct Live {
    pub id: Arc<str>,
    pub now_ms: i64,
    /// Ids given to members that have yet to join with them, and when each lapses.
    pub promised: BTreeMap<Arc<str>, i64>,
    /// The rebalance in preparation does not end before this, even if everyone has joined.
    pub hold_until_ms: Option<i64>,
    /// When it stops waiting for those who have not.
    pub join_by_ms: i64,
    pub answers: Vec<(Ticket, Outcome)>,
    /// The group's record must be written again before any answer goes out.
    pub unlogged: bool,
    /// What the coordinator's timers and byte count hold for this group.
    pub wake_at_ms: Option<i64>,
    pub bytes: usize,
}

impl Group {
    /// Refuses a member that the group does not have, or a static one that was replaced.
    pub fn check_member(&self, id: &str, instance_id: Option<&str>) -> Result<(), BrokerError> {
        let known = self.members.get(id);
        if known.is_some_and(|it| instance_id.is_none() || it.instance_id.as_deref() == instance_id)
        {
            return Ok(());
        }
        match instance_id.filter(|name| self.static_member(name).is_some()) {
            Some(name) => Err(fenced(&self.live.id, name)),
            None => Err(unknown_member(&self.live.id, id)),
        }
    }

    /// Refuses all but a member of the present generation.
    pub fn check_current(&self, member: &GroupMember) -> Result<(), BrokerError> {
        self.check_member(&member.member_id, member.instance_id.as_deref())?;
        if member.generation != self.generation {
            let message = format!(
                "group {:?} is in generation {}, not {}; its partitions may have moved",
                self.live.id, self.generation, member.generation
            );
            return Err(BrokerError::new(ErrorCode::IllegalGeneration, message));
        }
        Ok(())
    }

    pub fn static_member(&self, instance_id: &str) -> Option<&Arc<str>> {
        let mut members = self.members.iter();
        members.find(|(_, it)| it.instance_id.as_deref() == Some(instance_id)).map(|(id, _)| id)
    }

    pub fn heartbeat(&mut self, member: &GroupMember, now_ms: i64) -> Result<(), BrokerError> {
        self.check_current(member)?;
        self.member(&member.member_id).heard_at_ms = now_ms;
        match self.state {
            GroupState::PreparingRebalance => Err(self.rebalancing()),
            _ => Ok(()),
        }
    }

    pub fn member(&mut self, id: &str) -> &mut Member {
        self.members.get_mut(id).expect("the caller found the member")
    }

    pub fn is_of_consumers(&self) -> bool {
        &*self.protocol_type == CONSUMER
    }

    pub fn bytes(&self) -> usize {
        let members = self.members.iter().map(|(id, member)| id.len() + member.bytes());
        members.sum::<usize>() + self.live.promised.len() * OVERHEAD_BYTES
    }

    pub fn describe(&self) -> GroupDescription {
        let assigned = self.state == GroupState::Stable;
        let members = self.members.iter().map(|(id, it)| it.describe(id, &self.protocol, assigned));
        GroupDescription {
            kind: GroupKind::Classic,
            state: self.state,
            generation: self.generation,
            protocol_type: self.protocol_type.clone(),
            protocol: self.protocol.clone(),
            members: members.collect(),
        }
    }

    pub fn rebalancing(&self) -> BrokerError {
        rebalancing(&self.live.id)
    }
}

pub(super) fn rebalancing(group: &str) -> BrokerError {
    let message = format!("group {group:?} is rebalancing; join it again");
    BrokerError::new(ErrorCode::RebalanceInProgress, message)
}

pub(super) fn unknown_member(group: &str, member_id: &str) -> BrokerError {
    let message = format!(
        "group {group:?} has no member {:?}: it left, or was silent for too long; join again",
        super::member::label(member_id)
    );
    BrokerError::new(ErrorCode::UnknownMemberId, message)
}

pub(super) fn fenced(group: &str, instance_id: &str) -> BrokerError {
    let message = format!(
        "another consumer has joined group {group:?} as {instance_id:?}; give each its own \
         instance id"
    );
    BrokerError::new(ErrorCode::FencedInstanceId, message)
}
