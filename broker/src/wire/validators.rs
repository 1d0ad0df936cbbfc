//! Where batches are validated.
//!
//! What a compressed batch costs shows only as it is decompressed. So a request is tried in three
//! lanes, each with more room than the last, and an ordinary one never queues behind a huge one.

use std::sync::Arc;
use std::thread::available_parallelism;

use tokio::sync::Semaphore;
use tokio::task::spawn_blocking;

use crate::api::{BrokerError, ErrorCode, ProduceRequest};
use crate::engine::Appended;
use crate::inspect::Allowance;
use crate::state::Joining;
use crate::view::Sight;
use crate::{Broker, Reply};

/// Validating this much takes little longer than handing it to another thread.
const INLINE_BYTES: usize = 256 << 10;
const ORDINARY_BYTES: usize = 16 << 20;
const MAX_ORDINARY_TURNS: usize = 4;

pub(crate) struct Validators {
    ordinary: Arc<Semaphore>,
    /// One turn, which bounds the memory that decompression takes.
    huge: Arc<Semaphore>,
}

impl Validators {
    pub fn new() -> Self {
        let turns = available_parallelism().map_or(1, usize::from).min(MAX_ORDINARY_TURNS);
        Self { ordinary: Arc::new(Semaphore::new(turns)), huge: Arc::new(Semaphore::new(1)) }
    }

    /// Validates and appends the batches. What is left to wait for is the disk.
    pub async fn append(
        &self,
        broker: &Broker,
        request: ProduceRequest,
        joining: Joining,
    ) -> Appended {
        let bytes: usize = request.batches.iter().map(|sent| sent.batch.len()).sum();
        if bytes <= INLINE_BYTES
            && let Some(appended) = broker.engine().produce(
                &request,
                (joining, Sight::Durable),
                Allowance::trial(INLINE_BYTES),
            )
        {
            return appended;
        }
        let request = Arc::new(request);
        let lanes =
            [(&self.ordinary, Allowance::trial(ORDINARY_BYTES)), (&self.huge, Allowance::full())];
        for (lane, allowance) in lanes.into_iter().skip(usize::from(bytes > ORDINARY_BYTES)) {
            let turn = lane.clone().acquire_owned().await;
            let (broker, request) = (broker.clone(), request.clone());
            let attempt = spawn_blocking(move || {
                // Held here, since the work goes on even if the client leaves.
                let _turn = turn;
                broker.engine().produce(&request, (joining, Sight::Durable), allowance)
            });
            match attempt.await {
                Ok(Some(appended)) => return appended,
                Ok(None) => {}
                Err(_) => break,
            }
        }
        let stopping = BrokerError::new(ErrorCode::BrokerNotAvailable, "the broker is stopping");
        Appended { reply: Reply::ready(Err(stopping)), destinations: Vec::new() }
    }
}
