//! The groups between the state and the disk.

use std::collections::VecDeque;

use semel_storage::replica::Link;
use semel_storage::store::{Group, OwnerState};
use tokio::sync::oneshot;

use super::outbox::Outbox;
use crate::reply::Outcome;
use crate::state::Changes;

/// A group that has left the state and has not reached the disk.
pub(in crate::engine) struct Sent {
    pub(super) changes: Changes,
    pub replies: Vec<(oneshot::Sender<Outcome>, Outcome)>,
    /// The place behind it, if it waits for the replica.
    pub(super) link: Option<Link>,
    pub(super) checkpoint: Option<Checkpoint>,
}

/// A checkpoint that is to follow a group.
pub(super) struct Checkpoint {
    /// The state as of that group.
    pub saved: OwnerState,
    pub is_base: bool,
}

/// The groups on their way, oldest first.
#[derive(Default)]
pub(in crate::engine) struct Queue {
    pub groups: VecDeque<Sent>,
    /// With a lag, those that are on the disk and not in the replica.
    pub(super) outbox: Option<Outbox>,
    /// How many groups that write anything have left the state.
    pub(super) taken: u64,
    /// How many of those are on the disk.
    written: u64,
    /// Which of them has the cleaner's last change.
    cleaning: u64,
    /// Which of them has the last change to the topics.
    pub(super) topics: u64,
}

impl Queue {
    /// The next group has a change of the cleaner's.
    pub fn expect_cleaning(&mut self) {
        self.cleaning = self.taken + 1;
    }

    pub(super) fn has_cleaning(&self) -> bool {
        self.written < self.cleaning
    }

    pub(super) fn changes_topics(&self) -> bool {
        self.written < self.topics
    }

    /// A group has reached the disk. Says whether the cleaner waits for it.
    pub fn note_written(&mut self, group: &Group, now_ms: i64) -> bool {
        if group.is_empty() {
            return false;
        }
        self.written += 1;
        self.outbox.iter_mut().for_each(|outbox| outbox.add(group, now_ms));
        self.written == self.cleaning
    }

    /// Takes in the group that a start has written.
    pub(super) fn note_first(&mut self, group: &Group, now_ms: i64) {
        self.taken += u64::from(!group.is_empty());
        self.note_written(group, now_ms);
    }

    /// Those who wait for the replica, for when nothing more will reach it.
    pub fn abandon(&mut self) -> Vec<oneshot::Sender<()>> {
        self.outbox.as_mut().map(Outbox::abandon).unwrap_or_default()
    }

    /// Whether the disk and the replica both have every group.
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.outbox.as_ref().is_none_or(Outbox::is_empty)
    }

    /// What the disk has yet to take for these groups.
    pub fn bytes(&self) -> u64 {
        self.groups.iter().map(|it| it.changes.group.bytes() as u64).sum()
    }
}
