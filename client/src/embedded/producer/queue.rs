//! One partition's batches that have not been sent yet.

use std::collections::VecDeque;
use std::time::Duration;

use semel_storage::batch::BatchBuilder;
use tokio::sync::OwnedSemaphorePermit;
use tokio::time::Instant;

use crate::error::{Error, Result};
use crate::writing::{Outcome, ProducerRecord, ProducerSettings, Promise};

/// A batch's base offset, when it comes; `None` if no acknowledgement was asked for.
pub(super) type BatchOutcome = Outcome<Option<i64>>;

/// What is owed for a batch: an answer, by a deadline, and its room in the buffer.
pub(super) struct Receipt {
    promise: Promise<Option<i64>>,
    /// `None` for a batch that came whole, from a caller who is waiting for it.
    room: Option<OwnedSemaphorePermit>,
    pub expires_at: Instant,
}

impl Receipt {
    pub fn outcome(&self) -> BatchOutcome {
        self.promise.outcome()
    }

    /// Answers, and frees the room. Returns a failure that may have nobody waiting for it.
    pub fn settle(mut self, result: Result<Option<i64>>) -> Option<Error> {
        let unheard = result.as_ref().err().filter(|_| self.room.is_some()).cloned();
        self.promise.resolve(result);
        unheard
    }
}

pub(super) struct Unsent {
    pub builder: BatchBuilder,
    pub receipt: Receipt,
    send_at: Instant,
}

/// A record that has its place in the buffer.
pub(super) struct Admitted<'a> {
    pub record: &'a ProducerRecord<'a>,
    pub timestamp: i64,
    /// The size at which its batch is full.
    pub batch_bytes: usize,
    pub room: OwnedSemaphorePermit,
}

#[derive(Default)]
pub(super) struct Queue {
    batches: VecDeque<Unsent>,
}

impl Queue {
    /// Adds a record. Returns its batch and its index there, which is 0 if the batch is new.
    pub fn append(
        &mut self,
        admitted: Admitted<'_>,
        settings: &ProducerSettings,
        now: Instant,
    ) -> (BatchOutcome, usize) {
        let Admitted { record, timestamp, batch_bytes, room } = admitted;
        let ProducerRecord { key, value, headers, .. } = record;
        if let Some(last) = self.batches.back_mut()
            && let Some(held) = &mut last.receipt.room
            && last.builder.push_within(batch_bytes, timestamp, *key, *value, headers)
        {
            held.merge(room);
            return (last.receipt.outcome(), last.builder.len() - 1);
        }
        let mut builder = BatchBuilder::with_capacity(room.num_permits());
        builder.push(timestamp, *key, *value, headers);
        (self.push(builder, Some(room), settings.linger, settings, now), 0)
    }

    /// Adds a whole batch, to go at once.
    pub fn append_batch(
        &mut self,
        builder: BatchBuilder,
        settings: &ProducerSettings,
        now: Instant,
    ) -> BatchOutcome {
        self.push(builder, None, Duration::ZERO, settings, now)
    }

    fn push(
        &mut self,
        builder: BatchBuilder,
        room: Option<OwnedSemaphorePermit>,
        linger: Duration,
        settings: &ProducerSettings,
        now: Instant,
    ) -> BatchOutcome {
        // The batch before this one is as full as it will get.
        self.hurry(now);
        let expires_at = now + settings.delivery_timeout;
        let receipt = Receipt { promise: Promise::new(), room, expires_at };
        let outcome = receipt.outcome();
        self.batches.push_back(Unsent { builder, receipt, send_at: now + linger });
        outcome
    }

    /// Ends the lingering.
    pub fn hurry(&mut self, now: Instant) {
        if let Some(last) = self.batches.back_mut() {
            last.send_at = last.send_at.min(now);
        }
    }

    /// When the first batch stops lingering.
    pub fn send_at(&self) -> Option<Instant> {
        self.batches.front().map(|batch| batch.send_at)
    }

    pub fn is_due(&self, now: Instant) -> bool {
        self.send_at().is_some_and(|at| at <= now)
    }

    pub fn is_empty(&self) -> bool {
        self.batches.is_empty()
    }

    pub fn pop_if(&mut self, condition: impl FnOnce(&Unsent) -> bool) -> Option<Unsent> {
        self.batches.pop_front_if(|batch| condition(batch))
    }

    pub fn receipts(&self) -> impl Iterator<Item = &Receipt> {
        self.batches.iter().map(|batch| &batch.receipt)
    }

    pub fn drain(&mut self) -> impl Iterator<Item = Receipt> {
        self.batches.drain(..).map(|batch| batch.receipt)
    }
}
