//! Passing the leader's assignment to the members.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::Ticket;
use super::group::Group;
use super::limits::{check_member_bytes, out_of_room};
use crate::api::{
    BrokerError, ErrorCode, GroupState, Response, SyncGroupRequest, SyncGroupResponse,
};

impl Group {
    /// Nothing changes if it is refused. Otherwise the ticket is answered, now or later.
    /// The group may grow by `room` bytes.
    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        ticket: Ticket,
        room: usize,
    ) -> Result<(), BrokerError> {
        let (id, now_ms) = (&request.member.member_id, self.live.now_ms);
        self.check_current(&request.member)?;
        if request.protocol_type.as_ref().is_some_and(|it| *it != self.protocol_type)
            || request.protocol.as_ref().is_some_and(|it| *it != self.protocol)
        {
            let Self { protocol_type, protocol, .. } = self;
            let message = format!("the group is of type {protocol_type:?} and uses {protocol:?}");
            return Err(BrokerError::new(ErrorCode::InconsistentGroupProtocol, message));
        }
        match self.state {
            GroupState::CompletingRebalance if *id == self.leader => {
                self.assign(&request.assignments, room)?;
            }
            GroupState::CompletingRebalance | GroupState::Stable => {}
            _ => return Err(self.rebalancing()),
        }
        self.member(id).sync_by_ms = None;
        if let Some(earlier) = self.member(id).waiting.replace(ticket) {
            self.live.answers.push((earlier, Err(self.rebalancing())));
        }
        if self.state == GroupState::Stable {
            for member in self.members.values_mut() {
                let Some(ticket) = member.waiting.take() else { continue };
                member.heard_at_ms = now_ms;
                let response = SyncGroupResponse {
                    topics: Default::default(),
                    protocol_type: self.protocol_type.clone(),
                    protocol: self.protocol.clone(),
                    assignment: Bytes::copy_from_slice(&member.assignment),
                };
                self.live.answers.push((ticket, Ok(Response::SyncGroup(response))));
            }
        }
        Ok(())
    }

    fn assign(&mut self, shares: &[(Arc<str>, Bytes)], room: usize) -> Result<(), BrokerError> {
        let shares = shares.iter().filter(|(id, _)| self.members.contains_key(id));
        let shares: BTreeMap<_, _> = shares.map(|(id, share)| (id, share)).collect();
        shares.values().try_for_each(|share| check_member_bytes("assignment", share.len()))?;
        if shares.values().map(|share| share.len()).sum::<usize>() > room {
            return Err(out_of_room());
        }
        for (id, share) in shares {
            self.member(id).assignment = share.to_vec();
        }
        self.enter(GroupState::Stable);
        tracing::info!(
            group = &*self.live.id,
            members = self.members.len(),
            "a group has rebalanced"
        );
        Ok(())
    }
}
