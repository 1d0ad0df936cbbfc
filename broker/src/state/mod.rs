//! The broker's state machines. They do no I/O: time comes in as an argument, and what must be
//! written goes out through [`State::take_changes`]. They run ahead of the disk.

mod catalog;
mod coordinator;
mod logs;
mod offsets;
mod partition;
mod produce;
mod record;
mod restore;
mod topics;

use fastrand::Rng;

pub(crate) use self::catalog::unknown_partition;
use self::coordinator::Coordinator;
use self::logs::Logs;
pub(crate) use self::logs::{Changes, TopicChange, Watermarks};
pub(crate) use self::partition::AbortedIndex;
use crate::BrokerConfig;
use crate::api::{
    BrokerError, ErrorCode, OffsetCommitRequest, Request, Response, TransactResponse,
};
use crate::inspect::InspectedTransact;

/// How often idle producers are looked for. That rides on requests and wakes nobody.
const SWEEP_INTERVAL_MS: u64 = 60_000;

pub(crate) struct State {
    logs: Logs,
    coordinator: Coordinator,
    config: BrokerConfig,
    rng: Rng,
    last_sweep_ms: i64,
}

impl State {
    /// Sets the time for the requests that follow, and fires what is due by then.
    pub fn advance(&mut self, now_ms: i64) {
        self.logs.now_ms = now_ms;
        // Those that do not fit follow after the next flush; until then their owners are refused.
        while self.has_room() && self.coordinator.abort_one_overdue(&mut self.logs) {}
        if now_ms.abs_diff(self.last_sweep_ms) >= SWEEP_INTERVAL_MS {
            self.sweep_producers();
        }
    }

    /// When [`advance`](Self::advance) next has a transaction to abort.
    pub fn next_deadline_ms(&self) -> Option<i64> {
        self.coordinator.next_deadline_ms()
    }

    pub fn has_changes(&self) -> bool {
        self.logs.has_changes()
    }

    pub fn take_changes(&mut self) -> Changes {
        self.logs.take_changes()
    }

    /// Serves a request that carries no batches and reads no log.
    pub fn handle(&mut self, request: Request) -> Result<Response, BrokerError> {
        if !matches!(request, Request::Metadata(_) | Request::OffsetFetch(_)) {
            self.check_room()?;
        }
        let Self { logs, coordinator, .. } = self;
        match request {
            Request::Metadata(request) => Ok(Response::Metadata(logs.catalog.describe(&request))),
            Request::CreateTopic(request) => self.create_topic(request).map(Response::CreateTopic),
            Request::DeleteTopic(request) => self.delete_topic(request).map(Response::DeleteTopic),
            Request::InitProducerId(request) => {
                coordinator.init(request, logs).map(Response::InitProducerId)
            }
            Request::AddPartitions(request) => {
                coordinator.add_partitions(request, logs).map(Response::AddPartitions)
            }
            Request::AddOffsets(request) => {
                coordinator.add_offsets(request, logs).map(Response::AddOffsets)
            }
            Request::TransactionalOffsetCommit(request) => {
                coordinator.commit_offsets(request, logs).map(Response::TransactionalOffsetCommit)
            }
            Request::EndTransaction(request) => {
                coordinator.end(request, logs).map(Response::EndTransaction)
            }
            Request::OffsetCommit(OffsetCommitRequest { offsets }) => {
                let checked = offsets::check(offsets, &logs.catalog)?;
                logs.write_offsets(checked, None);
                Ok(Response::OffsetCommit(()))
            }
            Request::OffsetFetch(request) => {
                logs.offsets.fetch(request, &logs.catalog).map(Response::OffsetFetch)
            }
            Request::Produce(_)
            | Request::Transact(_)
            | Request::Fetch(_)
            | Request::ListOffsets(_) => unreachable!("the engine routes these elsewhere"),
        }
    }

    pub fn transact(&mut self, sent: InspectedTransact) -> Result<TransactResponse, BrokerError> {
        self.check_room()?;
        self.coordinator.transact(sent, &mut self.logs)
    }

    fn has_room(&self) -> bool {
        self.logs.pending_bytes() <= self.config.max_pending_bytes
    }

    fn check_room(&self) -> Result<(), BrokerError> {
        if !self.has_room() {
            let message = "too much is waiting for the disk; try again";
            return Err(BrokerError::new(ErrorCode::ThrottlingQuotaExceeded, message));
        }
        Ok(())
    }

    fn sweep_producers(&mut self) {
        let expiry_ms = i64::try_from(self.config.producer_expiry.as_millis()).unwrap_or(i64::MAX);
        let idle_before_ms = self.logs.now_ms.saturating_sub(expiry_ms);
        for partition in self.logs.partitions.values_mut() {
            partition.sweep(idle_before_ms, |id| self.coordinator.knows_producer(id));
        }
        self.last_sweep_ms = self.logs.now_ms;
    }
}
