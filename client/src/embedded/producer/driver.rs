//! The task that sends a protocol's requests and brings it the answers.

use std::future::pending;
use std::iter;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::{Instant, sleep_until};

use super::protocol::{Outgoing, Protocol};
use crate::embedded::connection::Connection;

/// What a producer and its task share.
pub(super) struct DrivenProtocol {
    pub protocol: Mutex<Box<dyn Protocol>>,
    /// Tells the task that the protocol may have something new to send.
    pub wake: Notify,
    /// The producer has been dropped.
    pub abandoned: AtomicBool,
}

pub(super) async fn drive(driven: Arc<DrivenProtocol>, connection: Connection) {
    let mut in_flight = FuturesUnordered::new();
    loop {
        let (outgoing, wake_at) = {
            let mut protocol = driven.protocol.lock();
            let now = Instant::now();
            if driven.abandoned.load(Ordering::Acquire) && protocol.wind_down(now) {
                return;
            }
            let outgoing: Vec<_> = iter::from_fn(|| protocol.poll(now)).collect();
            (outgoing, protocol.wake_at(now))
        };
        for Outgoing { id, request, deadline } in outgoing {
            in_flight.push(connection.submit(request, deadline).map(move |answer| (id, answer)));
        }
        let alarm = async {
            match wake_at {
                Some(at) => sleep_until(at).await,
                None => pending().await,
            }
        };
        tokio::select! {
            biased;
            Some((id, answer)) = in_flight.next() => {
                driven.protocol.lock().on_answer(id, answer, Instant::now());
            }
            () = driven.wake.notified() => {}
            () = alarm => {}
        }
    }
}
