//! Group commit: take what is pending, make it durable, show it to readers, reply.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

use semel_storage::store::{OwnerState, Store};
use tokio::sync::oneshot;

use super::{Engine, closed};
use crate::api::{BrokerError, ErrorCode};
use crate::reply::Outcome;
use crate::view::Woken;

/// The flusher looks at the clock this often while anything can time out, in case it jumps.
const MAX_SLEEP: Duration = Duration::from_secs(10);

/// Who to tell, once no lock is held: waking a task can run arbitrary code.
#[derive(Default)]
struct Release {
    replies: Vec<(oneshot::Sender<Outcome>, Outcome)>,
    fetches: Woken,
}

impl Release {
    fn send(self) {
        self.fetches.wake();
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
            self.commit(store, false, &mut release);
            // The state runs ahead of the disk, so it is saved along with a group, and
            // describes the disk just after that group.
            if store.checkpoint_is_due()
                && let Some(saved) = self.commit(store, true, &mut release)
                && let Err(error) = store.checkpoint(saved)
            {
                self.fail(error, &mut release);
            }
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
            let saved = self.commit(&mut store, true, &mut release);
            release.replies.extend(self.front.lock().refuse_all(&closed()));
            release.fetches.extend(self.view.close(closed()));
            if let Some(Err(error)) = saved.map(|saved| store.close(saved)) {
                self.fail(error, &mut release);
            }
        }
        drop(writer);
        release.send();
        self.front.lock().failure.clone().map_or(Ok(()), Err)
    }

    /// Sleeps until there is something to flush, and says whether to go on.
    fn wait_for_work(&self) -> bool {
        let mut front = self.front.lock();
        while front.refusal().is_none() {
            let now_ms = self.clock.now_ms();
            front.state.advance(now_ms);
            if front.has_work() {
                return true;
            }
            match front.state.next_deadline_ms() {
                Some(deadline_ms) => {
                    let left = Duration::from_millis(deadline_ms.abs_diff(now_ms));
                    self.work.wait_for(&mut front, left.min(MAX_SLEEP));
                }
                None => self.work.wait(&mut front),
            }
        }
        false
    }

    /// Commits what is pending. If that works and `save` is set, gives the state as of then.
    fn commit(&self, store: &mut Store, save: bool, release: &mut Release) -> Option<OwnerState> {
        let mut front = self.front.lock();
        if front.failure.is_some() {
            return None;
        }
        let mut changes = front.state.take_changes();
        let mut replies = front.take_replies();
        let saved = save.then(|| front.state.save());
        front.flushing = true;
        drop(front);

        if let Err(error) = store.commit(&changes.group) {
            self.front.lock().waiting.append(&mut replies);
            self.fail(error, release);
            return None;
        }
        release.fetches.extend(self.view.publish(&mut changes, store));
        self.front.lock().flushing = false;
        release.replies.append(&mut replies);
        saved
    }

    /// Takes no more writes. A sync that failed may succeed if repeated, without its data.
    fn fail(&self, cause: impl std::fmt::Display, release: &mut Release) {
        tracing::error!(%cause, "the broker takes no more writes");
        let message = format!(
            "{cause}. The broker takes no more writes, and has kept all that it acknowledged; \
             remove the cause and restart it"
        );
        let failure = BrokerError::new(ErrorCode::StorageError, message);
        let mut front = self.front.lock();
        release.replies.extend(front.refuse_all(&failure));
        front.failure = Some(failure);
    }
}
