//! The requests about groups, which join the coordinator to the offsets and the log.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::groups::check_group;
use super::logs::Logs;
use super::{State, Ticket, millis};
use crate::api::{
    BrokerError, ConsumerHeartbeatRequest, ConsumerHeartbeatResponse, DeleteOffsetsRequest,
    DeleteOffsetsResponse, ErrorCode, GroupDescription, GroupKind, GroupState, GroupSummary,
    HeartbeatRequest, JoinGroupRequest, LeaveGroupRequest, LeaveGroupResponse, SyncGroupRequest,
    TopicPartition,
};
use crate::reply::Outcome;

impl State {
    /// Unless it is refused, the answer comes through [`take_answers`](Self::take_answers).
    pub fn join_group(
        &mut self,
        request: &JoinGroupRequest,
        ticket: Ticket,
    ) -> Result<(), BrokerError> {
        // Each join can log its whole group again, so joins must not outrun the disk.
        self.check_room()?;
        let (random, delay_ms) = (self.rng.u128(..), millis(self.config.group_initial_delay));
        let Logs { groups, catalog, now_ms, .. } = &mut self.logs;
        let joined = groups.join(request, ticket, random, delay_ms, catalog, *now_ms);
        self.logs.write_groups();
        joined
    }

    /// As [`join_group`](Self::join_group).
    pub fn sync_group(
        &mut self,
        request: &SyncGroupRequest,
        ticket: Ticket,
    ) -> Result<(), BrokerError> {
        let synced = self.logs.groups.sync(request, ticket, &self.logs.catalog, self.logs.now_ms);
        self.logs.write_groups();
        synced
    }

    /// Answers that may go out once the changes so far are durable.
    pub fn take_answers(&mut self) -> Vec<(Ticket, Outcome)> {
        std::mem::take(&mut self.logs.groups.answers)
    }

    pub(super) fn heartbeat(&mut self, request: &HeartbeatRequest) -> Result<(), BrokerError> {
        let heard = self.logs.groups.heartbeat(request, &self.logs.catalog, self.logs.now_ms);
        self.logs.write_groups();
        heard
    }

    pub(super) fn consumer_heartbeat(
        &mut self,
        request: ConsumerHeartbeatRequest,
    ) -> Result<ConsumerHeartbeatResponse, BrokerError> {
        let Logs { groups, catalog, now_ms, .. } = &mut self.logs;
        let heard = groups.consumer_heartbeat(request, || self.rng.u128(..), catalog, *now_ms);
        self.logs.write_groups();
        heard
    }

    pub(super) fn leave_group(
        &mut self,
        request: &LeaveGroupRequest,
    ) -> Result<LeaveGroupResponse, BrokerError> {
        let left = self.logs.groups.leave(request, self.logs.now_ms);
        self.logs.write_groups();
        left
    }

    pub(super) fn list_groups(&self) -> Vec<GroupSummary> {
        let names = self.logs.offsets.groups().chain(self.logs.catalog.holds.keys());
        let with_offsets = names.map(|group| GroupSummary {
            group: group.clone(),
            kind: GroupKind::Classic,
            state: GroupState::Empty,
            protocol_type: "".into(),
        });
        let all = with_offsets.chain(self.logs.groups.list()).map(|it| (it.group.clone(), it));
        let mut by_name = BTreeMap::new();
        by_name.extend(all);
        by_name.into_values().collect()
    }

    pub(super) fn describe_group(&self, group: &Arc<str>) -> Result<GroupDescription, BrokerError> {
        self.check_group_exists(group)?;
        Ok(self.logs.groups.describe(group, &self.logs.catalog).unwrap_or_default())
    }

    pub(super) fn delete_group(&mut self, group: &Arc<str>) -> Result<(), BrokerError> {
        self.check_group_exists(group)?;
        if self.logs.groups.has_members(group) {
            return Err(not_empty(group));
        }
        self.forget_group(group);
        Ok(())
    }

    pub(super) fn forget_group(&mut self, group: &Arc<str>) {
        self.logs.delete_offsets(group, self.logs.offsets.logs_of(group).collect());
        self.logs.set_hold(group, None);
        self.logs.groups.delete(group);
        self.logs.write_groups();
    }

    pub(super) fn delete_offsets(
        &mut self,
        request: DeleteOffsetsRequest,
    ) -> Result<DeleteOffsetsResponse, BrokerError> {
        let DeleteOffsetsRequest { group, partitions } = request;
        self.check_group_exists(&group)?;
        let in_use = self.logs.groups.topics(&group).ok_or_else(|| not_empty(&group))?;
        let find = |partition: &TopicPartition| {
            let (log, _) = self.logs.catalog.log(partition)?;
            if in_use.contains(partition.topic.as_bytes()) {
                let message = format!("group {group:?} is reading {partition}; stop it first");
                return Err(BrokerError::new(ErrorCode::GroupSubscribedToTopic, message));
            }
            Ok(log)
        };
        let found: Vec<_> = partitions.iter().map(find).collect();
        self.logs.delete_offsets(&group, found.iter().flatten().copied().collect());
        Ok(DeleteOffsetsResponse { partitions: found.into_iter().map(|it| it.map(drop)).collect() })
    }

    fn check_group_exists(&self, group: &Arc<str>) -> Result<(), BrokerError> {
        check_group(group)?;
        if !self.logs.groups.contains(group)
            && !self.logs.catalog.holds.contains_key(group)
            && self.logs.offsets.logs_of(group).next().is_none()
        {
            let message = format!("there is no group {group:?}");
            return Err(BrokerError::new(ErrorCode::GroupIdNotFound, message));
        }
        Ok(())
    }
}

fn not_empty(group: &str) -> BrokerError {
    let message = format!("group {group:?} has members; stop them first");
    BrokerError::new(ErrorCode::NonEmptyGroup, message)
}
