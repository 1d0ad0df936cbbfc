//! The steps of a transaction. All of them block, so they run on the producer's thread.
//!
//! Between transactions librdkafka's next one is already begun, which sends nothing. So the
//! caller's `begin_transaction` need not wait for it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures::FutureExt;

use super::outbox::Outbox;
use super::phase::Phase;
use crate::backend::{Writes, Written};
use crate::error::{Action, Error, ErrorKind, Result};
use crate::kafka::cluster::ASKING;
use crate::kafka::fault::{Code, Fault, Severity};
use crate::kafka::member::{Standing, dropped};
use crate::kafka::native::{Answer, Generation};
use crate::offsets::Offsets;
use crate::reading::GroupMetadata;

/// A group's offsets, and the member that vouches for them.
pub(super) struct Claim {
    group: Arc<str>,
    member: Option<Generation>,
    pub offsets: Offsets,
}

impl Claim {
    pub fn new(metadata: &GroupMetadata, offsets: Offsets) -> Result<Self> {
        let group = metadata.group.clone();
        let member = metadata.claim()?.map(|proof| match proof.downcast_ref::<Standing>() {
            Some(standing) => standing.clone().ok_or_else(|| dropped(&group)),
            None => Err(Error::misuse("the group metadata is from another kind of broker")),
        });
        Ok(Self { member: member.transpose()?, group, offsets })
    }

    /// The broker checks the member only along with an offset.
    pub fn is_unchecked(&self) -> bool {
        self.member.is_some() && self.offsets.is_empty()
    }
}

/// Why a step failed, by what is left of the producer.
pub(super) enum Setback {
    /// The transaction can still be aborted.
    Doomed(Error),
    Dead(Error),
}

type Step<T> = std::result::Result<T, Setback>;

impl Outbox {
    pub fn init(&self) -> Step<()> {
        // Without a connection librdkafka would sleep for 500 ms. A failure shows again below.
        drop(self.client.greet(ASKING.min(self.settings.request_timeout)).map(Answer::wait));
        self.persist(|time| self.client.init_transactions(time))
            .and_then(|()| self.client.begin_transaction())
            .map_err(|fault| self.setback(&fault))
    }

    pub fn send_offsets(&self, Claim { group, member, offsets }: &Claim) -> Step<()> {
        self.persist(|time| self.client.send_offsets((group, member.as_ref()), offsets, time))
            .map_err(|fault| {
                let text = format!("cannot send offsets to group {group:?}: {}", fault.text);
                self.setback(&Fault { text, ..fault })
            })
    }

    /// Waits for every record, and fails if any did.
    pub fn settle(&self) -> Step<()> {
        self.hurry(usize::MAX);
        let Some(error) = self.deliveries.ledger.lock().failure.clone() else { return Ok(()) };
        // Records that were dropped with the transaction do not say why, but librdkafka knows.
        let cause = self.client.begin_transaction().err().filter(|it| it.code != Code::State);
        Err(match cause {
            Some(fault) if fault.severity == Severity::Fatal => self.setback(&fault),
            Some(fault) if error.kind() == ErrorKind::Aborted => self.setback(&fault),
            _ if error.kind() == ErrorKind::Fenced => Setback::Dead(error),
            _ => Setback::Doomed(error),
        })
    }

    /// Gives the phase that follows, as [`abort`](Self::abort) does.
    pub fn commit(&self) -> Step<Phase> {
        self.settle()?;
        if let Some(fault) = self.client.fatal_fault() {
            return Err(self.setback(&fault));
        }
        if let Err(fault) = self.persist(|time| self.client.commit_transaction(time)) {
            // librdkafka repeats a commit whose reply is lost, and tells only of the last try. So
            // even a refusal may follow a success.
            let (Setback::Doomed(error) | Setback::Dead(error)) = self.setback(&fault);
            return Err(Setback::Dead(error.with_action(Action::OutcomeUnknown)));
        }
        // A failure shows in the next transaction, and must not cast doubt on this one.
        drop(self.client.begin_transaction());
        // Every record is in the log, so the broker knows a late copy for a duplicate.
        self.client.unanswered().take_records();
        Ok(self.next_phase())
    }

    pub fn abort(&self) -> Step<Phase> {
        self.persist(|time| self.client.abort_transaction(time))
            .and_then(|()| self.client.begin_transaction())
            .map_err(|fault| self.setback(&fault))?;
        Ok(self.next_phase())
    }

    fn next_phase(&self) -> Phase {
        let unanswered = self.client.unanswered();
        match unanswered.take_records() || unanswered.has_verdict_or_offsets() {
            true => Phase::Spent,
            false => Phase::Ready,
        }
    }

    /// The offsets go first, so that a member which is refused has written nothing.
    pub fn transact(&self, writes: Writes, claim: Option<Claim>) -> Step<(Phase, Written)> {
        claim.iter().try_for_each(|claim| self.send_offsets(claim))?;
        let (parcels, fates) = self.wrap(writes);
        self.post(parcels);
        self.settle().map_err(|setback| match setback {
            // librdkafka does not say which topic it may not add to the transaction.
            Setback::Doomed(error) if error.kind() == ErrorKind::Denied => {
                let topics = BTreeSet::from_iter(fates.iter().map(|(at, _)| at.topic()));
                let topics = Vec::from_iter(topics).join(", ");
                let needed =
                    format!("cannot write to one of {topics}, which each need the right Write");
                Setback::Doomed(error.context(needed))
            }
            setback => setback,
        })?;
        let ends = fates.into_iter().map(|(partition, fate)| {
            match tokio::task::unconstrained(fate).now_or_never() {
                Some(Ok(Some(last))) => Ok((partition, last + 1)),
                _ => {
                    let cause = format!("the broker did not say where in {partition} it wrote");
                    Err(Setback::Doomed(Error::new(ErrorKind::Aborted, cause)))
                }
            }
        });
        let written = ends.collect::<Step<_>>()?;
        self.commit().map(|phase| (phase, written))
    }

    /// Repeats a call for as long as librdkafka says to, up to the delivery timeout.
    fn persist(
        &self,
        call: impl Fn(Duration) -> std::result::Result<(), Fault>,
    ) -> std::result::Result<(), Fault> {
        let (start, patience) = (Instant::now(), self.settings.delivery_timeout);
        loop {
            match call(patience.saturating_sub(start.elapsed())) {
                Err(fault)
                    if fault.severity == Severity::Retriable && start.elapsed() < patience =>
                {
                    std::thread::sleep(Duration::from_millis(5));
                }
                result => return result,
            }
        }
    }

    fn setback(&self, fault: &Fault) -> Setback {
        let fatal = self.client.fatal_fault();
        let id = self.settings.transactional_id.as_deref().unwrap_or_default();
        let error = self.deliveries.cluster.explain(fatal.as_ref().unwrap_or(fault).error());
        let error = error.context(format_args!("transactional id {id:?}"));
        match error.kind() {
            ErrorKind::Fenced => Setback::Dead(error),
            // That is how Kafka refuses a transaction which it has timed out and aborted.
            ErrorKind::Aborted if fatal.is_some() => Setback::Dead(error.recast(ErrorKind::Fenced)),
            _ if fatal.is_some() => Setback::Dead(error.with_action(Action::Fatal)),
            _ => Setback::Doomed(error),
        }
    }
}
