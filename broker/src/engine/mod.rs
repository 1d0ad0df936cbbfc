//! Joins the state machines to the disk: requests in, group commits, replies out.
//!
//! Locks are taken in the order cleaner, writer, front, view. Only the first two are held across I/O.

mod clean;
mod flush;
mod meter;
mod open;
mod park;
mod produce;
mod read;
mod replica;
mod room;
mod schedule;

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex, MutexGuard};
use semel_storage::disk::Disk;
use semel_storage::store::Store;
use tokio::sync::oneshot;

#[cfg(feature = "listen")]
pub(crate) use self::produce::Appended;
use self::schedule::Schedule;
use crate::api::{BrokerError, Clock, ErrorCode, Request, Response, TopicPartition, Validation};
use crate::inspect::{Allowance, Demands, inspect_transact};
use crate::reply::Outcome;
use crate::state::{Joining, State, Ticket};
use crate::view::{Sight, View};
use crate::{BrokerConfig, Driver, Reply};

pub(crate) struct Engine {
    clock: Arc<dyn Clock>,
    pub disk: Arc<dyn Disk>,
    driver: Driver,
    front: Mutex<Front>,
    /// Wakes the flusher thread.
    work: Condvar,
    /// Wakes the cleaner's thread, while it waits for the replica.
    landed: Condvar,
    shipping: Option<replica::Shipping>,
    /// `None` once closed.
    writer: Mutex<Option<Store>>,
    view: View,
    pub config: BrokerConfig,
    schedule: Schedule,
    meter: meter::Meter,
}

/// What requests touch.
struct Front {
    state: State,
    /// Replies that the next flush releases.
    waiting: Vec<(oneshot::Sender<Outcome>, Outcome)>,
    /// Joins and syncs that the state has yet to answer: at most one for each member.
    parked: BTreeMap<Ticket, oneshot::Sender<Outcome>>,
    last_ticket: Ticket,
    /// Some changes have been taken and are not yet durable.
    flushing: bool,
    /// With a replica, those changes.
    sent: replica::Queue,
    /// Once set, the state may hold what the disk never will, and is not looked at again.
    failure: Option<BrokerError>,
    closed: bool,
    stall: Option<flush::Stall>,
    room: room::Room,
}

impl Front {
    fn refusal(&self) -> Option<BrokerError> {
        let stall = || self.stall.as_ref().map(|stall| stall.refusal.clone());
        if self.closed { Some(closed()) } else { self.failure.clone().or_else(stall) }
    }

    fn is_alive(&self) -> bool {
        !self.closed && self.failure.is_none()
    }

    /// Whether the disk takes writes.
    fn is_working(&self) -> bool {
        self.failure.is_none() && self.stall.is_none()
    }

    fn has_work(&self) -> bool {
        self.state.has_changes() || !self.waiting.is_empty()
    }

    /// Whether the state holds nothing that waits to be written.
    fn is_settled(&self) -> bool {
        !self.state.has_changes() && self.sent.groups.is_empty()
    }

    /// The replies that reflect no more than the changes so far.
    fn take_replies(&mut self) -> Vec<(oneshot::Sender<Outcome>, Outcome)> {
        let mut replies = std::mem::take(&mut self.waiting);
        for (ticket, outcome) in self.state.take_answers() {
            replies.extend(self.parked.remove(&ticket).map(|sender| (sender, outcome)));
        }
        replies
    }

    /// Gives every request that still waits this refusal.
    fn refuse_all(&mut self, refusal: &BrokerError) -> Vec<(oneshot::Sender<Outcome>, Outcome)> {
        let parked = std::mem::take(&mut self.parked).into_values();
        let sent = self.sent.groups.iter_mut().flat_map(|it| it.replies.drain(..));
        let senders = sent.chain(self.waiting.drain(..)).map(|(sender, _)| sender).chain(parked);
        senders.map(|sender| (sender, Err(refusal.clone()))).collect()
    }
}

impl Engine {
    pub fn submit(self: &Arc<Self>, request: Request, sight: Sight) -> Reply {
        let sight = if self.lets_run_ahead() { sight } else { Sight::Durable };
        self.resume_if_inline();
        match request {
            Request::Fetch(request) => Reply::read(self.clone().fetch(request, sight)),
            Request::ListOffsets(request) => Reply::read(self.clone().list_offsets(request, sight)),
            Request::Produce(request) => {
                let appended =
                    self.produce(&request, (Joining::Beforehand, sight), Allowance::full());
                appended.expect("it was no trial").reply
            }
            Request::Transact(request) => {
                let (sizes, is_round) = (room::sizes(&request.batches), request.offsets.is_some());
                let id = request.transactional_id.clone();
                let demands = |to: &_| self.demands(to, Validation::Checksum, Some(&id));
                match inspect_transact(request, demands) {
                    Ok(sent) => self.apply_if_room(&sizes, is_round, sight, |state, room| {
                        room.and_then(|()| state.transact(sent)).map(Response::Transact)
                    }),
                    Err(refusal) => Reply::ready(Err(refusal)),
                }
            }
            Request::JoinGroup(it) => self.park(|state, ticket| state.join_group(&it, ticket)),
            Request::SyncGroup(it) => self.park(|state, ticket| state.sync_group(&it, ticket)),
            // Readers need it, and reads go on after the disk has failed.
            Request::Metadata(request) if self.front.lock().refusal().is_some() => {
                Reply::ready(self.view.describe(&request).map(Response::Metadata))
            }
            Request::DescribeStorage(_) if !self.front.lock().closed => {
                Reply::ready(Ok(Response::DescribeStorage(self.describe_storage())))
            }
            // No reader sees a start move before that is durable.
            Request::DeleteRecords(_) => self.apply(Sight::Durable, |state| state.handle(request)),
            request => self.apply(sight, |state| state.handle(request)),
        }
    }

    /// Fires the timeouts that are due, and says when the next one is.
    pub fn tick(&self) -> Option<i64> {
        let mut front = self.front.lock();
        if front.refusal().is_some() {
            return None;
        }
        front.state.advance(self.clock.now_ms());
        let (has_work, next_deadline_ms) = (front.has_work(), front.state.next_deadline_ms());
        drop(front);
        if self.tick_replica() || has_work {
            self.start_flush();
        }
        self.tick_cleaner();
        next_deadline_ms.into_iter().chain(self.schedule.next_check_ms(self.clock.now_ms())).min()
    }

    pub fn topics_version(&self) -> u64 {
        self.view.topics_version()
    }

    fn demands(&self, to: &TopicPartition, validation: Validation, id: Option<&str>) -> Demands {
        self.front.lock().state.demands(to, validation, id, self.clock.now_ms())
    }

    /// Runs a request on the state. Its outcome, even a refusal, may reflect any change so far,
    /// so it is held until they are all in its sight.
    fn apply(&self, sight: Sight, request: impl FnOnce(&mut State) -> Outcome) -> Reply {
        self.apply_to(self.front.lock(), sight, request)
    }

    fn apply_to(
        &self,
        mut front: MutexGuard<'_, Front>,
        sight: Sight,
        request: impl FnOnce(&mut State) -> Outcome,
    ) -> Reply {
        if let Some(refusal) = front.refusal() {
            return Reply::ready(Err(refusal));
        }
        front.state.advance(self.clock.now_ms());
        let outcome = request(&mut front.state);
        if !front.flushing && !front.has_work() {
            return Reply::ready(outcome);
        }
        let woken = self.view.preview(front.state.take_fresh());
        let reply = if sight == Sight::Ahead && front.may_run_ahead() {
            Reply::ready(outcome)
        } else {
            let (sender, reply) = Reply::channel();
            front.waiting.push((sender, outcome));
            reply
        };
        drop(front);
        woken.wake();
        self.start_flush();
        reply
    }

    fn start_flush(&self) {
        match self.driver {
            Driver::Thread => drop(self.work.notify_one()),
            Driver::Inline => self.flush(),
            Driver::Manual => {}
        }
    }
}

fn closed() -> BrokerError {
    BrokerError::new(ErrorCode::BrokerNotAvailable, "the broker is closed")
}
