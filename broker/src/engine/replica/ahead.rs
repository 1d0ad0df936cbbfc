//! Letting a job in this process read and commit before the replica has what came before.
//!
//! Its rounds follow their input in one chain, so a failover keeps a round only with all that it has
//! read. It must wait until all has [landed](Engine::landed) before anything leaves the process.

use crate::api::{BrokerError, Response};
use crate::engine::{Engine, Front};
use crate::view::Sight;

/// Nobody runs further ahead than this, since it is all in memory.
const MAX_AHEAD_BYTES: u64 = 64 << 20;

impl Front {
    /// Whether a request can be answered with the state as it is. Readers learn of a change to
    /// the topics only once that is durable.
    pub(in crate::engine) fn may_run_ahead(&self) -> bool {
        !self.state.changes_topics()
            && !self.sent.changes_topics()
            && self.state.pending_bytes() as u64 + self.sent.bytes() < MAX_AHEAD_BYTES
    }
}

impl Engine {
    /// With a lag nothing waits for the replica, so there is nothing to be ahead of.
    pub fn lets_run_ahead(&self) -> bool {
        self.shipping.as_ref().is_some_and(|shipping| !shipping.lags())
    }

    /// Ends once every request so far is durable, and so in the replica unless that has a lag.
    pub fn landed(&self) -> impl Future<Output = Result<(), BrokerError>> + use<> {
        let front = self.front.lock();
        let is_behind = front.flushing || front.state.has_writes();
        let nothing = |_: &mut _| Ok(Response::Heartbeat(()));
        let reply = is_behind.then(|| self.apply_to(front, Sight::Durable, nothing));
        async move {
            let Some(reply) = reply else { return Ok(()) };
            reply.await.map(drop)
        }
    }
}
