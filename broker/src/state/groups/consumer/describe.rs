//! A group as operators see it.

use std::collections::BTreeMap;
use std::sync::Arc;

use bytes::Bytes;

use super::ConsumerGroup;
use super::member::Consumer;
use crate::api::{
    ConsumerDescription, ConsumerGroupDescription, ConsumerHeartbeatRequest, GroupDescription,
    GroupKind, GroupState, Incarnation, MemberDescription, PartitionId, TopicShare,
};
use crate::state::catalog::Catalog;
use crate::state::groups::layout::{self, CONSUMER};

type Names<'a> = BTreeMap<Incarnation, &'a Arc<str>>;

impl ConsumerGroup {
    pub fn state(&self) -> GroupState {
        let has_arrived = |it: &Consumer| {
            it.has_its_target() && (it.is_paused || it.epoch >= self.head.target_epoch)
        };
        if self.members.is_empty() {
            GroupState::Empty
        } else if self.head.is_stale {
            GroupState::Assigning
        } else if self.members.values().all(has_arrived) {
            GroupState::Stable
        } else {
            GroupState::Reconciling
        }
    }

    pub fn describe(&self, catalog: &Catalog) -> ConsumerGroupDescription {
        let names = catalog.names_by_id();
        let members = self.members.iter().map(|(id, it)| ConsumerDescription {
            member_id: id.clone(),
            instance_id: it.profile.instance_id.clone(),
            rack_id: it.profile.rack_id.clone(),
            epoch: if it.is_paused { ConsumerHeartbeatRequest::PAUSE } else { it.epoch },
            client_id: it.profile.client_id.clone(),
            client_host: it.profile.client_host.clone(),
            is_classic: it.is_classic(),
            topics: it.profile.subscription.topics.iter().cloned().collect(),
            pattern: it.profile.subscription.pattern.clone(),
            assignment: by_topic(it.assigned.keys(), &names),
            target: by_topic(it.target.iter(), &names),
        });
        let state = self.state();
        ConsumerGroupDescription {
            state,
            epoch: self.head.epoch.saturating_add((state == GroupState::Assigning).into()),
            assignment_epoch: self.head.epoch,
            assignor: self.assignor().name(),
            members: members.collect(),
        }
    }

    /// In the terms that fit a group of either protocol.
    pub fn outline(&self, catalog: &Catalog) -> GroupDescription {
        let names = catalog.names_by_id();
        let members = self.members.iter().map(|(id, it)| MemberDescription {
            member_id: id.clone(),
            instance_id: it.profile.instance_id.clone(),
            client_id: it.profile.client_id.clone(),
            client_host: it.profile.client_host.clone(),
            subscription: Bytes::new(),
            assignment: it.classic_assignment(&names).into(),
        });
        GroupDescription {
            kind: GroupKind::Consumer,
            state: self.state(),
            generation: self.head.epoch,
            protocol_type: CONSUMER.into(),
            protocol: if self.members.is_empty() { "" } else { self.assignor().name() }.into(),
            members: members.collect(),
        }
    }
}

impl Consumer {
    pub(super) fn classic_assignment(&self, names: &Names<'_>) -> Vec<u8> {
        layout::write_assignment(&by_topic(self.assigned.keys(), names))
    }
}

/// By name, and without the topics that have been deleted.
fn by_topic<'a>(
    partitions: impl Iterator<Item = &'a PartitionId>,
    names: &Names<'_>,
) -> Vec<TopicShare> {
    let mut shares = BTreeMap::new();
    for &PartitionId { topic: id, partition } in partitions {
        if let Some(&name) = names.get(&id) {
            let empty = || TopicShare { name: name.clone(), id, partitions: Vec::new() };
            shares.entry(name).or_insert_with(empty).partitions.push(partition);
        }
    }
    shares.into_values().collect()
}
