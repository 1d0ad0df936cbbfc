//! The group coordinator, for Kafka's classic protocol and its consumer protocol.
//!
//! A group is logged in `__consumer_offsets` whenever its state changes or a static member is
//! replaced, and no answer goes out before that is durable. So a restart costs no rebalance, and
//! brings back no generation that anyone has seen the end of. Member ids are random besides.
//!
//! A group has one protocol at a time. The files here are for the classic one, and `consumer` has
//! the other.

mod consumer;
mod consumers;
mod group;
mod join;
mod layout;
mod limits;
mod member;
mod rebalance;
mod snapshot;
mod store;
mod sync;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use self::consumer::ConsumerGroup;
use self::group::{Group, unknown_member};
use self::join::Join;
pub(crate) use self::layout::subscribed_topics;
pub(super) use self::limits::check_group;
use self::limits::{MAX_GROUPS, check_join, out_of_room, room};
pub(super) use self::snapshot::SavedConsumers;
use super::catalog::Catalog;
use crate::api::{
    BrokerError, ErrorCode, GroupDescription, GroupKind, GroupMember, GroupState, GroupSummary,
    HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, LeaveGroupResponse, LeavingMember,
    PartitionId, Response, SyncGroupRequest,
};
use crate::reply::Outcome;

/// Stands for a request that is answered later.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Ticket(pub u64);

/// The request that offsets arrive in, which decides what is asked of their sender.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Commit {
    Plain,
    /// Its older versions cannot name a member, so Kafka lets anyone send it who names none.
    Transactional,
    Compound,
}

#[derive(Default, Serialize, Deserialize)]
pub(super) struct Groups {
    groups: BTreeMap<Arc<str>, Group>,
    /// A snapshot has these in a section of their own.
    #[serde(skip)]
    consumers: BTreeMap<Arc<str>, ConsumerGroup>,
    /// When to look at each group next. A heartbeat leaves its entry early, which is harmless.
    #[serde(skip)]
    wake_ups: BTreeSet<(i64, Arc<str>)>,
    #[serde(skip)]
    bytes: usize,
    #[serde(skip)]
    unlogged: BTreeSet<Arc<str>>,
    /// Each of `consumers` that must be logged, and which of its members.
    #[serde(skip)]
    unlogged_consumers: BTreeMap<Arc<str>, BTreeSet<Arc<str>>>,
    #[serde(skip)]
    pub answers: Vec<(Ticket, Outcome)>,
}

impl Groups {
    pub fn next_deadline_ms(&self) -> Option<i64> {
        self.wake_ups.first().map(|(at_ms, _)| *at_ms)
    }

    /// Moves every deadline along with a clock that has gone back.
    pub fn set_back(&mut self, by_ms: i64, now_ms: i64) {
        for id in self.groups.keys().cloned().collect::<Vec<_>>() {
            self.change(&id, now_ms, |group, _| group.set_back(by_ms));
        }
        for id in self.consumers.keys().cloned().collect::<Vec<_>>() {
            self.change_consumers(&id, now_ms, |group, _| group.set_back(by_ms));
        }
    }

    pub fn advance(&mut self, now_ms: i64) {
        let due = self.wake_ups.iter().take_while(|(at_ms, _)| *at_ms <= now_ms);
        for id in due.map(|(_, id)| id.clone()).collect::<Vec<_>>() {
            match self.consumers.contains_key(&id) {
                true => self.change_consumers(&id, now_ms, |group, _| group.expire()),
                false => self.change(&id, now_ms, |group, _| group.expire()),
            }
        }
    }

    /// `random` makes the member's id, if it needs one.
    pub fn join(
        &mut self,
        request: &JoinGroupRequest,
        ticket: Ticket,
        random: u128,
        initial_delay_ms: i64,
        catalog: &Catalog,
        now_ms: i64,
    ) -> Result<(), BrokerError> {
        check_join(request)?;
        self.make_place_for(&request.group)?;
        if !self.has_members(&request.group) {
            self.try_to_make_classic(&request.group, catalog, now_ms);
        }
        let name = member::label(request.instance_id.as_ref().unwrap_or(&request.client_id));
        let fresh_id = format!("{name}-{random:032x}").into();
        if self.consumers.contains_key(&request.group) {
            let joined = self.change_consumers(&request.group, now_ms, |group, room| {
                group.renew_epochs();
                group.classic_join(request, fresh_id, catalog, room)
            })?;
            self.answers.push((ticket, Ok(Response::JoinGroup(joined))));
            return Ok(());
        }
        self.change(&request.group, now_ms, |group, room| {
            group.join(Join { request, ticket, fresh_id, room, initial_delay_ms })
        })
    }

    pub fn sync(
        &mut self,
        request: &SyncGroupRequest,
        ticket: Ticket,
        catalog: &Catalog,
        now_ms: i64,
    ) -> Result<(), BrokerError> {
        check_group(&request.group)?;
        if self.consumers.contains_key(&request.group) {
            let synced = self.change_consumers(&request.group, now_ms, |group, _| {
                group.classic_sync(request, catalog)
            })?;
            self.answers.push((ticket, Ok(Response::SyncGroup(synced))));
            return Ok(());
        }
        self.change(&request.group, now_ms, |group, room| group.sync(request, ticket, room))
    }

    pub fn heartbeat(
        &mut self,
        request: &HeartbeatRequest,
        catalog: &Catalog,
        now_ms: i64,
    ) -> Result<(), BrokerError> {
        let HeartbeatRequest { group, member } = request;
        check_group(group)?;
        if self.consumers.contains_key(group) {
            self.change_consumers(group, now_ms, |it, room| {
                it.classic_heartbeat(member, catalog, room)
            })?;
            self.try_to_make_classic(group, catalog, now_ms);
            return Ok(());
        }
        let found = self.groups.get_mut(group);
        found.ok_or_else(|| unknown_member(group, &member.member_id))?.heartbeat(member, now_ms)
    }

    pub fn leave(
        &mut self,
        request: &LeaveGroupRequest,
        now_ms: i64,
    ) -> Result<LeaveGroupResponse, BrokerError> {
        check_group(&request.group)?;
        if request.members.len() > limits::MAX_MEMBERS {
            let message = format!("remove at most {} members at once", limits::MAX_MEMBERS);
            return Err(BrokerError::new(ErrorCode::InvalidRequest, message));
        }
        if self.consumers.contains_key(&request.group) {
            return Ok(self.change_consumers(&request.group, now_ms, |group, _| {
                let members = request.members.iter().map(|it| group.leave(it)).collect();
                LeaveGroupResponse { members }
            }));
        }
        Ok(self.change(&request.group, now_ms, |group, _| {
            let members =
                request.members.iter().map(|it: &LeavingMember| group.leave(it)).collect();
            group.try_next_generation();
            LeaveGroupResponse { members }
        }))
    }

    /// Refuses offsets from anyone who may no longer own their partitions.
    pub fn check_commit(
        &self,
        id: &str,
        member: Option<&GroupMember>,
        partitions: impl Iterator<Item = Option<PartitionId>>,
        commit: Commit,
    ) -> Result<(), BrokerError> {
        check_group(id)?;
        if let Some((group, member)) = self.consumers.get(id).zip(member) {
            return group.check_commit(member, partitions, commit);
        }
        match (self.groups.get(id), member) {
            (None, Some(member)) => Err(unknown_member(id, &member.member_id)),
            (Some(group), Some(member)) => {
                group.check_current(member)?;
                match (group.state, commit) {
                    (GroupState::CompletingRebalance, Commit::Plain) => Err(group.rebalancing()),
                    _ => Ok(()),
                }
            }
            (_, None) if commit != Commit::Transactional && self.has_members(id) => {
                let message = format!(
                    "group {id:?} has members, and only they may commit its offsets; commit as \
                     one of them, or stop them first"
                );
                Err(BrokerError::new(ErrorCode::UnknownMemberId, message))
            }
            (_, None) => Ok(()),
        }
    }

    pub fn contains(&self, id: &str) -> bool {
        self.groups.contains_key(id) || self.consumers.contains_key(id)
    }

    pub fn has_members(&self, id: &str) -> bool {
        self.groups.get(id).is_some_and(|group| !group.members.is_empty())
            || self.consumers.get(id).is_some_and(|group| !group.members.is_empty())
    }

    /// The topics that the group's members read, or `None` if that cannot be told.
    pub fn topics(&self, id: &str) -> Option<BTreeSet<&[u8]>> {
        let names = self.consumers.get(id).into_iter().flat_map(ConsumerGroup::topic_names);
        let mut topics: BTreeSet<_> = names.map(|name| name.as_bytes()).collect();
        if let Some(group) = self.groups.get(id) {
            for member in group.members.values() {
                topics.extend(member.topics().filter(|_| group.is_of_consumers())?);
            }
        }
        Some(topics)
    }

    /// Each group, and since when it has had no members.
    pub fn last_used(&self) -> impl Iterator<Item = (&Arc<str>, i64)> {
        let classic = self.groups.iter().map(|(id, it)| (id, it.live.bytes, it.logged_ms));
        let others = self.consumers.iter().map(|(id, it)| (id, it.live.bytes, it.head.logged_ms));
        let all = classic.chain(others);
        all.map(|(id, bytes, logged_ms)| (id, if bytes == 0 { logged_ms } else { i64::MAX }))
    }

    pub fn list(&self) -> impl Iterator<Item = GroupSummary> {
        let classic = self.groups.iter().map(|(id, group)| GroupSummary {
            group: id.clone(),
            kind: GroupKind::Classic,
            state: group.state,
            protocol_type: group.protocol_type.clone(),
        });
        classic.chain(self.consumers.iter().map(|(id, group)| GroupSummary {
            group: id.clone(),
            kind: GroupKind::Consumer,
            state: group.state(),
            protocol_type: layout::CONSUMER.into(),
        }))
    }

    pub fn describe(&self, id: &str, catalog: &Catalog) -> Option<GroupDescription> {
        let classic = self.groups.get(id).map(Group::describe);
        classic.or_else(|| Some(self.consumers.get(id)?.outline(catalog)))
    }

    /// Forgets a group that has no members, or whose members go on under the other protocol.
    pub fn delete(&mut self, id: &Arc<str>) {
        if let Some(group) = self.groups.remove(id) {
            self.bytes -= group.live.bytes;
            self.wake_ups.remove(&(group.live.wake_at_ms.unwrap_or_default(), id.clone()));
            self.unlogged.insert(id.clone());
        }
        if let Some(group) = self.consumers.remove(id) {
            self.bytes -= group.live.bytes;
            self.wake_ups.remove(&(group.live.wake_at_ms.unwrap_or_default(), id.clone()));
            self.unlogged_consumers
                .entry(id.clone())
                .or_default()
                .extend(group.members.into_keys());
        }
    }

    /// Keeps the count of groups within its limit, if this one is new.
    fn make_place_for(&mut self, id: &str) -> Result<(), BrokerError> {
        if !self.contains(id) && self.groups.len() + self.consumers.len() >= MAX_GROUPS {
            // Its offsets stay, and they are all that an empty group has to lose.
            let unused = self.last_used().find(|(_, since_ms)| *since_ms != i64::MAX);
            self.delete(&unused.ok_or_else(out_of_room)?.0.clone());
        }
        Ok(())
    }

    /// Runs `change` on a group, telling it by how many bytes the group may grow, and then
    /// brings the timers, the byte count and what must go out up to date.
    fn change<T>(
        &mut self,
        id: &Arc<str>,
        now_ms: i64,
        change: impl FnOnce(&mut Group, usize) -> T,
    ) -> T {
        let group = self.groups.entry(id.clone()).or_default();
        (group.live.id, group.live.now_ms) = (id.clone(), now_ms);
        let outcome = change(group, room(group.live.bytes, self.bytes));

        let (bytes, wake_at_ms) = (group.bytes(), group.next_deadline_ms());
        self.bytes = self.bytes - std::mem::replace(&mut group.live.bytes, bytes) + bytes;
        if let Some(at_ms) = std::mem::replace(&mut group.live.wake_at_ms, wake_at_ms) {
            self.wake_ups.remove(&(at_ms, id.clone()));
        }
        self.wake_ups.extend(wake_at_ms.map(|at_ms| (at_ms, id.clone())));
        self.answers.append(&mut group.live.answers);
        if std::mem::take(&mut group.live.unlogged) {
            self.unlogged.insert(id.clone());
        }
        // Nobody ever joined it.
        if bytes == 0 && group.generation == 0 {
            self.groups.remove(id);
        }
        outcome
    }
}
