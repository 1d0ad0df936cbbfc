//! What the driver tells the job's meter, between passes.

use semel_client::Action;
use semel_operators::engine::Alarms;
use tokio::time::Instant;

use super::recovery::is_fenced_producer;
use super::{Driver, Waiting};
use crate::ErrorKind;
use crate::monitor::meter::{AbortCause, RoundWork};
use crate::shard::Setback;

impl Driver {
    /// What the round that has just closed did.
    pub(super) fn take_work(&mut self) -> RoundWork {
        let mut counts = vec![0; self.job.plan.counts()];
        self.shards.iter_mut().for_each(|shard| shard.take_counts(&mut counts));
        // A busy job may never come to rest.
        if !self.job.plan.waiting_steps().is_empty() {
            self.note_waiting(&self.shards.alarms());
        }
        RoundWork { began: self.round.began().unwrap_or_else(Instant::now), counts }
    }

    pub(super) fn note_waiting(&self, alarms: &[Alarms]) -> Vec<Waiting> {
        let waiting = self.intake.watermarks.waiting(alarms);
        self.job.meter.waiting(&waiting, self.calls.pending());
        waiting
    }

    pub(super) fn note_stores(&mut self) {
        self.job.meter.stores(self.job.plan.stores().len(), |stores| {
            self.shards.iter_mut().for_each(|shard| shard.add_use(stores));
        });
    }

    /// Notes which shards and partitions are ours from now on.
    pub(super) fn note_place(&mut self) {
        self.job.meter.standing(self.placement.standing());
        self.job.meter.assigned(self.intake.committed());
        self.note_waiting(&self.shards.alarms());
        self.note_stores();
    }

    /// Counts a setback, and names its cause.
    pub(super) fn note_abort(&self, setback: &Setback) -> &'static str {
        let error = setback.error();
        let client_error = error.client_error();
        let is_dropped =
            client_error.is_some_and(|it| it.kind() == semel_client::ErrorKind::Rebalanced);
        let cause = match (error.kind(), setback) {
            (ErrorKind::DiskFull, _) => AbortCause::DiskFull,
            (ErrorKind::LocalState, _) | (_, Setback::LocalCopy(_)) => AbortCause::LocalState,
            (ErrorKind::Step, _) => AbortCause::Step,
            (kind, _) if kind == ErrorKind::Fenced || is_dropped => AbortCause::Fenced,
            _ if client_error.is_some_and(|it| it.action() == Action::OutcomeUnknown) => {
                AbortCause::OutcomeUnknown
            }
            _ => AbortCause::Broker,
        };
        // That one comes round again, as a setback that an instance recovers from.
        let is_repeated = matches!(setback, Setback::Fatal(_))
            && self.placement.survives_fencing()
            && is_fenced_producer(error);
        let is_ordinary = error.is_waiting() && error.kind() == ErrorKind::Broker;
        if !is_repeated && !is_ordinary {
            self.job.meter.aborted(cause, error);
        }
        cause.name()
    }
}
