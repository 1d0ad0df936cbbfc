//! The requests of a transactional producer: what goes into each, and its retries.
//!
//! The broker applies a request whole or not at all, and one is under way at a time. Records
//! gather meanwhile, so the next request carries more.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use semel_broker::api::{
    BrokerError, GroupMember, PartitionBatch, ProducerIdentity, Request, TransactRequest,
};
use semel_storage::batch::{ProducerStamp, sequence_after};
use tokio::time::Instant;

use super::protocol::{Outgoing, RequestSize};
use super::queue::{Queue, Receipt};
use crate::embedded::connection::BACKOFF;
use crate::embedded::convert;
use crate::error::{Error, ErrorKind};
use crate::offsets::Offsets;
use crate::topic::TopicPartition;
use crate::writing::ProducerSettings;

/// What one transaction has yet to send, and how far its numbering has got.
#[derive(Default)]
pub(super) struct Contents {
    /// Each partition's batches and next sequence.
    partitions: BTreeMap<TopicPartition, (Queue, i32)>,
    /// Each group's, apart for each generation that vouches for some of them.
    offsets: VecDeque<(String, Option<GroupMember>, Offsets)>,
    steps: u32,
}

impl Contents {
    pub fn queue(&mut self, partition: &TopicPartition) -> &mut Queue {
        &mut self.partitions.entry(partition.clone()).or_default().0
    }

    pub fn queues(&self) -> impl Iterator<Item = &Queue> {
        self.partitions.values().map(|(queue, _)| queue)
    }

    pub fn queues_mut(&mut self) -> impl Iterator<Item = &mut Queue> {
        self.partitions.values_mut().map(|(queue, _)| queue)
    }

    pub fn add_offsets(&mut self, group: &str, member: Option<GroupMember>, offsets: Offsets) {
        match self.offsets.iter_mut().rfind(|(known, ..)| known == group) {
            Some((_, sender, earlier)) if *sender == member => earlier.merge(offsets),
            // A member that has lost all its partitions has no offsets, and must still be refused.
            _ if member.is_none() && offsets.is_empty() => {}
            _ => self.offsets.push_back((group.into(), member, offsets)),
        }
    }

    /// The next request. If `committing`, the one that leaves nothing behind commits.
    pub fn next_step(
        &mut self,
        transactional_id: Arc<str>,
        producer: ProducerIdentity,
        committing: bool,
        settings: &ProducerSettings,
        now: Instant,
    ) -> Step {
        let (mut batches, mut receipts) = (Vec::new(), Vec::new());
        let mut size = RequestSize::default();
        for (partition, (queue, sequence)) in &mut self.partitions {
            while (committing || queue.is_due(now))
                && let Some(unsent) = queue.pop_if(|unsent| size.admit(unsent.builder.size()))
            {
                let stamp = ProducerStamp {
                    producer_id: producer.id,
                    producer_epoch: producer.epoch,
                    base_sequence: *sequence,
                    transactional: true,
                };
                *sequence = sequence_after(*sequence, unsent.builder.len() as i32);
                let batch = unsent.builder.finish(settings.compression, Some(stamp)).into_bytes();
                batches.push(PartitionBatch { partition: convert::partition(partition), batch });
                receipts.push(unsent.receipt);
            }
        }
        let offsets = self.offsets.pop_front();
        let offsets =
            offsets.map(|(group, member, offsets)| convert::group_offsets(&group, member, offsets));
        let commit = committing && self.offsets.is_empty() && self.queues().all(Queue::is_empty);
        let step = self.steps;
        self.steps += 1;
        let request =
            TransactRequest { transactional_id, producer, step, batches, offsets, commit };
        Step::new(request.into(), receipts, settings, now)
    }
}

/// One request, until it succeeds or is given up.
pub(super) struct Step {
    pub request: Request,
    pub receipts: Vec<Receipt>,
    /// Some attempt may have taken effect.
    pub in_doubt: bool,
    /// `None` while it is in flight.
    pub send_at: Option<Instant>,
    failures: u32,
    expires_at: Instant,
}

impl Step {
    pub fn new(
        request: Request,
        receipts: Vec<Receipt>,
        settings: &ProducerSettings,
        now: Instant,
    ) -> Self {
        let expires_at = receipts.iter().map(|receipt| receipt.expires_at).min();
        let expires_at = expires_at.unwrap_or(now + settings.delivery_timeout);
        Self { request, receipts, in_doubt: false, send_at: Some(now), failures: 0, expires_at }
    }

    pub fn commits(&self) -> bool {
        matches!(&self.request, Request::Transact(request) if request.commit)
    }

    pub fn poll(&mut self, settings: &ProducerSettings, now: Instant) -> Option<Outgoing> {
        self.send_at.take_if(|at| *at <= now)?;
        let deadline = self.expires_at.min(now + settings.request_timeout);
        Some(Outgoing { id: 0, request: self.request.clone(), deadline })
    }

    /// Plans another attempt, or returns why there will be none.
    pub fn retry(
        &mut self,
        error: BrokerError,
        settings: &ProducerSettings,
        now: Instant,
    ) -> Result<(), Error> {
        self.in_doubt |= convert::leaves_doubt(&error);
        if !error.code.is_retriable() || self.failures >= settings.retries {
            return Err(convert::error(error));
        }
        self.failures += 1;
        let send_at = now + BACKOFF.after(self.failures);
        if send_at >= self.expires_at {
            let error = convert::error(error).recast(ErrorKind::TimedOut);
            return Err(error.context("the delivery timeout passed"));
        }
        self.send_at = Some(send_at);
        Ok(())
    }
}
