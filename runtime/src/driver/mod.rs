//! The loop that advances a job: take input, fire timers, commit, and recover when that fails.
//!
//! One round is open while the one before it commits. A round closes as soon as that commit is out of
//! the way and no work waits, or when it reaches a limit.

mod backlog;
mod calls;
mod commit;
mod control;
mod dead_letters;
mod intake;
mod queries;
mod recovery;
mod restore;
mod round;
mod shards;
mod watermarks;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use semel_client::Offsets;
use semel_operators::engine::{Alarms, Request, Times};
use tokio::time::{Instant, sleep_until};

pub(crate) use control::{Control, Progress, Settle};
pub use control::{Stats, Waiting};
pub(crate) use queries::{Answer, Question};

use crate::Error;
use crate::job::Deployment;
use crate::shard::Setback;
use calls::Calls;
use commit::Committer;
use control::Inbox;
use intake::Intake;
use queries::Queries;
use recovery::FIRST_PAUSE;
use round::{Pass, PassCost, PassSizer, Round};
use shards::Shards;

/// How long one fetch waits for input. A commit wakes it, so this only paces an idle job.
const IDLE_WAIT: Duration = Duration::from_secs(10);

pub(crate) struct Driver {
    job: Arc<Deployment>,
    inbox: Inbox,
    shards: Shards,
    intake: Intake,
    calls: Calls,
    sizer: PassSizer,
    round: Round,
    committer: Committer,
    /// The round that `committer` is busy with.
    sealed: Option<Sealed>,
    queries: Queries,
    /// No work is taken up before this, after a setback.
    resume_at: Instant,
    /// No round that still has room commits before this.
    commit_at: Instant,
    pause: Duration,
    local_rebuilds: u32,
}

struct Sealed {
    positions: Offsets,
    stats: Stats,
    requests: Vec<Request>,
}

impl Driver {
    pub async fn start(job: Arc<Deployment>) -> Result<(Self, Control), Error> {
        let (inbox, control) = control::channel(job.clone());
        let shards = Shards::new(job.clone())?;
        let mut driver = Self {
            inbox,
            sizer: PassSizer::new(&job.settings, shards.lanes()),
            shards,
            intake: Intake::new(job.clone()).await?,
            calls: Calls::new(job.clone()),
            round: Round::default(),
            committer: Committer::default(),
            sealed: None,
            queries: Queries::default(),
            resume_at: Instant::now(),
            commit_at: Instant::now(),
            pause: FIRST_PAUSE,
            local_rebuilds: 0,
            job,
        };
        if let Err(setback) = driver.rebuild().await {
            driver.recover(setback).await?;
        }
        Ok((driver, control))
    }

    /// Runs until it is told to stop, or fails.
    pub async fn run(mut self) -> Result<(), Error> {
        while !(self.inbox.is_stopping() && self.is_settled()) {
            if let Err(setback) = self.advance().await {
                self.recover(setback).await?;
            }
        }
        if let Err(setback) = self.shards.flush_local().await {
            tracing::warn!(?setback, "the next start will read more of the changelogs");
        }
        Ok(())
    }

    fn has_open_round(&self) -> bool {
        self.round.has_begun() || !self.intake.moved.is_empty()
    }

    /// Whether memory holds nothing that is not committed.
    fn is_settled(&self) -> bool {
        !self.has_open_round() && self.sealed.is_none()
    }

    /// Does the next thing that can be done, or waits for one.
    async fn advance(&mut self) -> Result<(), Setback> {
        if self.committer.is_done() {
            return self.finish_commit().await;
        }
        self.queries.take_from(&mut self.inbox.questions);
        if self.is_settled() {
            self.queries.ask(&mut self.shards).await?;
            self.queries.release();
        }

        let (now, job) = (Instant::now(), self.job.clone());
        // A table that is made of tables is complete only once the round that loaded them has closed.
        let has_preloaded =
            self.round.preloads && self.has_open_round() && !self.intake.is_preloading();
        let must_end = has_preloaded
            || self.inbox.is_stopping()
            || self.round.is_full(&job.settings, &self.shards);
        let may_work = !must_end && now >= self.resume_at;
        let may_commit = self.sealed.is_none() && (must_end || now >= self.commit_at);
        let works = may_work && !(may_commit && self.round.is_overdue(&job.settings, now));

        let alarms = self.shards.alarms();
        let finished = works && self.inbox.settling.wants_finish() && self.intake.finish();
        if works && !alarms.is_empty() {
            self.intake.tick(&alarms).await?;
        }
        let times = self.intake.times(&alarms);
        let open = self.intake.open_slots(|input| self.calls.blocks(input));

        // Timers go first, so that no record is handled while an earlier timer is due.
        if works && (self.shards.any_due(&times) || self.calls.has_ended()) {
            let pass = self.round.admit_events(self.calls.take_ended(), times);
            self.run_pass(pass).await.map(drop)
        } else if works && self.intake.backlog.has_work(&open) {
            self.read(&open, times, may_commit).await
        } else if may_commit && self.has_open_round() {
            self.run_pass(Pass::closing(times)).await?;
            self.start_commit().await
        } else {
            if works && self.is_settled() {
                self.report_rest(&alarms, finished);
            }
            self.wait(&open, may_work, now).await
        }
    }

    /// Runs the next part of the backlog, and commits the round if that was all the work.
    async fn read(&mut self, open: &[bool], times: Times, may_commit: bool) -> Result<(), Setback> {
        let budget = self.sizer.budget();
        let mut pass =
            self.round.admit(&mut self.intake, open, budget, self.shards.lanes(), times)?;
        // Timers that this input makes due belong in its round.
        let closing = may_commit
            && self.job.plan.waiting_steps().is_empty()
            && !self.intake.backlog.has_work(open);
        pass.closing = closing;

        let fetch = async {
            if self.intake.backlog.wants_fetch(open, budget) {
                self.intake.fetch(open, budget, Duration::ZERO).await?;
            }
            Ok::<_, Setback>(())
        };
        let (passed, fetched) =
            tokio::join!(biased; self.round.pass(&mut self.shards, pass), fetch);
        let cost = self.take_effects(passed?);
        fetched?;
        if closing && self.has_open_round() {
            return self.start_commit().await;
        }
        self.sizer.adjust(&cost);
        Ok(())
    }

    async fn run_pass(&mut self, pass: Pass) -> Result<PassCost, Setback> {
        let passed = self.round.pass(&mut self.shards, pass).await?;
        Ok(self.take_effects(passed))
    }

    fn take_effects(&mut self, passed: round::Passed) -> PassCost {
        for (slot, watermark) in passed.watermarks {
            self.intake.watermarks.read_up_to(slot, watermark);
        }
        self.calls.stored(&passed.requests);
        self.round.requests.extend(passed.requests);
        passed.cost
    }

    /// Tells the handles that all is committed, and nothing can be done until input comes or time passes.
    fn report_rest(&mut self, alarms: &[Alarms], finished: bool) {
        self.inbox.publish_waiting(self.intake.watermarks.waiting(alarms));
        if self.calls.is_idle() && !self.intake.holds_timers() {
            self.inbox.settling.answer(finished);
        }
    }

    async fn wait(&mut self, open: &[bool], may_work: bool, now: Instant) -> Result<(), Setback> {
        let commit_at = self.has_open_round().then_some(self.commit_at);
        let alarms = commit_at.into_iter().chain([self.resume_at]).filter(|&at| at > now);
        let alarm = alarms.chain(self.intake.next_tick.filter(|_| may_work)).min();
        tokio::select! {
            biased;
            () = self.committer.done(), if self.sealed.is_some() => {}
            () = self.inbox.stop.requested(), if !self.inbox.stop.is_requested() => {}
            () = sleep_until(alarm.unwrap_or(now)), if alarm.is_some() => {}
            fetched = self.intake.fetch(open, self.sizer.budget(), IDLE_WAIT), if may_work => fetched?,
            () = self.calls.ended(), if may_work => {}
            Some(question) = self.inbox.questions.recv(), if self.queries.has_room() => {
                self.queries.add(question);
            }
            Some(()) = self.inbox.settling.receive() => {}
            else => {}
        }
        Ok(())
    }

    /// Hands the closed round to the committer.
    async fn start_commit(&mut self) -> Result<(), Setback> {
        let mut round = mem::take(&mut self.round);
        let (requests, positions) = (mem::take(&mut round.requests), self.intake.close_round());
        let (commit, stats) = round.into_commit(&self.job, positions.clone()).await?;
        self.sealed = Some(Sealed { positions, stats, requests });
        self.committer.start(commit);
        self.commit_at = Instant::now() + self.job.settings.min_round_interval;
        // The stores now hold just what this commit makes durable, so answers read now are true then.
        self.queries.ask(&mut self.shards).await
    }

    /// Waits for the commit that is under way, if any, and acts on its outcome.
    async fn finish_commit(&mut self) -> Result<(), Setback> {
        let Some(Sealed { positions, stats, requests }) = self.sealed.take() else { return Ok(()) };
        let ends = self.committer.outcome().await?;
        tracing::debug!(records = stats.records_read, "committed a round");
        self.pause = FIRST_PAUSE;
        self.intake.confirm(&positions);
        self.inbox.publish(&positions, &stats);
        self.calls.start(requests);
        self.queries.release();
        self.shards.confirm(ends).await
    }
}
