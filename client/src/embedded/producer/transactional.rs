//! The protocol of a transactional producer.
//!
//! Every commit and abort moves to a new epoch, so no stray request can touch a later
//! transaction.

use std::mem;
use std::sync::Arc;

use semel_broker::api::{
    EndTransactionRequest, GroupMember, InitProducerIdRequest, ProducerIdentity, Request, Response,
};
use tokio::time::Instant;

use super::protocol::{Answer, Outgoing, Protocol};
use super::queue::{BatchOutcome, Queue, Receipt};
use super::step::{Contents, Step};
use crate::embedded::convert;
use crate::error::{Action, Error, ErrorKind, Result};
use crate::offsets::Offsets;
use crate::topic::TopicPartition;
use crate::writing::{Outcome, ProducerSettings, Promise};

pub(super) struct Transactional {
    settings: Arc<ProducerSettings>,
    id: Arc<str>,
    phase: Phase,
    /// Meaningless until the first init succeeds.
    identity: ProducerIdentity,
    contents: Contents,
    step: Option<Step>,
    /// The result of the init, commit or abort that is under way, or else of the last.
    verdict: Promise<()>,
    /// Counts commits, so that a late claim cannot be taken for a newer one's.
    commits: u64,
    /// The last commit's caller has not heard its outcome, and may have given up on it.
    unclaimed: bool,
}

enum Phase {
    Uninitialized,
    Initializing,
    Ready,
    Open,
    /// Something failed, so the transaction can only abort.
    Doomed(Error),
    Committing {
        abort_on_failure: bool,
    },
    /// `because` is the failed commit that this abort cleans up after.
    Aborting {
        because: Option<Error>,
    },
    Dead(Error),
}

impl Transactional {
    pub fn new(id: Arc<str>, settings: Arc<ProducerSettings>) -> Self {
        Self {
            settings,
            id,
            phase: Phase::Uninitialized,
            identity: ProducerIdentity { id: -1, epoch: -1 },
            contents: Contents::default(),
            step: None,
            verdict: Promise::new(),
            commits: 0,
            unclaimed: false,
        }
    }

    pub fn init(&mut self) -> Result<Outcome<()>> {
        match self.phase {
            Phase::Uninitialized => self.start(Phase::Initializing),
            Phase::Initializing => {}
            Phase::Ready if !self.unclaimed => {
                self.start(Phase::Ready);
                self.verdict.resolve(Ok(()));
            }
            _ => return Err(self.refuse("initialise transactions")),
        }
        Ok(self.verdict.outcome())
    }

    pub fn begin(&mut self) -> Result<()> {
        if self.unclaimed || !matches!(self.phase, Phase::Ready) {
            return Err(self.refuse("begin a transaction"));
        }
        (self.phase, self.contents) = (Phase::Open, Contents::default());
        Ok(())
    }

    pub fn add_offsets(
        &mut self,
        group: &str,
        member: Option<GroupMember>,
        offsets: Offsets,
    ) -> Result<()> {
        self.open_contents("send offsets")?.add_offsets(group, member, offsets);
        Ok(())
    }

    /// Starts a commit, or joins the unclaimed one. Pass the number to `claim` with the outcome.
    pub fn commit(&mut self, abort_on_failure: bool) -> Result<(Outcome<()>, u64)> {
        if !self.unclaimed {
            self.open_contents("commit")?;
            self.start(Phase::Committing { abort_on_failure });
            self.commits += 1;
            self.unclaimed = true;
        }
        Ok((self.verdict.outcome(), self.commits))
    }

    pub fn claim(&mut self, commit: u64) {
        self.unclaimed &= commit != self.commits;
    }

    pub fn abort(&mut self) -> Result<Outcome<()>> {
        match self.phase {
            Phase::Open | Phase::Doomed(_) if !self.unclaimed => {
                self.start(Phase::Aborting { because: None });
                let cause = "the record was dropped because its transaction was aborted";
                self.drop_unsent(&Error::new(ErrorKind::Aborted, cause).with_action(Action::Fatal));
            }
            Phase::Aborting { .. } if !self.unclaimed => {}
            _ => return Err(self.refuse("abort")),
        }
        Ok(self.verdict.outcome())
    }

    /// What closing must wait for: a commit whose caller has left, or else an abort.
    pub fn close(&mut self) -> Option<Outcome<()>> {
        if self.unclaimed { Some(self.verdict.outcome()) } else { self.abort().ok() }
    }

    fn start(&mut self, phase: Phase) {
        (self.phase, self.verdict) = (phase, Promise::new());
    }

    fn finish(&mut self, phase: Phase, result: Result<()>) {
        self.phase = phase;
        self.verdict.resolve(result);
    }

    pub fn open_contents(&mut self, wanted: &str) -> Result<&mut Contents> {
        match self.phase {
            Phase::Open => Ok(&mut self.contents),
            _ => Err(self.refuse(wanted)),
        }
    }

    fn refuse(&self, wanted: &str) -> Error {
        let why = match &self.phase {
            Phase::Dead(error) => return error.clone(),
            _ if self.unclaimed => {
                "a commit was started and not awaited; call commit_transaction for its outcome"
            }
            Phase::Doomed(error) => return error.clone(),
            Phase::Uninitialized | Phase::Initializing => "await init_transactions first",
            Phase::Ready => "no transaction is open; call begin_transaction first",
            Phase::Open | Phase::Committing { .. } => "a transaction is open; commit or abort it",
            Phase::Aborting { .. } => "an abort is under way; await abort_transaction",
        };
        Error::misuse(format!("cannot {wanted}: {why}"))
    }

    fn drop_unsent(&mut self, error: &Error) {
        for receipt in mem::take(&mut self.contents).queues_mut().flat_map(Queue::drain) {
            receipt.settle(Err(error.clone()));
        }
    }

    fn next_step(&mut self, now: Instant) -> Option<Step> {
        let (transactional_id, producer) = (self.id.clone(), self.identity);
        let request = match self.phase {
            Phase::Initializing => Request::from(InitProducerIdRequest {
                transactional_id: Some(transactional_id),
                transaction_timeout: self.settings.transaction_timeout,
                current: None,
            }),
            Phase::Aborting { .. } => Request::from(EndTransactionRequest {
                transactional_id,
                producer,
                commit: false,
                raise_epoch: true,
            }),
            Phase::Open | Phase::Committing { .. } => {
                let committing = matches!(self.phase, Phase::Committing { .. });
                let due = committing || self.contents.queues().any(|queue| queue.is_due(now));
                let Self { contents, settings, .. } = self;
                return due.then(|| {
                    contents.next_step(transactional_id, producer, committing, settings, now)
                });
            }
            _ => return None,
        };
        Some(Step::new(request, Vec::new(), &self.settings, now))
    }

    fn on_success(&mut self, step: Step, base_offsets: Vec<i64>, identity: ProducerIdentity) {
        let ends_phase = step.commits() || !matches!(step.request, Request::Transact(_));
        for (receipt, offset) in step.receipts.into_iter().zip(base_offsets) {
            receipt.settle(Ok(Some(offset)));
        }
        if ends_phase {
            self.identity = identity;
            let result = match &self.phase {
                Phase::Aborting { because: Some(error) } => Err(error.clone()),
                _ => Ok(()),
            };
            self.finish(Phase::Ready, result);
        }
    }

    fn on_failure(&mut self, step: Step, error: Error) {
        let error = error.context(format_args!("transactional id {:?}", self.id));
        let is_write = matches!(step.request, Request::Transact(_));
        let broken =
            matches!(error.kind(), ErrorKind::Fenced | ErrorKind::Closed | ErrorKind::Storage);
        let (phase, error) = match &self.phase {
            Phase::Initializing => (Phase::Uninitialized, error),
            _ if step.commits() && step.in_doubt => dead(error.with_action(Action::OutcomeUnknown)),
            _ if broken => dead(error),
            // The abort goes ahead once this write is out of the way.
            Phase::Aborting { .. } if is_write => {
                step.receipts.into_iter().for_each(|r| drop(r.settle(Err(error.clone()))));
                return;
            }
            Phase::Aborting { because: None } if error.action() == Action::Retry => {
                (Phase::Doomed(error.with_action(Action::Abort)), error)
            }
            Phase::Aborting { .. } => dead(error.with_action(Action::OutcomeUnknown)),
            Phase::Committing { abort_on_failure: true } => {
                let error = error.after_abort();
                (Phase::Aborting { because: Some(error.clone()) }, error)
            }
            _ => {
                let error = error.with_action(Action::Abort);
                (Phase::Doomed(error.clone()), error)
            }
        };
        step.receipts.into_iter().for_each(|receipt| drop(receipt.settle(Err(error.clone()))));
        self.drop_unsent(&error);
        match phase {
            Phase::Aborting { .. } => self.phase = phase,
            _ => self.finish(phase, Err(error)),
        }
    }
}

fn dead(error: Error) -> (Phase, Error) {
    (Phase::Dead(error.clone()), error)
}

impl Protocol for Transactional {
    fn queue(&mut self, partition: &TopicPartition) -> Result<&mut Queue> {
        Ok(self.open_contents("send")?.queue(partition))
    }

    fn reject(&mut self, error: Error) -> Error {
        if !matches!(self.phase, Phase::Open) {
            return self.refuse("send");
        }
        let error = error.with_action(Action::Abort);
        self.phase = Phase::Doomed(error.clone());
        self.drop_unsent(&error);
        error
    }

    fn hurry(&mut self, now: Instant) {
        self.contents.queues_mut().for_each(|queue| queue.hurry(now));
    }

    fn outstanding(&self) -> Vec<BatchOutcome> {
        let sent = self.step.iter().flat_map(|step| &step.receipts);
        sent.chain(self.contents.queues().flat_map(Queue::receipts)).map(Receipt::outcome).collect()
    }

    fn take_failure(&mut self) -> Result<()> {
        match &self.phase {
            Phase::Doomed(error) | Phase::Dead(error) => Err(error.clone()),
            _ => Ok(()),
        }
    }

    fn poll(&mut self, now: Instant) -> Option<Outgoing> {
        if self.step.is_none() {
            self.step = self.next_step(now);
        }
        self.step.as_mut()?.poll(&self.settings, now)
    }

    fn on_answer(&mut self, _: u64, answer: Answer, now: Instant) {
        let Some(mut step) = self.step.take() else { return };
        let error = match answer {
            Ok(Response::InitProducerId(identity) | Response::EndTransaction(identity)) => {
                return self.on_success(step, Vec::new(), identity);
            }
            Ok(Response::Transact(done)) if done.base_offsets.len() == step.receipts.len() => {
                return self.on_success(step, done.base_offsets, done.producer);
            }
            Ok(_) => convert::mismatched_reply(),
            Err(error) => error,
        };
        match step.retry(error, &self.settings, now) {
            Ok(()) => self.step = Some(step),
            Err(error) => self.on_failure(step, error),
        }
    }

    fn wake_at(&self, _: Instant) -> Option<Instant> {
        match &self.step {
            Some(step) => step.send_at,
            None => self.contents.queues().filter_map(Queue::send_at).min(),
        }
    }

    fn wind_down(&mut self, _: Instant) -> bool {
        match &self.phase {
            Phase::Open | Phase::Doomed(_) => {
                // Nobody is left to retry this abort, so a failure ends the producer.
                let error = Error::new(ErrorKind::Closed, "the producer was dropped");
                self.drop_unsent(&error);
                self.start(Phase::Aborting { because: Some(error) });
                false
            }
            Phase::Initializing | Phase::Committing { .. } | Phase::Aborting { .. } => false,
            Phase::Uninitialized | Phase::Ready | Phase::Dead(_) => true,
        }
    }
}
