//! What the plain and the transactional protocol have in common.

use std::any::Any;

use semel_broker::api::{BrokerError, Request, Response};
use tokio::time::Instant;

use super::queue::{BatchOutcome, Queue};
use crate::error::{Error, Result};
use crate::topic::TopicPartition;

/// The most that one request carries, unless a single batch is larger. The broker allows more.
const MAX_REQUEST_BYTES: usize = 64 << 20;
const MAX_REQUEST_BATCHES: usize = 50_000;

pub(super) type Answer = std::result::Result<Response, BrokerError>;

/// A request to send now.
pub(super) struct Outgoing {
    /// Comes back with the answer.
    pub id: u64,
    pub request: Request,
    /// When to answer it with a timeout.
    pub deadline: Instant,
}

pub(super) trait Protocol: Any + Send {
    /// Where a partition's records wait, unless none may be written now.
    fn queue(&mut self, partition: &TopicPartition) -> Result<&mut Queue>;

    /// Notes a record that could not be queued, and returns the error for its sender.
    fn reject(&mut self, error: Error) -> Error;

    /// Ends all lingering.
    fn hurry(&mut self, now: Instant);

    /// Every batch that has no answer yet.
    fn outstanding(&self) -> Vec<BatchOutcome>;

    /// The failure that a flush must report.
    fn take_failure(&mut self) -> Result<()>;

    /// The next request that is due. Call it until there is none.
    fn poll(&mut self, now: Instant) -> Option<Outgoing>;

    /// Takes the one answer that each request gets.
    fn on_answer(&mut self, id: u64, answer: Answer, now: Instant);

    /// When `poll` may have something new, short of an answer or a caller's doing.
    fn wake_at(&self, now: Instant) -> Option<Instant>;

    /// Brings the work to an end now that no caller is left, and says whether it has ended.
    fn wind_down(&mut self, now: Instant) -> bool;
}

/// Counts what goes into one request.
#[derive(Default)]
pub(super) struct RequestSize {
    batches: usize,
    bytes: usize,
}

impl RequestSize {
    /// Makes room for a batch if there is any. The first always fits.
    pub fn admit(&mut self, bytes: usize) -> bool {
        let fits = self.batches == 0
            || self.batches < MAX_REQUEST_BATCHES && self.bytes + bytes <= MAX_REQUEST_BYTES;
        if fits {
            self.batches += 1;
            self.bytes += bytes;
        }
        fits
    }
}
