//! From one generation to the next: who is waited for, for how long, and who leads.

use std::sync::Arc;

use super::group::{Group, unknown_member};
use crate::api::{BrokerError, GroupState, LeavingMember};

impl Group {
    /// Asks every member to join again, unless that is under way.
    pub fn prepare_rebalance(&mut self) {
        if self.state == GroupState::PreparingRebalance {
            return;
        }
        let refusal = self.rebalancing();
        for member in self.members.values_mut() {
            member.sync_by_ms = None;
            if let Some(sync) = member.waiting.take() {
                member.heard_at_ms = self.live.now_ms;
                self.live.answers.push((sync, Err(refusal.clone())));
            }
        }
        self.enter(GroupState::PreparingRebalance);
        self.live.join_by_ms = self.rebalance_deadline_ms();
    }

    /// Tells each member that waits to join again, since another group takes this one's place.
    pub fn dismiss(&mut self) {
        let refusal = self.rebalancing();
        let waiting = self.members.values_mut().filter_map(|member| member.waiting.take());
        self.live.answers.extend(waiting.map(|ticket| (ticket, Err(refusal.clone()))));
    }

    pub fn try_next_generation(&mut self) {
        if self.state == GroupState::PreparingRebalance
            && (self.live.hold_until_ms.is_none() || self.members.is_empty())
            && self.members.values().all(|member| member.waiting.is_some())
        {
            self.next_generation();
        }
    }

    pub fn leave(&mut self, leaving: &LeavingMember) -> Result<(), BrokerError> {
        let instance_id = leaving.instance_id.as_deref();
        let id = leaving.member_id.as_ref().or_else(|| self.static_member(instance_id?));
        let id = id.cloned().unwrap_or_default();
        if self.live.promised.remove(&id).is_none() {
            self.check_member(&id, instance_id)?;
            self.remove(&id);
        }
        Ok(())
    }

    pub fn next_deadline_ms(&self) -> Option<i64> {
        let members = self.members.values().filter_map(|member| member.deadline_ms());
        let rebalance =
            (self.state == GroupState::PreparingRebalance).then_some(self.live.join_by_ms);
        let promised = self.live.promised.values().copied();
        members.chain(promised).chain(rebalance).chain(self.live.hold_until_ms).min()
    }

    pub fn set_back(&mut self, by_ms: i64) {
        let live = &mut self.live;
        let of_members = self.members.values_mut().flat_map(|member| {
            std::iter::once(&mut member.heard_at_ms).chain(&mut member.sync_by_ms)
        });
        let of_group = live.promised.values_mut().chain(&mut live.hold_until_ms);
        for at_ms in of_members.chain(of_group).chain([&mut live.join_by_ms]) {
            *at_ms = at_ms.saturating_sub(by_ms);
        }
    }

    /// Acts on every deadline that has passed, and leaves none that has.
    pub fn expire(&mut self) {
        let now_ms = self.live.now_ms;
        self.live.promised.retain(|_, lapses_at_ms| *lapses_at_ms > now_ms);
        self.live.hold_until_ms.take_if(|until_ms| *until_ms <= now_ms);
        let gives_up =
            self.state == GroupState::PreparingRebalance && self.live.join_by_ms <= now_ms;
        let overdue = self.members.iter().filter(|(_, member)| {
            // A static member keeps its place for as long as its session lasts.
            let missed_join = gives_up && member.waiting.is_none() && member.instance_id.is_none();
            missed_join || member.deadline_ms().is_some_and(|at_ms| at_ms <= now_ms)
        });
        for id in overdue.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            tracing::info!(group = &*self.live.id, member = &*id, "a member timed out");
            self.remove(&id);
        }
        if gives_up && self.members.values().any(|member| member.waiting.is_some()) {
            self.next_generation();
        } else if gives_up {
            self.live.join_by_ms = self.rebalance_deadline_ms();
        }
        self.try_next_generation();
    }

    /// After a restart every member has its full time again.
    pub fn resume(&mut self) {
        let deadline_ms = self.rebalance_deadline_ms();
        self.live.join_by_ms = deadline_ms;
        for member in self.members.values_mut() {
            member.heard_at_ms = self.live.now_ms;
            member.sync_by_ms =
                (self.state == GroupState::CompletingRebalance).then_some(deadline_ms);
        }
    }

    pub fn enter(&mut self, state: GroupState) {
        self.state = state;
        self.live.unlogged = true;
    }

    /// Of the assignors that all members know, the favourite of most. The leader breaks a tie.
    pub fn choose_protocol(&self) -> Arc<str> {
        let leader = self.members.get(&self.leader).into_iter();
        let mut votes: Vec<(&Arc<str>, usize)> = (leader.flat_map(|it| &it.protocols))
            .filter(|(name, _)| self.members.values().all(|it| it.subscription(name).is_some()))
            .map(|(name, _)| (name, 0))
            .collect();
        for member in self.members.values() {
            let mut names = member.protocols.iter().map(|(name, _)| name);
            if let Some(at) = names.find_map(|name| votes.iter().position(|it| it.0 == name)) {
                votes[at].1 += 1;
            }
        }
        let winner = votes.into_iter().rev().max_by_key(|(_, count)| *count);
        winner.map(|(name, _)| name.clone()).unwrap_or_default()
    }

    fn remove(&mut self, id: &str) {
        if let Some(ticket) = self.members.remove(id).and_then(|member| member.waiting) {
            self.live.answers.push((ticket, Err(unknown_member(&self.live.id, id))));
        }
        self.prepare_rebalance();
    }

    fn next_generation(&mut self) {
        // Member ids are never used again, so starting over cannot let an old member back in.
        self.generation = self.generation.checked_add(1).unwrap_or(1);
        self.live.hold_until_ms = None;
        if self.members.get(&self.leader).is_none_or(|leader| leader.waiting.is_none()) {
            let joined = self.members.iter().find(|(_, member)| member.waiting.is_some());
            self.leader = joined.map(|(id, _)| id.clone()).unwrap_or_default();
        }
        self.protocol = self.choose_protocol();
        self.enter(match self.members.is_empty() {
            true => GroupState::Empty,
            false => GroupState::CompletingRebalance,
        });
        let sync_by_ms = self.rebalance_deadline_ms();
        let mut joins = Vec::new();
        for (id, member) in &mut self.members {
            (member.assignment, member.sync_by_ms) = (Vec::new(), Some(sync_by_ms));
            if let Some(ticket) = member.waiting.take() {
                member.heard_at_ms = self.live.now_ms;
                joins.push((ticket, id.clone()));
            }
        }
        for (ticket, id) in joins {
            self.answer_join(ticket, self.joined(&id));
        }
    }

    fn rebalance_deadline_ms(&self) -> i64 {
        let longest = self.members.values().map(|member| member.rebalance_timeout_ms).max();
        self.live.now_ms.saturating_add(longest.unwrap_or(0).max(1))
    }
}
