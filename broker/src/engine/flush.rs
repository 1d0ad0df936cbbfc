//! Group commit: take what is pending, make it durable, show it to readers, reply.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use semel_storage::error::StorageError;
use semel_storage::store::{OwnerState, Store};
use tokio::sync::oneshot;

use super::{Engine, closed};
use crate::Driver;
use crate::api::{BrokerError, ErrorCode};
use crate::reply::Outcome;
use crate::state::Changes;
use crate::view::Woken;

/// The flusher looks at the clock this often while anything can time out, in case it jumps.
const MAX_SLEEP: Duration = Duration::from_secs(10);

/// How often a write that found no room is made again.
const STALL_RETRY: Duration = Duration::from_millis(200);

/// A write found no room. The state is ahead of the disk and cannot go back, so it stands still
/// until that write has been made.
pub(super) struct Stall {
    /// The group that is partly written. Without one, a checkpoint has to come first.
    changes: Option<Changes>,
    pub refusal: BrokerError,
}

impl Stall {
    pub fn new(changes: Option<Changes>, cause: &StorageError) -> Self {
        Self { changes, refusal: BrokerError::new(ErrorCode::DiskFull, cause.to_string()) }
    }
}

/// Who to tell, once no lock is held: waking a task can run arbitrary code.
#[derive(Default)]
pub(super) struct Release {
    pub replies: Vec<(oneshot::Sender<Outcome>, Outcome)>,
    pub fetches: Woken,
    /// Those for whom the replica has caught up, and those for whom it never will.
    pub replicated: Vec<oneshot::Sender<()>>,
    abandoned: Vec<oneshot::Sender<()>>,
}

impl Release {
    fn send(self) {
        self.fetches.wake();
        self.replicated.into_iter().for_each(|sender| _ = sender.send(()));
        for (sender, outcome) in self.replies {
            let _ = sender.send(outcome);
        }
    }
}

impl Engine {
    /// The flusher thread. It ends when the broker closes or fails.
    pub fn run(&self) {
        let work = || {
            while self.wait_for_work() {
                self.flush();
            }
        };
        if catch_unwind(AssertUnwindSafe(work)).is_err() {
            let mut release = Release::default();
            self.fail("the broker's flusher panicked", &mut release);
            release.send();
        }
    }

    pub fn flush(&self) {
        let mut release = Release::default();
        if let Some(store) = &mut *self.writer.lock() {
            let can_write = self.resume(store, &mut release);
            if let Some(shipping) = &self.shipping {
                // What is acknowledged goes to the replica even if the disk takes nothing.
                self.ship(shipping, store, &mut release);
            } else if can_write {
                self.commit(store, false, &mut release);
                if store.checkpoint_is_due() {
                    self.checkpoint(store, &mut release);
                }
            }
            self.take_stock(store);
        }
        release.send();
        self.note_commit();
    }

    pub fn close(&self) -> Result<(), BrokerError> {
        self.stop_cleaner();
        let mut release = Release::default();
        let mut writer = self.writer.lock();
        if let Some(mut store) = writer.take() {
            self.front.lock().closed = true;
            self.work.notify_one();
            self.resume(&mut store, &mut release);
            let saved = match &self.shipping {
                Some(shipping) => self.drain(shipping, &mut store, &mut release),
                None => self.commit(&mut store, true, &mut release),
            };
            release.replies.extend(self.front.lock().refuse_all(&closed()));
            release.abandoned.extend(self.front.lock().sent.abandon());
            release.fetches.extend(self.view.close(closed()));
            let seal = |saved| {
                store.trim_reserve();
                store.close(saved)
            };
            match saved.map(seal) {
                Some(Err(error)) if error.is_full() => {
                    tracing::warn!(%error, "the next start will read the journal");
                }
                Some(Err(error)) => self.fail(error, &mut release),
                _ => {}
            }
        }
        drop(writer);
        release.send();
        self.front.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// Without a thread, each request tries again for a write that found no room.
    pub(super) fn resume_if_inline(&self) {
        if self.driver == Driver::Inline && self.front.lock().stall.is_some() {
            self.flush();
        }
    }

    /// Sleeps until there is something to flush, and says whether to go on.
    fn wait_for_work(&self) -> bool {
        let mut front = self.front.lock();
        while front.is_alive() {
            if front.stall.is_some() {
                self.work.wait_for(&mut front, STALL_RETRY);
                return front.is_alive();
            }
            let now_ms = self.clock.now_ms();
            front.state.advance(now_ms);
            let until_work = match &self.shipping {
                Some(shipping) => shipping.next_work(&front, now_ms),
                None => front.has_work().then_some(Duration::ZERO),
            };
            if until_work == Some(Duration::ZERO) {
                return true;
            }
            let deadline_ms = front.state.next_deadline_ms();
            let until_deadline = deadline_ms.map(|it| Duration::from_millis(it.abs_diff(now_ms)));
            match until_work.into_iter().chain(until_deadline).min() {
                Some(left) => drop(self.work.wait_for(&mut front, left.min(MAX_SLEEP))),
                None => self.work.wait(&mut front),
            }
        }
        false
    }

    /// Commits what is pending. If that works and `save` is set, gives the state as of then.
    fn commit(&self, store: &mut Store, save: bool, release: &mut Release) -> Option<OwnerState> {
        let mut front = self.front.lock();
        if front.failure.is_some() || front.stall.is_some() {
            return None;
        }
        let changes = front.state.take_changes();
        let mut replies = front.take_replies();
        let saved = save.then(|| front.state.save());
        front.room.take();
        front.flushing = true;
        drop(front);

        if let Err((changes, error)) = self.write(store, changes, release) {
            self.front.lock().waiting.append(&mut replies);
            self.stall_or_fail(Some(*changes), error, release);
            return None;
        }
        release.replies.append(&mut replies);
        saved
    }

    pub(super) fn write(
        &self,
        store: &mut Store,
        mut changes: Changes,
        release: &mut Release,
    ) -> Result<(), (Box<Changes>, StorageError)> {
        while let Err(error) = self.meter.commit(store, &changes.group) {
            if !(error.is_full() && store.spend_reserve()) {
                return Err((Box::new(changes), error));
            }
        }
        release.fetches.extend(self.view.publish(&mut changes, store));
        let mut front = self.front.lock();
        front.flushing = !front.sent.groups.is_empty();
        if front.sent.note_written(&changes.group, self.clock.now_ms()) {
            self.landed.notify_all();
        }
        Ok(())
    }

    /// The state runs ahead of the disk, so it is saved along with a group, and describes the
    /// disk just after that group.
    fn checkpoint(&self, store: &mut Store, release: &mut Release) {
        let Some(saved) = self.commit(store, true, release) else { return };
        match store.checkpoint(saved) {
            Err(error) if error.is_full() && store.spend_reserve() => {
                self.checkpoint(store, release)
            }
            Err(error) => self.stall_or_fail(None, error, release),
            Ok(()) => {}
        }
    }

    /// Makes the write that found no room, if there was one, and says whether work can go on.
    fn resume(&self, store: &mut Store, release: &mut Release) -> bool {
        let mut front = self.front.lock();
        if front.failure.is_some() {
            return false;
        }
        let Some(stall) = &mut front.stall else { return true };
        let changes = stall.changes.take();
        // Changes that came in during a checkpoint must be committed before the next.
        let saved = (changes.is_none() && front.is_settled()).then(|| front.state.save());
        drop(front);
        let written = match (changes, saved) {
            (Some(changes), _) => {
                self.write(store, changes, release).map_err(|(it, error)| (Some(*it), error))
            }
            (None, Some(saved)) => store.checkpoint(saved).map_err(|error| (None, error)),
            (None, None) => Ok(()),
        };
        if let Err((changes, error)) = written {
            self.stall_or_fail(changes, error, release);
            return false;
        }
        tracing::warn!("the disk has room again, and the broker takes writes");
        self.front.lock().stall = None;
        true
    }

    fn take_stock(&self, store: &mut Store) {
        let front = self.front.lock();
        if front.refusal().is_none() {
            let on_its_way = front.sent.bytes();
            drop(front);
            let owed = on_its_way + store.keep_reserve() + store.buffered_bytes();
            self.front.lock().room.settle(owed);
        }
    }

    pub(super) fn stall_or_fail(
        &self,
        changes: Option<Changes>,
        error: StorageError,
        release: &mut Release,
    ) {
        if !error.is_full() {
            return self.fail(error, release);
        }
        let message = format!("{error}. This request may still take effect then");
        let mut front = self.front.lock();
        release.replies.extend(front.refuse_all(&BrokerError::new(ErrorCode::DiskFilled, message)));
        if front.stall.replace(Stall::new(changes, &error)).is_none() {
            tracing::warn!(%error, "the broker serves only reads until there is room");
        }
    }

    /// Takes no more writes. A sync that failed may succeed if repeated, without its data.
    pub(super) fn fail(&self, cause: impl std::fmt::Display, release: &mut Release) {
        let message = format!(
            "{cause}. The broker takes no more writes, and has kept all that it acknowledged; \
             remove the cause and restart it"
        );
        self.fail_with(message, release);
    }

    pub(super) fn fail_with(&self, message: String, release: &mut Release) {
        tracing::error!(cause = message, "the broker takes no more writes");
        let failure = BrokerError::new(ErrorCode::StorageError, message);
        let mut front = self.front.lock();
        release.replies.extend(front.refuse_all(&failure));
        release.abandoned.extend(front.sent.abandon());
        if self.shipping.is_some() {
            // Its heartbeat ends, so another process goes on, and what this one could show gets old.
            release.fetches.extend(self.view.close(failure.clone()));
        }
        front.failure = Some(failure);
    }
}
