//! Requests that wait for other members of their group.

use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, timeout_at};

use super::Engine;
use crate::api::BrokerError;
use crate::state::{State, Ticket};
use crate::{Driver, Reply};

/// Without a thread, a waiting request looks this often for deadlines that others have set.
const INLINE_RECHECK: Duration = Duration::from_millis(250);

impl Engine {
    /// Runs a request that the state answers by ticket, unless it refuses it.
    pub(super) fn park(
        self: &Arc<Self>,
        request: impl FnOnce(&mut State, Ticket) -> Result<(), BrokerError>,
    ) -> Reply {
        let mut front = self.front.lock();
        if let Some(refusal) = front.refusal() {
            return Reply::ready(Err(refusal));
        }
        front.state.advance(self.clock.now_ms());
        front.last_ticket.0 += 1;
        let (ticket, (sender, mut reply)) = (front.last_ticket, Reply::channel());
        match request(&mut front.state, ticket) {
            Ok(()) => drop(front.parked.insert(ticket, sender)),
            Err(refusal) => front.waiting.push((sender, Err(refusal))),
        }
        drop(front);
        // Even with nothing to write, the flusher must learn of the group's new deadlines.
        self.start_flush();
        if self.driver != Driver::Inline || tokio::runtime::Handle::try_current().is_err() {
            return reply;
        }
        let engine = self.clone();
        Reply::read(async move {
            loop {
                let recheck = Instant::now() + INLINE_RECHECK;
                let wake_at = engine.tick_if_inline().map_or(recheck, |at| at.min(recheck));
                if let Ok(outcome) = timeout_at(wake_at, &mut reply).await {
                    return outcome;
                }
            }
        })
    }
}
