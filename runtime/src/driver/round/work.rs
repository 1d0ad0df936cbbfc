//! Runs the passes of the open round.

use std::time::Duration;

use semel_operators::engine::Times;

use super::Round;
use super::pass::{Outcome, Pass, Passed};
use super::sizer::PassCost;
use crate::driver::Driver;
use crate::driver::intake::firing::FirstDue;
use crate::shard::Setback;

/// How long to wait for records that are known to be in the log, before looking at other work.
const BACKLOG_WAIT: Duration = Duration::from_millis(20);

impl Driver {
    /// Whether there is work that is done in segments of its own, and no open segment stands in its way.
    pub(crate) fn has_work_for_segments(&self) -> bool {
        let has_results = self.job.plan.has_dead_letters() && self.has_results();
        self.round.open.is_none() && (has_results || self.has_letters())
    }

    /// Whether calls have ended. What they make could not be drained once other instances have stopped.
    pub(crate) fn has_results(&self) -> bool {
        self.calls.has_ended() && !self.intake.shuffles.is_halted()
    }

    fn has_letters(&self) -> bool {
        self.intake.ticks.letters_are_due && !self.intake.shuffles.is_draining()
    }

    pub(crate) async fn run_segments(&mut self) -> Result<(), Setback> {
        match self.intake.returned_slot().filter(|_| self.has_letters()) {
            Some(slot) => self.take_returned(slot).await,
            None => {
                let ended = self.calls.take_ended(self.throttle.max_events());
                self.sift_results(ended).await
            }
        }
    }

    /// Fires the timers that are due, and takes the results of calls.
    pub(crate) async fn run_events(
        &mut self,
        due: Option<FirstDue>,
        times: Times,
    ) -> Result<(), Setback> {
        let limit = self.throttle.max_events();
        let mut pass = match due {
            Some(due) => self.shards.firing_pass(&due, limit, times).await?,
            None => Pass::at(times),
        };
        let has_letters = self.job.plan.has_dead_letters();
        let ended = if has_letters { Vec::new() } else { self.calls.take_ended(limit) };
        self.round.admit_results(ended, &mut pass);
        self.run_pass(pass).await
    }

    /// Runs the next part of the backlog, and commits the round if that was all the work.
    pub(crate) async fn read(
        &mut self,
        open: &[bool],
        times: Times,
        may_commit: bool,
    ) -> Result<(), Setback> {
        let budget = self.sizer.budget();
        let taken = budget.min(self.throttle.input_budget());
        let mut pass = self.round.admit(
            (&mut self.intake, open),
            (&self.sizer, taken),
            &self.shards,
            times,
        )?;
        // Timers that this input makes due belong in its round.
        let closing = may_commit
            && self.job.plan.waiting_steps().is_empty()
            && !self.intake.backlog.has_work(open);
        pass.closing = closing;
        if closing && self.has_open_round() {
            self.round.segment(&mut self.intake);
        }

        let allowance = self.throttle.allow(&pass);
        let max_wait = if pass.has_input() { Duration::ZERO } else { BACKLOG_WAIT };
        let fetch = async {
            // A fetch may bring less than a pass can take.
            while self.intake.backlog.wants_fetch(open, budget) {
                let before = self.intake.backlog.bytes(open);
                self.intake.fetch(open, budget, max_wait).await?;
                if !max_wait.is_zero() || self.intake.backlog.bytes(open) == before {
                    break;
                }
            }
            Ok::<_, Setback>(())
        };
        let (outcome, fetched) =
            tokio::join!(biased; pass.run(&mut self.shards, &self.round.inputs, allowance), fetch);
        fetched?;
        let cost = self.take_outcome(outcome?, closing).await?;
        if closing && self.has_open_round() {
            return self.start_commit().await;
        }
        cost.inspect(|cost| self.sizer.adjust(cost));
        Ok(())
    }

    pub(crate) async fn run_pass(&mut self, pass: Pass) -> Result<(), Setback> {
        self.round.segment(&mut self.intake);
        let (closing, allowance) = (pass.closing, self.throttle.allow(&pass));
        let outcome = pass.run(&mut self.shards, &self.round.inputs, allowance).await?;
        self.take_outcome(outcome, closing).await.map(drop)
    }

    /// Gives the pass's cost, unless it had to be undone. Either way a closing pass leaves no segment open.
    async fn take_outcome(
        &mut self,
        outcome: Outcome,
        closing: bool,
    ) -> Result<Option<PassCost>, Setback> {
        match outcome {
            Ok(passed) => Ok(Some(self.take_effects(passed, closing))),
            Err(failures) => self.sift(failures).await.map(|()| None),
        }
    }

    pub(crate) fn take_effects(&mut self, passed: Passed, closing: bool) -> PassCost {
        let Passed { gathered: passed, cost } = passed;
        for (slot, watermark) in passed.watermarks {
            self.intake.watermarks.read_up_to(slot, watermark);
        }
        passed.marks.iter().for_each(|(slot, marks)| self.intake.shuffles.receive(*slot, marks));
        self.calls.stored(&passed.made.requests);
        let Round { open, kept, .. } = &mut self.round;
        open.as_mut().map_or(&mut *kept, |open| &mut open.made).append(passed.made);
        if closing {
            open.take().into_iter().for_each(|open| kept.append(open.made));
            self.shards.keep_segment();
        }
        cost
    }
}
