//! A group that changes protocol while its members go on reading.

use std::collections::BTreeSet;

use super::member::{Consumer, Profile};
use super::{ConsumerGroup, Head};
use crate::api::{BrokerError, ErrorCode, GroupState};
use crate::state::catalog::Catalog;
use crate::state::groups::group::Group;
use crate::state::groups::layout::{CONSUMER, Parser, Unreadable};
use crate::state::groups::limits::out_of_room;
use crate::state::groups::member::Member;

impl ConsumerGroup {
    /// The same members, each holding all that it may still be reading. It may take `room` bytes.
    pub fn from_classic(
        classic: &Group,
        catalog: &Catalog,
        room: usize,
    ) -> Result<Self, BrokerError> {
        let refusal = || {
            let message = format!(
                "group {:?} is classic, and its members are not consumers with a standard \
                 assignor, so it cannot change protocol; stop them first, or use another group",
                classic.live.id
            );
            BrokerError::new(ErrorCode::GroupIdNotFound, message)
        };
        let unreadable = |cause| match cause {
            Unreadable::Foreign => refusal(),
            Unreadable::TooLong => out_of_room(),
        };
        let (epoch, mut parser) = (classic.generation, Parser::new(catalog, room));
        let head = Head { epoch, target_epoch: epoch, is_stale: true, ..Head::default() };
        let (mut group, mut claims) = (Self { head, ..Self::default() }, Vec::new());
        for (id, member) in &classic.members {
            let favourite = member.protocols.first().filter(|_| classic.is_of_consumers());
            let (assignor, bytes) = favourite.ok_or_else(refusal)?;
            let sent = parser.subscription(assignor, bytes).map_err(unreadable)?;
            let assigned =
                parser.assignment(&classic.protocol, &member.assignment).map_err(unreadable)?;
            let profile = Profile::of_classic(member, sent.topics);
            group.members.insert(id.clone(), Consumer { profile, epoch, ..Consumer::default() });
            // A cooperative member reads on through a rebalance, in which it has no assignment.
            claims.extend([(0, id, assigned), (1, id, sent.owned)]);
        }
        claims.sort_by_key(|(rank, ..)| *rank);
        let mut taken = BTreeSet::new();
        for (_, id, partitions) in claims {
            let member = group.member(id);
            for partition in partitions.into_iter().filter(|it| taken.insert(*it)) {
                member.assigned.insert(partition, epoch);
                member.target.insert(partition);
            }
        }
        group.live.unlogged.extend(classic.members.keys().cloned());
        Ok(group)
    }

    /// Whether only classic members are left, and all in one generation. Before that, a classic
    /// group would refuse the offsets of some.
    pub fn can_become_classic(&self) -> bool {
        let is_ready = |it: &Consumer| {
            it.is_classic() && it.epoch == self.head.target_epoch && it.revoking.is_empty()
        };
        self.members.values().all(is_ready)
    }

    /// A group that has no leader yet, and so must rebalance unless it is empty.
    pub fn to_classic(&self, catalog: &Catalog) -> Group {
        let names = catalog.names_by_id();
        let members = self.members.iter().map(|(id, it)| {
            let member = Member {
                instance_id: it.profile.instance_id.clone(),
                client_id: it.profile.client_id.clone(),
                client_host: it.profile.client_host.clone(),
                session_timeout_ms: it.profile.session_timeout_ms,
                rebalance_timeout_ms: it.profile.rebalance_timeout_ms,
                protocols: it.profile.protocols.to_vec(),
                assignment: it.classic_assignment(&names),
                heard_at_ms: it.live.heard_at_ms,
                sync_by_ms: None,
                waiting: None,
            };
            (id.clone(), member)
        });
        let (state, generation) = match self.members.is_empty() {
            true => (GroupState::Empty, self.head.epoch),
            false => (GroupState::Stable, self.head.target_epoch),
        };
        let (protocol_type, members) = (CONSUMER.into(), members.collect());
        Group { state, generation, protocol_type, members, ..Group::default() }
    }
}
