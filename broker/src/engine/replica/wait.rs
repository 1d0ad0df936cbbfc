//! Those who wait for the replica: a stop, the cleaner, and what is about to leave the process.

use std::time::{Duration, Instant};

use semel_storage::store::{Group, OwnerState, Store};

use super::Shipping;
use crate::Driver;
use crate::api::BrokerError;
use crate::engine::flush::Release;
use crate::engine::{Engine, closed};

/// How long a stop waits while no upload ends.
const STOP_PATIENCE: Duration = Duration::from_secs(15);

/// A simulation has no sleep, so a stop makes this many attempts instead.
const STOP_ATTEMPTS: usize = 20;

/// Whoever waits for an upload looks this often at what else may have changed.
const RECHECK: Duration = Duration::from_millis(20);

impl Engine {
    /// Ships all that is left, for a stop. Gives the state, if the disk and the replica have all of it.
    pub(in crate::engine) fn drain(
        &self,
        shipping: &Shipping,
        store: &mut Store,
        release: &mut Release,
    ) -> Option<OwnerState> {
        let unreached = |cause: &str| format!("the last writes did not reach the replica: {cause}");
        let (mut progress, mut attempts) = ((shipping.uploads.oldest_number(), Instant::now()), 0);
        let saved = loop {
            self.ship(shipping, store, release);
            let mut front = self.front.lock();
            let is_done = match &front.sent.outbox {
                _ if front.is_working() => front.sent.is_empty() && !front.has_work(),
                // The disk has failed, and the replica may be all that is left.
                Some(outbox) => outbox.oldest_ms().is_none() || shipping.fatal_error().is_some(),
                None => true,
            };
            if is_done {
                break front.is_working().then(|| front.state.save())?;
            }
            if progress.0 != shipping.uploads.oldest_number() {
                (progress, attempts) = ((shipping.uploads.oldest_number(), Instant::now()), 0);
            }
            attempts += 1;
            if !shipping.replica.is_simulated() && progress.1.elapsed() < STOP_PATIENCE {
                self.work.wait_for(&mut front, RECHECK);
            } else if !shipping.replica.is_simulated() || attempts >= STOP_ATTEMPTS {
                drop(front);
                let cause = shipping.uploads.oldest().and_then(|(_, failure)| failure);
                self.fail(unreached(cause.as_deref().unwrap_or("no answer came")), release);
                return None;
            }
        };
        if shipping.lag.is_some() {
            // This tells the next owner that nothing is missing.
            match shipping.uploads.store_now(&Group::default(), self.clock.now_ms(), false) {
                Ok(link) => store.set_link(Some(link)),
                Err(error) => {
                    self.fail(unreached(&error.to_string()), release);
                    return None;
                }
            }
        }
        shipping.bases.finish();
        if let Err(error) = shipping.uploads.say_farewell() {
            tracing::warn!(%error, "a standby will take a few seconds to notice this stop");
        }
        Some(saved)
    }

    /// Whether the cleaner's changes have all reached the logs, which its next step reads. With a
    /// thread, it waits for that until `gives_up`.
    pub(in crate::engine) fn cleaning_has_landed(&self, gives_up: impl Fn() -> bool) -> bool {
        let mut front = self.front.lock();
        // After a refusal the next step only gives up its work.
        while front.sent.has_cleaning() && front.refusal().is_none() {
            if self.driver != Driver::Thread || gives_up() {
                return false;
            }
            self.landed.wait_for(&mut front, RECHECK);
        }
        true
    }

    pub fn lags(&self) -> bool {
        self.shipping.as_ref().is_some_and(Shipping::lags)
    }

    /// Ends once the replica has all that readers could see at the call.
    pub fn replicated(&self) -> impl Future<Output = Result<(), BrokerError>> + use<> {
        let mut front = self.front.lock();
        // Readers see a group just before it is counted as written.
        let (shown, is_alive) = (front.sent.taken, front.is_alive());
        let mut stored = front.sent.outbox.as_mut().and_then(|outbox| outbox.wait_for(shown));
        let refusal = front.failure.clone().unwrap_or_else(closed);
        if let Some(stored) = stored.as_mut().filter(|_| !is_alive) {
            stored.close();
        }
        async move {
            let Some(stored) = stored else { return Ok(()) };
            stored.await.map_err(|_| refusal)
        }
    }
}
