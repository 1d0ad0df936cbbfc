//! Group commit with a replica.
//!
//! By default a group is sent, and is written, shown and answered once it is stored. Several can be
//! on their way, and a job can run [`ahead`] of them. With a lag it is written and answered at once, and sent from the [`outbox`].

mod ahead;
mod bases;
mod heartbeat;
mod outbox;
mod pace;
mod queue;
mod ship;
mod wait;

use std::sync::OnceLock;
use std::sync::atomic::AtomicI64;
use std::time::Duration;

use parking_lot::Mutex;
use semel_storage::replica::{Replica, Uploads};
use semel_storage::store::{Group, OwnerState, Store};

use self::bases::BaseWriter;
use self::outbox::Outbox;
use self::pace::Pace;
pub(super) use self::queue::Queue;
use super::Front;
use crate::replica::Joined;
use crate::{OpenError, ReplicaReadings};

pub(super) struct Shipping {
    replica: Replica,
    lag: Option<Duration>,
    uploads: Uploads,
    pace: Mutex<Pace>,
    bases: BaseWriter,
    last_heartbeat_ms: AtomicI64,
    heartbeat_failure: Mutex<Option<String>>,
    /// Set once a heartbeat has found the replica deleted.
    loss: OnceLock<String>,
}

impl Shipping {
    /// Goes on from the claim. `owner` gives the state of the store, which has just been opened.
    pub fn new(
        Joined { config, origin, link }: Joined,
        store: &Store,
        owner: impl FnOnce() -> OwnerState,
    ) -> Result<Self, OpenError> {
        Ok(Self {
            bases: BaseWriter::new(&config, &origin, store, owner)?,
            uploads: Uploads::new(config.replica.clone(), link),
            pace: Mutex::new(Pace::new(config.write_interval)),
            lag: config.lag,
            replica: config.replica,
            last_heartbeat_ms: AtomicI64::new(0),
            heartbeat_failure: Mutex::new(None),
            loss: OnceLock::new(),
        })
    }

    pub fn lags(&self) -> bool {
        self.lag.is_some()
    }

    /// Does what must come before a start writes its first group, and gives the queue that follows.
    pub fn open(&self, first: &mut Group, now_ms: i64) -> Result<Queue, OpenError> {
        if self.lag.is_some() {
            // Before anything is acknowledged, the chain must say that it may lack something.
            self.uploads.store_now(&Group::default(), now_ms, true)?;
        } else if !first.is_empty() || self.uploads.sent().may_lag {
            first.link(self.uploads.store_now(first, now_ms, false)?);
        }
        let mut queue = Queue::default();
        queue.outbox = self.lag.map(Outbox::new);
        queue.note_first(first, now_ms);
        Ok(queue)
    }

    /// How long until the state's changes can be taken. `None` if that waits for an upload.
    fn wait_to_take(&self, front: &Front, now_ms: i64) -> Option<Duration> {
        match &front.sent.outbox {
            _ if !front.state.has_writes() => Some(Duration::ZERO),
            Some(outbox) => outbox.has_room(now_ms).then_some(Duration::ZERO),
            None => self.wait_to_upload(front, now_ms),
        }
    }

    /// How long until the next object can be sent. `None` if that waits for an upload.
    fn wait_to_upload(&self, front: &Front, now_ms: i64) -> Option<Duration> {
        let is_urgent = front.refusal().is_some()
            || front.sent.outbox.as_ref().is_some_and(Outbox::holds_checkpoint);
        let wait = || if is_urgent { Duration::ZERO } else { self.pace.lock().wait(now_ms) };
        self.uploads.has_room().then(wait)
    }

    /// Why the broker must take no more writes.
    fn fatal_error(&self) -> Option<String> {
        let taken_over = self.uploads.check_owner().err().map(|error| error.to_string());
        taken_over.or_else(|| self.loss.get().cloned()).or_else(|| self.bases.fatal_error())
    }

    /// How long the flusher may sleep. `None` if only a request or an upload can bring it work.
    pub fn next_work(&self, front: &Front, now_ms: i64) -> Option<Duration> {
        let (outbox, is_stored) = (front.sent.outbox.as_ref(), |it| self.uploads.has_stored(it));
        if front.sent.groups.front().is_some_and(|it| it.link.as_ref().is_none_or(is_stored))
            || outbox
                .is_some_and(|it| it.first_flying().is_some_and(is_stored) || it.can_checkpoint())
            || self.fatal_error().is_some()
        {
            return Some(Duration::ZERO);
        }
        let take = self.wait_to_take(front, now_ms).filter(|_| front.has_work());
        let upload =
            self.wait_to_upload(front, now_ms).filter(|_| outbox.is_some_and(Outbox::has_unsent));
        take.into_iter().chain(upload).min()
    }

    pub fn readings(&self, front: &Front, now_ms: i64) -> ReplicaReadings {
        let (sent_ms, failure) = self.uploads.oldest().unzip();
        let oldest_ms = front.sent.outbox.as_ref().and_then(Outbox::oldest_ms).or(sent_ms);
        ReplicaReadings {
            url: self.replica.url(),
            traffic: self.replica.traffic(),
            lag: Duration::from_millis(
                oldest_ms.map_or(0, |it| now_ms.saturating_sub(it).max(0)) as u64
            ),
            allowed_lag: self.lag.unwrap_or_default(),
            failure: failure.flatten().or_else(|| self.heartbeat_failure.lock().clone()),
            is_taken_over: self.uploads.check_owner().is_err(),
            is_restorable: self.bases.is_restorable(),
            upkeep_failure: self.bases.failure(),
        }
    }
}
