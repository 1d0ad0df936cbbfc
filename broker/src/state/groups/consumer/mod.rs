//! A group of Kafka's consumer protocol, in which the broker assigns.
//!
//! Each member has a *target*, which the assignor sets, and moves towards it at its own pace. A
//! partition is in the holdings of one member at most. A member's epoch changes whenever it gains
//! or releases one, so a request from before that change is recognised, however late it comes.

mod assignors;
mod classic;
mod convert;
mod describe;
mod fence;
mod heartbeat;
mod member;
mod reconcile;
mod target;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use serde::{Deserialize, Serialize};

pub(super) use self::heartbeat::check_heartbeat;
pub(super) use self::member::Consumer;
use self::target::Topics;
use crate::api::PartitionId;

#[derive(Default, Serialize, Deserialize)]
pub(super) struct ConsumerGroup {
    pub head: Head,
    pub members: BTreeMap<Arc<str>, Consumer>,
    #[serde(skip)]
    pub live: Live,
}

/// The value of the group's own record. Each member has another.
#[derive(Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct Head {
    /// The highest that any member has had.
    pub epoch: i32,
    /// The epoch at which the targets were set.
    target_epoch: i32,
    /// The members or their topics have changed since.
    is_stale: bool,
    /// Of the ids and sizes of the topics that the members read.
    topics_hash: u64,
    /// When it was last logged, which for an empty group is when its last member went.
    pub logged_ms: i64,
}

/// What a restart forgets, or works out again.
#[derive(Default)]
pub(super) struct Live {
    pub id: Arc<str>,
    pub now_ms: i64,
    /// The holdings of all members.
    held: BTreeSet<PartitionId>,
    topics: Topics,
    /// The catalog's version when `topics` was looked up for the present members.
    topics_at: Option<u64>,
    /// Members whose records must be written, or deleted, before any answer goes out.
    pub unlogged: BTreeSet<Arc<str>>,
    /// A deadline may have come closer, though no record has changed.
    pub has_new_deadline: bool,
    /// What the coordinator's timers and byte count hold for this group.
    pub wake_at_ms: Option<i64>,
    pub bytes: usize,
}

impl ConsumerGroup {
    pub fn bytes(&self) -> usize {
        self.members.values().map(Consumer::bytes).sum()
    }

    pub fn next_deadline_ms(&self) -> Option<i64> {
        self.members.values().map(Consumer::deadline_ms).min()
    }

    /// The names that its members subscribe to, once or more.
    pub fn topic_names(&self) -> impl Iterator<Item = &Arc<str>> {
        self.members.values().flat_map(|it| it.profile.subscription.names())
    }

    /// Drops each member whose deadline has passed.
    pub fn expire(&mut self) {
        let overdue = self.members.iter().filter(|(_, it)| it.deadline_ms() <= self.live.now_ms);
        for id in overdue.map(|(id, _)| id.clone()).collect::<Vec<_>>() {
            tracing::info!(group = &*self.live.id, member = &*id, "a member timed out");
            self.remove(&id);
        }
        self.live.has_new_deadline = true;
    }

    pub fn set_back(&mut self, by_ms: i64) {
        for live in self.members.values_mut().map(|it| &mut it.live) {
            for at_ms in std::iter::once(&mut live.heard_at_ms).chain(&mut live.comply_by_ms) {
                *at_ms = at_ms.saturating_sub(by_ms);
            }
        }
        self.live.has_new_deadline = true;
    }

    /// After a restart every member has its full time again.
    pub fn resume(&mut self) {
        self.live.held.clear();
        let (mut is_whole, mut targeted) = (true, BTreeSet::new());
        for member in self.members.values_mut() {
            member.live.heard_at_ms = self.live.now_ms;
            member.live.profile_bytes = member.profile.bytes();
            if !member.revoking.is_empty() {
                member.hurry(self.live.now_ms);
            }
            is_whole &= member.epoch <= self.head.epoch
                && member.held().all(|it| self.live.held.insert(*it))
                && member.target.iter().all(|it| targeted.insert(*it));
        }
        // Only a salvage, which drops records, can leave members that contradict each other.
        if !is_whole {
            let highest = self.members.values().map(|it| it.epoch).max();
            self.head.epoch = self.head.epoch.max(highest.unwrap_or(0));
            self.remove_all();
        }
        self.live.has_new_deadline = true;
    }

    fn remove(&mut self, id: &Arc<str>) {
        if let Some(member) = self.members.remove(id) {
            member.held().for_each(|it| _ = self.live.held.remove(it));
            self.live.unlogged.insert(id.clone());
            (self.head.is_stale, self.live.topics_at) = (true, None);
            if self.members.is_empty() {
                self.live.topics.clear();
            }
        }
    }

    fn remove_all(&mut self) {
        Vec::from_iter(self.members.keys().cloned()).iter().for_each(|id| self.remove(id));
    }

    /// Starts the epochs again before they run out. Every member then has to join again.
    pub fn renew_epochs(&mut self) {
        if self.head.epoch > i32::MAX - 16 {
            self.remove_all();
            (self.head.epoch, self.head.target_epoch) = (1, 1);
        }
    }

    fn static_member(&self, instance_id: &str) -> Option<(&Arc<str>, &Consumer)> {
        self.members.iter().find(|(_, it)| it.profile.instance_id.as_deref() == Some(instance_id))
    }

    fn member(&mut self, id: &str) -> &mut Consumer {
        self.members.get_mut(id).expect("the caller found the member")
    }
}

impl Head {
    fn next_epoch(&mut self) -> i32 {
        self.epoch = self.epoch.saturating_add(1);
        self.epoch
    }
}
