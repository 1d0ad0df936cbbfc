//! One partition of a producer without transactions: its window of sent batches, their
//! sequences, and what follows when one fails.

use std::collections::VecDeque;
use std::time::Duration;

use bytes::Bytes;
use semel_broker::api::{BrokerError, ErrorCode, ProducerIdentity};
use semel_storage::batch::{ProducerStamp, RecordBatch, sequence_after};
use tokio::time::Instant;

use super::protocol::RequestSize;
use super::queue::{Queue, Receipt};
use crate::embedded::connection::BACKOFF;
use crate::embedded::convert;
use crate::error::{Action, Error, ErrorKind};
use crate::topic::TopicPartition;
use crate::writing::{Acks, ProducerSettings};

/// Well within the day for which a partition remembers an idle producer.
const REMEMBERED_FOR: Duration = Duration::from_secs(60 * 60);

#[derive(Default)]
pub(super) struct Lane {
    pub queue: Queue,
    /// Sent batches, from the oldest that is not settled.
    window: VecDeque<Sent>,
    /// Each partition has its own epoch, so a failure in one leaves the others alone.
    pub identity: Option<ProducerIdentity>,
    next_sequence: i32,
    /// When the partition last accepted a batch under this identity.
    accepted_at: Option<Instant>,
    retry_at: Option<Instant>,
}

struct Sent {
    batch: RecordBatch,
    receipt: Receipt,
    status: Status,
    failures: u32,
    /// Some attempt may have been written.
    in_doubt: bool,
    /// Its stamp is from an epoch that has been given up.
    stale: bool,
}

enum Status {
    /// `leading` if every earlier batch was known to be written when it left.
    InFlight {
        request: u64,
        leading: bool,
    },
    Resend(Error),
    Written(i64),
    Failed(Error),
}

impl Lane {
    /// Takes the batches that may go in `request`, in order, each with its deadline.
    pub fn take(
        &mut self,
        request: u64,
        size: &mut RequestSize,
        settings: &ProducerSettings,
        now: Instant,
        mut emit: impl FnMut(Bytes, Instant),
    ) {
        if self.must_wait(settings, now) {
            return;
        }
        let mut leading = true;
        for index in 0..self.window.len() {
            match self.window[index].status {
                Status::Written(_) => continue,
                Status::InFlight { .. } => {}
                Status::Resend(_) if size.admit(self.window[index].batch.size()) => {
                    if self.window[index].stale {
                        let stamp = self.stamp(self.window[index].batch.header().record_count);
                        let sent = &mut self.window[index];
                        (sent.batch, sent.stale) = (sent.batch.clone().restamp(stamp), false);
                    }
                    let sent = &mut self.window[index];
                    sent.status = Status::InFlight { request, leading };
                    emit(sent.batch.bytes().clone(), sent.receipt.expires_at);
                }
                Status::Resend(_) | Status::Failed(_) => return,
            }
            leading = false;
        }
        while self.window.len() < settings.window()
            && self.queue.is_due(now)
            && let Some(unsent) = self.queue.pop_if(|unsent| size.admit(unsent.builder.size()))
        {
            let stamp = self.stamp(unsent.builder.len() as i32);
            let batch = unsent.builder.finish(settings.compression, stamp);
            emit(batch.bytes().clone(), unsent.receipt.expires_at);
            self.window.push_back(Sent {
                batch,
                receipt: unsent.receipt,
                status: Status::InFlight { request, leading },
                failures: 0,
                in_doubt: false,
                stale: false,
            });
            leading = false;
        }
    }

    fn must_wait(&self, settings: &ProducerSettings, now: Instant) -> bool {
        // A partition that does not know the producer lets it start at any sequence, so a second
        // request could overtake the first.
        let known = self.accepted_at.is_some_and(|at| now < at + REMEMBERED_FOR);
        let recovering = self.window.iter().any(|sent| matches!(sent.status, Status::Resend(_)));
        settings.idempotent && self.identity.is_none()
            || self.retry_at.is_some_and(|at| now < at)
            || self.has_in_flight() && (recovering || settings.idempotent && !known)
    }

    fn has_in_flight(&self) -> bool {
        self.window.iter().any(|sent| matches!(sent.status, Status::InFlight { .. }))
    }

    fn stamp(&mut self, records: i32) -> Option<ProducerStamp> {
        let ProducerIdentity { id: producer_id, epoch: producer_epoch } = self.identity?;
        let base_sequence = self.next_sequence;
        self.next_sequence = sequence_after(base_sequence, records);
        Some(ProducerStamp { producer_id, producer_epoch, base_sequence, transactional: false })
    }

    /// Takes the answer for the first batch that is still in flight in `request`.
    pub fn on_answer(
        &mut self,
        request: u64,
        answer: Result<i64, BrokerError>,
        settings: &ProducerSettings,
        now: Instant,
    ) {
        let carried = |sent: &&mut Sent| matches!(sent.status, Status::InFlight { request: id, .. } if id == request);
        let Some(sent) = self.window.iter_mut().find(carried) else { return };
        let error = match answer {
            Ok(offset) => {
                (sent.status, self.accepted_at) = (Status::Written(offset), Some(now));
                return;
            }
            Err(error) => error,
        };
        sent.in_doubt |= convert::leaves_doubt(&error);
        let behind_a_gap = error.code == ErrorCode::OutOfOrderSequenceNumber
            && settings.idempotent
            && matches!(sent.status, Status::InFlight { leading: false, .. });
        sent.status = if behind_a_gap {
            Status::Resend(convert::error(error))
        } else if error.code.is_retriable() && sent.failures < settings.retries {
            sent.failures += 1;
            self.retry_at = Some(now + BACKOFF.after(sent.failures));
            Status::Resend(convert::error(error))
        } else {
            Status::Failed(convert::error(error))
        };
    }

    /// Answers the callers of the oldest batches whose fate is decided, in order. Returns the
    /// first failure that may have nobody waiting for it.
    pub fn settle(
        &mut self,
        partition: &TopicPartition,
        settings: &ProducerSettings,
        now: Instant,
    ) -> Option<Error> {
        let mut unheard = None;
        let mut answer = |receipt: Receipt, result: Result<i64, Error>| {
            let result = match settings.acks {
                Acks::None => Ok(None),
                _ => result.map(Some),
            };
            let context = |error: Error| error.context(format_args!("cannot write to {partition}"));
            let failure = receipt.settle(result.map_err(context));
            unheard = unheard.take().or(failure);
        };
        while let Some(sent) = self.window.front() {
            let result = match &sent.status {
                Status::Written(offset) => Ok(*offset),
                // What follows a failure depends on the answers for the batches behind it.
                _ if self.has_in_flight() => break,
                Status::Failed(error) => Err(error.clone()),
                Status::Resend(last) if sent.receipt.expires_at <= now => Err(expired(Some(last))),
                _ => break,
            };
            let Some(Sent { receipt, in_doubt, stale, .. }) = self.window.pop_front() else {
                break;
            };
            if let Err(error) = &result
                && settings.idempotent
                && !stale
            {
                self.raise_epoch(in_doubt.then_some(error));
            }
            let doubt = |error: Error| match in_doubt {
                true => error.with_action(Action::OutcomeUnknown),
                false => error,
            };
            answer(receipt, result.map_err(doubt));
        }
        while self.window.is_empty()
            && let Some(unsent) = self.queue.pop_if(|unsent| unsent.receipt.expires_at <= now)
        {
            answer(unsent.receipt, Err(expired(None)));
        }
        unheard
    }

    /// Starts the sequences afresh, to close the gap that a failed batch leaves.
    ///
    /// If that batch may yet be written, so may those sent behind it. Under a new epoch the
    /// broker would not know them for repeats, so they fail with it.
    fn raise_epoch(&mut self, doubt: Option<&Error>) {
        for sent in &mut self.window {
            sent.stale = true;
            if let Some(error) = doubt
                && !matches!(sent.status, Status::Written(_))
            {
                (sent.status, sent.in_doubt) = (Status::Failed(error.clone()), true);
            }
        }
        self.identity = self.identity.and_then(|ProducerIdentity { id, epoch }| {
            Some(ProducerIdentity { id, epoch: epoch.checked_add(1)? })
        });
        (self.next_sequence, self.accepted_at) = (0, None);
    }

    pub fn receipts(&self) -> impl Iterator<Item = &Receipt> {
        self.window.iter().map(|sent| &sent.receipt).chain(self.queue.receipts())
    }

    pub fn is_idle(&self) -> bool {
        self.window.is_empty() && self.queue.is_empty()
    }

    /// The moments at which something may become due.
    pub fn alarms(&self) -> impl Iterator<Item = Instant> {
        let expiry = self.receipts().next().map(|receipt| receipt.expires_at);
        [expiry, self.retry_at, self.queue.send_at()].into_iter().flatten()
    }
}

fn expired(last: Option<&Error>) -> Error {
    match last {
        Some(last) => last.recast(ErrorKind::TimedOut).context("the delivery timeout passed"),
        None => Error::new(ErrorKind::TimedOut, "the delivery timeout passed before it was sent"),
    }
}
