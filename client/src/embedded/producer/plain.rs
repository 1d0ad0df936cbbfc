//! The protocol of a producer without transactions, idempotent or not.

use std::collections::BTreeMap;
use std::iter;
use std::sync::Arc;

use semel_broker::api::{
    InitProducerIdRequest, PartitionBatch, ProduceRequest, ProducerIdentity, Response, Validation,
};
use tokio::time::Instant;

use super::lane::Lane;
use super::protocol::{Answer, Outgoing, Protocol, RequestSize};
use super::queue::{BatchOutcome, Queue, Receipt};
use crate::embedded::connection::BACKOFF;
use crate::embedded::convert;
use crate::error::{Error, Result};
use crate::topic::TopicPartition;
use crate::writing::ProducerSettings;

pub(super) struct Plain {
    settings: Arc<ProducerSettings>,
    lanes: BTreeMap<TopicPartition, Lane>,
    /// The partition of each batch of each request in flight.
    in_flight: BTreeMap<u64, Vec<TopicPartition>>,
    next_id: u64,
    /// What a lane starts with. `None` until one needs it, and when one has used up its epochs.
    identity: Option<ProducerIdentity>,
    init: Init,
    /// The first failed delivery since the last flush.
    failure: Option<Error>,
}

/// The request for a producer id.
#[derive(Default)]
struct Init {
    in_flight: Option<u64>,
    failures: u32,
    retry_at: Option<Instant>,
}

impl Plain {
    pub fn new(settings: Arc<ProducerSettings>) -> Self {
        Self {
            settings,
            lanes: BTreeMap::new(),
            in_flight: BTreeMap::new(),
            next_id: 0,
            identity: None,
            init: Init::default(),
            failure: None,
        }
    }

    /// Settles every lane, and says whether any is waiting for a producer id.
    fn settle(&mut self, now: Instant) -> bool {
        let mut needs_identity = false;
        for (partition, lane) in self.lanes.iter_mut().filter(|(_, lane)| !lane.is_idle()) {
            let before = lane.identity;
            let failure = lane.settle(partition, &self.settings, now);
            self.failure = self.failure.take().or(failure);
            if self.settings.idempotent && lane.identity.is_none() {
                self.identity.take_if(|ours| before.is_some_and(|used| used.id == ours.id));
                lane.identity = self.identity;
                needs_identity |= lane.identity.is_none() && !lane.is_idle();
            }
        }
        needs_identity
    }

    fn poll_init(&mut self, id: u64, now: Instant) -> Option<Outgoing> {
        if self.init.in_flight.is_some() || self.init.retry_at.is_some_and(|at| now < at) {
            return None;
        }
        self.init.in_flight = Some(id);
        let request = InitProducerIdRequest {
            transactional_id: None,
            transaction_timeout: self.settings.transaction_timeout,
            current: None,
        };
        Some(Outgoing {
            id,
            request: request.into(),
            deadline: now + self.settings.request_timeout,
        })
    }

    fn poll_produce(&mut self, id: u64, now: Instant) -> Option<Outgoing> {
        if self.in_flight.len() >= self.settings.max_in_flight {
            return None;
        }
        let (mut batches, mut partitions) = (Vec::new(), Vec::new());
        let mut size = RequestSize::default();
        let mut deadline = now + self.settings.request_timeout;
        for (partition, lane) in self.lanes.iter_mut().filter(|(_, lane)| !lane.is_idle()) {
            lane.take(id, &mut size, &self.settings, now, |batch, expires_at| {
                batches.push(PartitionBatch { partition: convert::partition(partition), batch });
                partitions.push(partition.clone());
                deadline = deadline.min(expires_at);
            });
        }
        if batches.is_empty() {
            return None;
        }
        self.in_flight.insert(id, partitions);
        let validation =
            if self.settings.is_of_job { Validation::OfJob } else { Validation::Checksum };
        let request = ProduceRequest { transactional_id: None, batches, validation };
        Some(Outgoing { id, request: request.into(), deadline })
    }

    fn on_init(&mut self, answer: Answer, now: Instant) {
        let failures = std::mem::take(&mut self.init).failures.saturating_add(1);
        let error = match answer {
            Ok(Response::InitProducerId(identity)) => return self.identity = Some(identity),
            Ok(_) => convert::mismatched_reply(),
            Err(error) => error,
        };
        self.init =
            Init { in_flight: None, failures, retry_at: Some(now + BACKOFF.after(failures)) };
        if !error.code.is_retriable() {
            let error = convert::error(error).context("cannot get a producer id");
            let waiting = self.lanes.values_mut().filter(|lane| lane.identity.is_none());
            for receipt in waiting.flat_map(|lane| lane.queue.drain()) {
                let failure = receipt.settle(Err(error.clone()));
                self.failure = self.failure.take().or(failure);
            }
        }
    }
}

impl Protocol for Plain {
    fn queue(&mut self, partition: &TopicPartition) -> Result<&mut Queue> {
        Ok(&mut self.lanes.entry(partition.clone()).or_default().queue)
    }

    fn reject(&mut self, error: Error) -> Error {
        error
    }

    fn hurry(&mut self, now: Instant) {
        self.lanes.values_mut().for_each(|lane| lane.queue.hurry(now));
    }

    fn outstanding(&self) -> Vec<BatchOutcome> {
        self.lanes.values().flat_map(Lane::receipts).map(Receipt::outcome).collect()
    }

    fn take_failure(&mut self) -> Result<()> {
        self.failure.take().map_or(Ok(()), Err)
    }

    fn poll(&mut self, now: Instant) -> Option<Outgoing> {
        self.next_id += 1;
        let id = self.next_id;
        let init = if self.settle(now) { self.poll_init(id, now) } else { None };
        init.or_else(|| self.poll_produce(id, now))
    }

    fn on_answer(&mut self, id: u64, answer: Answer, now: Instant) {
        let Some(partitions) = self.in_flight.remove(&id) else { return self.on_init(answer, now) };
        let (each, otherwise) = match answer {
            Ok(Response::Produce(response)) => (response.base_offsets, convert::mismatched_reply()),
            Ok(_) => (Vec::new(), convert::mismatched_reply()),
            Err(error) => (Vec::new(), error),
        };
        let answers = each.into_iter().chain(iter::repeat(Err(otherwise)));
        for (partition, answer) in partitions.iter().zip(answers) {
            if let Some(lane) = self.lanes.get_mut(partition) {
                lane.on_answer(id, answer, &self.settings, now);
            }
        }
    }

    fn wake_at(&self, now: Instant) -> Option<Instant> {
        let alarms = self.lanes.values().flat_map(Lane::alarms).chain(self.init.retry_at);
        alarms.filter(|at| *at > now).min()
    }

    fn wind_down(&mut self, now: Instant) -> bool {
        self.hurry(now);
        self.settle(now);
        self.lanes.values().all(Lane::is_idle)
    }
}
