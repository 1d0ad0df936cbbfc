//! The coordinator's part for groups of the consumer protocol, and for changes of protocol.

use std::sync::Arc;

use super::Groups;
use super::consumer::{ConsumerGroup, check_heartbeat};
use super::group::unknown_member;
use super::limits::{check_group, out_of_room, room};
use crate::api::{
    BrokerError, CheckEpochRequest, ConsumerGroupDescription, ConsumerHeartbeatRequest,
    ConsumerHeartbeatResponse, ErrorCode,
};
use crate::state::catalog::Catalog;

impl Groups {
    /// `random` makes the member's id, if it needs one.
    pub fn consumer_heartbeat(
        &mut self,
        mut request: ConsumerHeartbeatRequest,
        random: impl FnOnce() -> u128,
        catalog: &Catalog,
        now_ms: i64,
    ) -> Result<ConsumerHeartbeatResponse, BrokerError> {
        check_heartbeat(&request)?;
        if request.member_id.is_empty() {
            request.member_id = format!("{:032x}", random()).into();
        }
        let id = &request.group;
        if self.consumers.contains_key(id) {
            return self.change_consumers(id, now_ms, |group, room| {
                group.renew_epochs();
                group.heartbeat(&request, catalog, room)
            });
        }
        // Unlike Kafka's answer for a missing group, this one makes a client join again.
        if request.epoch != ConsumerHeartbeatRequest::JOIN {
            return Err(unknown_member(id, &request.member_id));
        }
        // The group is made aside, so that a join that is refused leaves no trace.
        let classic = self.groups.get(id);
        let others = self.bytes - classic.map_or(0, |it| it.live.bytes);
        let converted = classic.map(|it| ConsumerGroup::from_classic(it, catalog, room(0, others)));
        let mut group = converted.transpose()?.unwrap_or_default();
        (group.live.id, group.live.now_ms) = (id.clone(), now_ms);
        group.resume();
        group.renew_epochs();
        let bytes = group.bytes();
        let room =
            Some(room(bytes, others + bytes)).filter(|it| *it > 0).ok_or_else(out_of_room)?;
        let response = group.heartbeat(&request, catalog, room)?;
        if let ConsumerHeartbeatResponse::Accepted(_) = response {
            self.make_place_for(id)?;
            if self.has_members(id) {
                tracing::info!(group = &**id, "a group has changed to the consumer protocol");
                // This answers the joins and syncs that wait.
                self.change(id, now_ms, |classic, _| classic.dismiss());
            }
            self.delete(id);
            self.consumers.insert(id.clone(), group);
            self.change_consumers(id, now_ms, |_, _| {});
        }
        Ok(response)
    }

    pub fn check_epoch(&self, request: &CheckEpochRequest) -> Result<(), BrokerError> {
        self.consumers.get(&request.group).map_or(Ok(()), |it| it.check_epoch(&request.member))
    }

    pub fn describe_consumers(
        &self,
        id: &str,
        catalog: &Catalog,
    ) -> Result<ConsumerGroupDescription, BrokerError> {
        check_group(id)?;
        self.consumers.get(id).map(|it| it.describe(catalog)).ok_or_else(|| {
            let message = format!("there is no group {id:?} that uses the consumer protocol");
            BrokerError::new(ErrorCode::GroupIdNotFound, message)
        })
    }

    /// Gives the group back to its classic members, if it is ready for that.
    pub(super) fn try_to_make_classic(&mut self, id: &Arc<str>, catalog: &Catalog, now_ms: i64) {
        let Some(group) = self.consumers.get(id).filter(|it| it.can_become_classic()) else {
            return;
        };
        let classic = group.to_classic(catalog);
        self.delete(id);
        self.groups.insert(id.clone(), classic);
        self.change(id, now_ms, |group, _| {
            group.live.unlogged = true;
            if !group.members.is_empty() {
                tracing::info!(group = &**id, "a group has changed to the classic protocol");
                group.prepare_rebalance();
            }
        });
    }

    /// As [`change`](Self::change), for a group that exists.
    pub(super) fn change_consumers<T>(
        &mut self,
        id: &Arc<str>,
        now_ms: i64,
        change: impl FnOnce(&mut ConsumerGroup, usize) -> T,
    ) -> T {
        let group = self.consumers.get_mut(id).expect("the caller found the group");
        (group.live.id, group.live.now_ms) = (id.clone(), now_ms);
        let head = group.head;
        let outcome = change(group, room(group.live.bytes, self.bytes));

        let must_log = group.head != head || !group.live.unlogged.is_empty();
        if must_log {
            let members = self.unlogged_consumers.entry(id.clone()).or_default();
            members.append(&mut group.live.unlogged);
        }
        // Most heartbeats change nothing, and so do not look at the other members.
        if std::mem::take(&mut group.live.has_new_deadline) || must_log {
            let (bytes, wake_at_ms) = (group.bytes(), group.next_deadline_ms());
            self.bytes = self.bytes - std::mem::replace(&mut group.live.bytes, bytes) + bytes;
            if let Some(at_ms) = std::mem::replace(&mut group.live.wake_at_ms, wake_at_ms) {
                self.wake_ups.remove(&(at_ms, id.clone()));
            }
            self.wake_ups.extend(wake_at_ms.map(|at_ms| (at_ms, id.clone())));
        }
        outcome
    }
}
