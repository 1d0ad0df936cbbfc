//! When the job's tables and outputs are whole, so that queries and sinks may show them.
//!
//! They are not while rounds have read only a part of a source's transaction, or while a join on a foreign key
//! is passing on a change that was too large for one round.

use std::time::Duration;

use semel_operators::engine::Exchange;
use tokio::time::Instant;

use super::Driver;
use crate::Guarantee;

/// How long a round may stay open to finish a source's transaction, unless rounds may be longer anyway.
const FINISHING_TIME: Duration = Duration::from_secs(5);

impl Driver {
    /// Nothing is known of the outputs after a setback, or when shards have moved.
    pub(super) fn forget_cuts(&self) {
        let (job, own) =
            (&self.job, self.placement.running().len() + self.placement.coming().len());
        let is_alone = own == 0 || (own == job.shards as usize && !job.settings.keeps_to_topics);
        job.cuts.forget(!is_alone || job.settings.guarantee != Guarantee::ExactlyOnce);
    }

    /// Whether the tables hold the results of whole transactions, and all of those. The open round must be
    /// empty or closed. If a join is not done, no input is read until a round has finished it.
    pub(super) fn check_whole(&mut self) -> bool {
        let is_in_memory = self.intake.shuffles.exchange() == Exchange::Memory;
        let is_fanning_out = self.job.plan.is_fanning_out(|| self.shards.alarms());
        self.intake.waits_for_joins = is_in_memory && is_fanning_out;
        self.intake.is_torn = !self.intake.backlog.is_between_transactions();
        is_in_memory && !is_fanning_out && !self.intake.is_torn
    }

    /// Whether the open round is inside a source's transaction, and may go on to its end. It began that one
    /// below its limits, so at twice those it has had room for any that fits them.
    pub(super) fn may_finish_transaction(&self, now: Instant) -> bool {
        let settings = &self.job.settings;
        let time = FINISHING_TIME.max(2 * settings.max_round_time);
        !self.intake.backlog.is_between_transactions()
            && !self.round.is_full(settings, &self.shards, 2)
            && self.round.began().is_none_or(|began| now - began < time)
    }
}
