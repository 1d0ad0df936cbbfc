//! The broker's state machines. They do no I/O: time comes in as an argument, and what must be
//! written goes out through [`State::take_changes`]. They run ahead of the disk.

mod acls;
mod branch;
mod catalog;
mod cleaning;
mod compacted;
mod coordinator;
mod expiry;
mod follow;
mod group_requests;
mod groups;
mod holds;
mod logs;
mod offsets;
mod partition;
mod partition_requests;
mod produce;
mod record;
mod restore;
mod salvage;
mod topics;

use std::time::Duration;

use fastrand::Rng;

pub(crate) use self::acls::Acls;
#[cfg(feature = "listen")]
pub(crate) use self::acls::Hosts;
pub(crate) use self::catalog::unknown_partition;
pub(crate) use self::cleaning::{Subject, Swap};
pub(crate) use self::compacted::{Expired, Progress};
use self::coordinator::Coordinator;
use self::groups::Commit;
pub(crate) use self::groups::{Ticket, subscribed_topics};
use self::logs::Logs;
pub(crate) use self::logs::{Changes, Fresh, TopicChange};
pub(crate) use self::partition::AbortedIndex;
pub(crate) use self::produce::{Destination, Joining};
use crate::BrokerConfig;
use crate::api::{
    BrokerError, ErrorCode, OffsetCommitRequest, Request, Response, TransactResponse,
};
use crate::inspect::InspectedTransact;
pub(crate) use partition::Watermarks;

/// How often idle producers, ids and groups are looked for. That rides on requests and wakes nobody.
const SWEEP_INTERVAL_MS: u64 = 60_000;

pub(crate) struct State {
    logs: Logs,
    coordinator: Coordinator,
    config: BrokerConfig,
    rng: Rng,
    started_ms: i64,
    last_sweep_ms: i64,
}

impl State {
    /// Sets the time for the requests that follow, and fires what is due by then.
    pub fn advance(&mut self, now_ms: i64) {
        let back_ms = std::mem::replace(&mut self.logs.now_ms, now_ms).saturating_sub(now_ms);
        if back_ms > 0 {
            // Or a dead producer or member would hold everyone up for as long as the clock went back.
            self.coordinator.schedule_timeouts(now_ms);
            self.logs.groups.set_back(back_ms, now_ms);
        }
        // Those that do not fit follow after the next flush; until then their owners are refused.
        while self.has_room() && self.coordinator.abort_one_overdue(&mut self.logs) {}
        self.logs.groups.advance(now_ms);
        self.logs.write_groups();
        if now_ms.abs_diff(self.last_sweep_ms) >= SWEEP_INTERVAL_MS {
            self.expire_unused();
            self.sweep_producers();
        }
    }

    /// When [`advance`](Self::advance) next has a transaction to abort or a group to look at.
    pub fn next_deadline_ms(&self) -> Option<i64> {
        let groups = self.logs.groups.next_deadline_ms();
        self.coordinator.next_deadline_ms().into_iter().chain(groups).min()
    }

    /// Whether there is anything to write, or an answer to send.
    pub fn has_changes(&self) -> bool {
        self.logs.has_changes() || !self.logs.groups.answers.is_empty()
    }

    /// Whether there is anything to write.
    pub fn has_writes(&self) -> bool {
        self.logs.has_changes()
    }

    pub fn take_changes(&mut self) -> Changes {
        self.logs.take_changes()
    }

    /// The size of what there is to write.
    pub fn pending_bytes(&self) -> usize {
        self.logs.pending_bytes()
    }

    /// Whether what there is to write creates, alters or deletes a topic.
    pub fn changes_topics(&self) -> bool {
        self.logs.changes_topics()
    }

    /// From now on it keeps each batch for [`take_fresh`](Self::take_fresh) too.
    pub fn keep_fresh(&mut self) {
        self.logs.fresh = Some(Vec::new());
    }

    pub fn take_fresh(&mut self) -> Fresh {
        self.logs.take_fresh()
    }

    /// Makes a change that nobody can notice.
    pub fn touch(&mut self) {
        self.logs.new_producer();
    }

    /// Serves a request that carries no batches and reads no log.
    pub fn handle(&mut self, request: Request) -> Result<Response, BrokerError> {
        if waits_for_room(&request) {
            self.check_room()?;
        }
        let Self { logs, coordinator, .. } = self;
        match request {
            Request::Metadata(request) => Ok(Response::Metadata(logs.catalog.describe(&request))),
            Request::CreateTopic(request) => self.create_topic(request).map(Response::CreateTopic),
            Request::DeleteTopic(request) => self.delete_topic(request).map(Response::DeleteTopic),
            Request::DeleteTopicById(it) => {
                self.delete_topic_by_id(it).map(Response::DeleteTopicById)
            }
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
            Request::AddAndCommitOffsets(request) => coordinator
                .add_and_commit_offsets(request.0, logs)
                .map(Response::AddAndCommitOffsets),
            Request::EndTransaction(request) => {
                coordinator.end(request, logs).map(Response::EndTransaction)
            }
            Request::OffsetCommit(OffsetCommitRequest { offsets }) => {
                let checked = logs.check_offsets(offsets, Commit::Plain)?;
                logs.write_offsets(checked, None);
                Ok(Response::OffsetCommit(()))
            }
            Request::OffsetFetch(request) => {
                logs.offsets.fetch(request, &logs.catalog).map(Response::OffsetFetch)
            }
            Request::Heartbeat(it) => self.heartbeat(&it).map(Response::Heartbeat),
            Request::ConsumerHeartbeat(it) => {
                self.consumer_heartbeat(it).map(Response::ConsumerHeartbeat)
            }
            Request::CheckEpoch(it) => logs.groups.check_epoch(&it).map(Response::CheckEpoch),
            Request::DescribeConsumerGroup(it) => {
                let found = logs.groups.describe_consumers(&it.group, &logs.catalog);
                found.map(Response::DescribeConsumerGroup)
            }
            Request::LeaveGroup(it) => self.leave_group(&it).map(Response::LeaveGroup),
            Request::ListGroups(_) => Ok(Response::ListGroups(self.list_groups())),
            Request::DescribeGroup(it) => {
                self.describe_group(&it.group).map(Response::DescribeGroup)
            }
            Request::DeleteGroup(it) => self.delete_group(&it.group).map(Response::DeleteGroup),
            Request::DeleteOffsets(it) => self.delete_offsets(it).map(Response::DeleteOffsets),
            Request::ValidateTopic(it) => self.check_new_topic(&it.0).map(Response::ValidateTopic),
            Request::GrowTopic(it) => self.grow_topic(it).map(Response::GrowTopic),
            Request::AlterTopic(it) => self.alter_topic(it).map(Response::AlterTopic),
            Request::DeleteRecords(it) => self.delete_records(it).map(Response::DeleteRecords),
            Request::DescribeTransactions(it) => {
                Ok(Response::DescribeTransactions(coordinator.describe(&it, logs)))
            }
            Request::DescribeProducers(it) => {
                self.describe_producers(&it.partition).map(Response::DescribeProducers)
            }
            Request::AbortTransaction(it) => {
                coordinator.abort(&it, logs).map(Response::AbortTransaction)
            }
            Request::Hold(it) => self.hold(it).map(Response::Hold),
            Request::CreateAcls(it) => Ok(Response::CreateAcls(self.create_acls(it.acls))),
            Request::DeleteAcls(it) => self.delete_acls(&it.filters).map(Response::DeleteAcls),
            Request::DescribeAcls(it) => Ok(Response::DescribeAcls(self.describe_acls(&it.filter))),
            Request::Produce(_)
            | Request::DescribeStorage(_)
            | Request::JoinGroup(_)
            | Request::SyncGroup(_)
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
        let expiry_ms = millis(self.config.producer_expiry);
        let idle_before_ms = self.logs.now_ms.saturating_sub(expiry_ms);
        for partition in self.logs.partitions.values_mut() {
            partition.sweep(idle_before_ms, |id| self.coordinator.knows_producer(id));
        }
        self.last_sweep_ms = self.logs.now_ms;
    }
}

/// A slow disk holds up neither what only reads, nor a member's heartbeat or leaving.
fn waits_for_room(request: &Request) -> bool {
    use Request::*;
    if let ConsumerHeartbeat(it) = request {
        // Any of these can log the whole member again, so they must not outrun the disk.
        let has_texts = it.pattern.is_some() || it.assignor.is_some() || it.rack_id.is_some();
        return it.epoch >= 0
            && (has_texts || it.topics.is_some() || it.rebalance_timeout.is_some());
    }
    !matches!(
        request,
        Metadata(_)
            | OffsetFetch(_)
            | Heartbeat(_)
            | CheckEpoch(_)
            | DescribeConsumerGroup(_)
            | LeaveGroup(_)
            | ListGroups(_)
            | DescribeGroup(_)
            | ValidateTopic(_)
            | DescribeTransactions(_)
            | DescribeProducers(_)
            | DescribeAcls(_)
    )
}

fn millis(duration: Duration) -> i64 {
    i64::try_from(duration.as_millis()).unwrap_or(i64::MAX)
}
