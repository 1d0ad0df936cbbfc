//! What the engine does for its replica on other threads than the flusher's.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;
use std::{io, thread};

use semel_storage::replica::ReplicaError;

use super::Shipping;
use crate::engine::Engine;

const INTERVAL: Duration = Duration::from_secs(2);

/// A broker whose disk has hung for this long lets a standby take over.
const HUNG: Duration = Duration::from_secs(10);

impl Engine {
    /// Has uploads that end wake the flusher, and starts the heartbeat. A stop waits for neither.
    pub fn attend_to_replica(self: &Arc<Self>) -> io::Result<()> {
        let Some(shipping) = self.shipping.as_ref().filter(|it| !it.replica.is_simulated()) else {
            return Ok(());
        };
        let engine = Arc::downgrade(self);
        shipping.uploads.on_news(move || engine.upgrade().iter().for_each(|it| it.wake_flusher()));
        let engine = Arc::downgrade(self);
        let heartbeat = move || {
            while let Some(engine) = engine.upgrade().filter(|it| it.front.lock().is_alive()) {
                engine.shipping.iter().for_each(|shipping| engine.beat(shipping));
                drop(engine);
                thread::sleep(INTERVAL);
            }
        };
        thread::Builder::new().name("semel-heartbeat".into()).spawn(heartbeat).map(drop)
    }

    /// A simulation has no thread for the heartbeat. Says whether a flush has anything to do for the replica.
    pub(in crate::engine) fn tick_replica(&self) -> bool {
        let (Some(shipping), now_ms) = (&self.shipping, self.clock.now_ms()) else { return false };
        let since_ms = shipping.last_heartbeat_ms.load(Ordering::Relaxed).abs_diff(now_ms);
        if shipping.replica.is_simulated() && u128::from(since_ms) >= INTERVAL.as_millis() {
            shipping.last_heartbeat_ms.store(now_ms, Ordering::Relaxed);
            self.beat(shipping);
        }
        let front = self.front.lock();
        front.has_work() || !front.sent.is_empty() || shipping.fatal_error().is_some()
    }

    fn beat(&self, shipping: &Shipping) {
        if self.readings().syncing_for.is_none_or(|time| time < HUNG) {
            let failure = shipping.uploads.beat().err();
            if let Some(loss @ ReplicaError::Lost { .. }) = &failure {
                let _ = shipping.loss.set(loss.to_string());
            }
            *shipping.heartbeat_failure.lock() = failure.map(|it| it.to_string());
        }
        let (sent, now_ms) = (shipping.uploads.sent(), self.clock.now_ms());
        if !shipping.bases.is_restorable() && shipping.bases.is_due(&sent, now_ms) {
            // The first copy has failed. A base follows a commit, which an idle broker would never make.
            let mut front = self.front.lock();
            if front.refusal().is_none() && front.is_settled() {
                front.state.touch();
                self.work.notify_all();
            }
        }
        if shipping.fatal_error().is_some() {
            self.wake_flusher();
        }
    }

    fn wake_flusher(&self) {
        // Under the lock, or it could come between the flusher's look and its sleep.
        let _front = self.front.lock();
        self.work.notify_all();
    }
}
