//! With a lag, the groups that are acknowledged and not yet in the replica.

use std::collections::VecDeque;
use std::time::Duration;

use semel_storage::replica::Link;
use semel_storage::store::Group;
use tokio::sync::oneshot;

use super::queue::Checkpoint;

/// Writes wait while this much has not been sent.
const MAX_UNSENT_BYTES: usize = 64 << 20;

/// A start after a crash compares all that followed the last checkpoint with the replica, in memory.
const CHECKPOINT_BYTES: usize = 128 << 20;

pub(super) struct Outbox {
    lag_ms: u64,
    /// The groups that the next object is to hold, and when the first of them was written.
    unsent: Option<(Group, i64)>,
    /// For each object on its way: the place behind it, the count of groups there, and when its first was written.
    flying: VecDeque<(Link, u64, i64)>,
    added: u64,
    stored: u64,
    /// It would empty the journal, so it and all later groups wait until the replica has these.
    checkpoint: Option<Checkpoint>,
    bytes_since_checkpoint: usize,
    /// Each waits until so many groups are stored.
    waiting: VecDeque<(u64, oneshot::Sender<()>)>,
}

impl Outbox {
    pub(super) fn new(lag: Duration) -> Self {
        Self {
            lag_ms: u64::try_from(lag.as_millis()).unwrap_or(u64::MAX),
            unsent: None,
            flying: VecDeque::new(),
            added: 0,
            stored: 0,
            checkpoint: None,
            bytes_since_checkpoint: 0,
            waiting: VecDeque::new(),
        }
    }

    pub(super) fn add(&mut self, group: &Group, now_ms: i64) {
        self.unsent.get_or_insert_with(|| (Group::default(), now_ms)).0.extend(group);
        self.added += 1;
        self.bytes_since_checkpoint += group.bytes();
    }

    pub(super) fn is_empty(&self) -> bool {
        self.stored == self.added && self.checkpoint.is_none()
    }

    /// When the oldest group that the replica lacks was written.
    pub(super) fn oldest_ms(&self) -> Option<i64> {
        self.flying.front().map(|it| it.2).or(self.unsent.as_ref().map(|it| it.1))
    }

    /// Whether another group may be acknowledged.
    pub(super) fn has_room(&self, now_ms: i64) -> bool {
        self.checkpoint.is_none()
            && self.oldest_ms().is_none_or(|oldest_ms| oldest_ms.abs_diff(now_ms) < self.lag_ms)
            && self.unsent.as_ref().is_none_or(|(group, _)| group.bytes() < MAX_UNSENT_BYTES)
    }

    pub(super) fn has_unsent(&self) -> bool {
        self.unsent.is_some()
    }

    /// The next object's groups. [`note_sent`](Self::note_sent) must follow before the next is added.
    pub(super) fn take_unsent(&mut self) -> Option<Group> {
        self.unsent.as_mut().map(|(group, _)| std::mem::take(group))
    }

    pub(super) fn note_sent(&mut self, link: Link) {
        self.flying.extend(self.unsent.take().map(|(_, since_ms)| (link, self.added, since_ms)));
    }

    pub(super) fn first_flying(&self) -> Option<&Link> {
        self.flying.front().map(|(link, ..)| link)
    }

    /// Forgets the objects that are stored, and gives those who have waited for them.
    pub(super) fn settle(&mut self, is_stored: impl Fn(&Link) -> bool) -> Vec<oneshot::Sender<()>> {
        while let Some((_, count, _)) = self.flying.pop_front_if(|(link, ..)| is_stored(link)) {
            self.stored = count;
        }
        let served = self.waiting.partition_point(|(count, _)| *count <= self.stored);
        self.waiting.drain(..served).map(|(_, sender)| sender).collect()
    }

    /// `None` if so many groups are stored already.
    pub(super) fn wait_for(&mut self, count: u64) -> Option<oneshot::Receiver<()>> {
        (count > self.stored).then(|| {
            let (sender, receiver) = oneshot::channel();
            self.waiting.push_back((count, sender));
            receiver
        })
    }

    /// Those who wait, for when nothing more will be stored.
    pub(super) fn abandon(&mut self) -> Vec<oneshot::Sender<()>> {
        self.waiting.drain(..).map(|(_, sender)| sender).collect()
    }

    pub(super) fn wants_checkpoint(&self) -> bool {
        self.bytes_since_checkpoint >= CHECKPOINT_BYTES
    }

    pub(super) fn holds_checkpoint(&self) -> bool {
        self.checkpoint.is_some()
    }

    pub(super) fn hold_checkpoint(&mut self, checkpoint: Checkpoint) {
        self.checkpoint = Some(checkpoint);
    }

    pub(super) fn can_checkpoint(&self) -> bool {
        self.checkpoint.is_some() && self.stored == self.added
    }

    pub(super) fn take_checkpoint(&mut self) -> Option<Checkpoint> {
        self.can_checkpoint().then(|| self.bytes_since_checkpoint = 0)?;
        self.checkpoint.take()
    }
}
