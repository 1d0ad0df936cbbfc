//! Moving one member towards its target: first it gives partitions up, and then it gets new ones.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::ConsumerGroup;
use super::member::Consumer;
use crate::api::PartitionId;

impl ConsumerGroup {
    /// Takes the steps that are possible, given what the member has, if it said. Says whether
    /// there were any.
    pub(super) fn reconcile(
        &mut self,
        id: &Arc<str>,
        owned: Option<&BTreeSet<PartitionId>>,
    ) -> bool {
        let Self { head, members, live } = self;
        let Some(member) = members.get_mut(id) else { return false };
        let is_behind = member.epoch < head.target_epoch;
        if !is_behind && member.has_its_target() {
            return false;
        }
        let has_any = |member: &Consumer| {
            owned.is_none_or(|owned| member.revoking.keys().any(|it| owned.contains(it)))
        };
        let mut has_released = !member.revoking.is_empty();
        if has_released && has_any(member) {
            return false;
        }
        member.release_revoked(&mut live.held);
        member.revoke_surplus();
        // Any other member may be about to start on a partition that it does not report yet.
        if member.is_classic() && !member.revoking.is_empty() && !has_any(member) {
            member.release_revoked(&mut live.held);
            has_released = true;
        }

        let is_revoking = !member.revoking.is_empty();
        let free = member.target.iter().filter(|it| !is_revoking && !live.held.contains(it));
        let gained = Vec::from_iter(free.copied());
        let has_moved = has_released || !gained.is_empty();
        if is_behind && (has_moved || !is_revoking) {
            member.enter(head.target_epoch);
        } else if has_moved && !member.is_classic() {
            member.enter(head.next_epoch());
        } else if has_released {
            // Its epoch must change, or it could still commit what it has released. Classic members
            // must end in one generation, for the group to become classic again, so all move on.
            head.target_epoch = head.next_epoch();
            member.enter(head.target_epoch);
        }
        live.held.extend(&gained);
        member.assigned.extend(gained.into_iter().map(|it| (it, member.epoch)));
        if is_revoking {
            member.hurry(live.now_ms);
        }
        let has_changed = is_behind || has_moved || is_revoking;
        live.unlogged.extend(has_changed.then(|| id.clone()));
        has_changed
    }

    /// Hands a static member's place to a process that has no partitions yet.
    pub(super) fn take_over(&mut self, id: &Arc<str>) {
        let Self { head, members, live } = self;
        let Some(member) = members.get_mut(id) else { return };
        member.release_surplus(&mut live.held);
        member.epoch = if member.is_classic() { head.target_epoch } else { head.next_epoch() };
        (member.previous_epoch, member.is_paused) = (0, false);
        member.assigned.values_mut().for_each(|since| *since = member.epoch);
        live.unlogged.insert(id.clone());
    }
}

impl Consumer {
    /// For a member that reads nothing, and so need not be asked.
    pub(super) fn release_surplus(&mut self, held: &mut BTreeSet<PartitionId>) {
        self.revoke_surplus();
        self.release_revoked(held);
    }

    pub(super) fn enter(&mut self, epoch: i32) {
        self.previous_epoch = std::mem::replace(&mut self.epoch, epoch);
    }

    fn revoke_surplus(&mut self) {
        self.revoking.extend(self.assigned.extract_if(.., |it, _| !self.target.contains(it)));
    }

    fn release_revoked(&mut self, held: &mut BTreeSet<PartitionId>) {
        std::mem::take(&mut self.revoking).keys().for_each(|it| _ = held.remove(it));
        self.live.comply_by_ms = None;
    }
}
