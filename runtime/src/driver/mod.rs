//! The loop that advances a job: take input, fire timers, commit, and recover when that fails.
//!
//! One round is open while the one before it commits. A round closes as soon as that commit is out of
//! the way and no work waits, or when it reaches a limit.

mod backlog;
mod barrier;
mod budget;
mod calls;
mod clock;
mod commit;
mod control;
mod copies;
mod firing;
mod intake;
mod measure;
mod originals;
mod overtaken;
mod ownership;
mod pass;
mod peers;
mod queries;
mod rebuild;
mod recovery;
mod restore;
mod returns;
mod round;
mod set_aside;
mod shards;
mod sifting;
mod sizer;
mod throttle;
mod ticks;
mod units;
mod watermarks;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use futures::future::OptionFuture;
use semel_client::Offsets;
use semel_operators::engine::{Alarms, Request, Times};
use tokio::time::{Instant, sleep_until};

pub use crate::meter::{Stats, Waiting};
pub(crate) use control::{Control, Progress, Settle};
pub(crate) use queries::{Answer, Question};
pub(crate) use rebuild::with_tables_filled;
pub(crate) use restore::restore;
pub(crate) use shards::Shards;

use crate::job::Deployment;
use crate::meter::RoundWork;
use crate::shard::Setback;
use crate::{Error, ErrorKind};
use calls::Calls;
use commit::{Commit, Committer};
use control::Inbox;
use intake::Intake;
use originals::Originals;
use ownership::Ownership;
use pass::{Pass, Passed};
use peers::Told;
use queries::Queries;
use recovery::FIRST_PAUSE;
use round::Round;
use set_aside::SetAside;
use sizer::{PassCost, PassSizer};
use throttle::Throttle;
use ticks::UPKEEP_INTERVAL;

/// How long to wait for records that are known to be in the log, before looking at other work.
const BACKLOG_WAIT: Duration = Duration::from_millis(20);

/// How long a start goes on trying after its first setback. A job that has started never gives up.
const START_RETRIES: Duration = Duration::from_secs(60);

pub(crate) struct Driver {
    job: Arc<Deployment>,
    inbox: Inbox,
    shards: Shards,
    intake: Intake,
    /// Only in a cluster; otherwise every shard is ours.
    ownership: Option<Ownership>,
    told: Told,
    calls: Calls,
    originals: Originals,
    sizer: PassSizer,
    throttle: Throttle,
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
}

struct Sealed {
    positions: Offsets,
    stats: Stats,
    requests: Vec<Request>,
    work: RoundWork,
}

impl Driver {
    pub async fn start(job: Arc<Deployment>) -> Result<(Self, Control), Error> {
        let (inbox, control) = control::channel(job.clone());
        let shards = Shards::new(job.clone())?;
        let mut driver = Self {
            inbox,
            sizer: PassSizer::new(&job.settings, shards.lanes()),
            throttle: Throttle::new(&job.settings, job.shards),
            shards,
            intake: Intake::new(job.clone()).await?,
            ownership: OptionFuture::from(
                job.cluster.as_ref().map(|it| Ownership::join(job.clone(), it)),
            )
            .await
            .transpose()?,
            told: Told::nothing(job.clone()),
            calls: Calls::new(job.clone()),
            originals: Originals::default(),
            round: Round::default(),
            committer: Committer::default(),
            sealed: None,
            queries: Queries::default(),
            resume_at: Instant::now(),
            commit_at: Instant::now(),
            pause: FIRST_PAUSE,
            job,
        };
        if let Err(setback) = driver.rebuild().await {
            driver.recover(setback, Some(Instant::now() + START_RETRIES)).await?;
        }
        Ok((driver, control))
    }

    /// Runs until it is told to stop, or fails.
    pub async fn run(mut self) -> Result<(), Error> {
        while !(self.inbox.is_stopping() && self.is_settled()) {
            if let Err(setback) = self.advance().await {
                match self.recover(setback, None).await {
                    // Only a stop ends the wait for room, and the input waits for the next start.
                    Err(error)
                        if error.kind() == ErrorKind::DiskFull && self.inbox.is_stopping() =>
                    {
                        return Ok(());
                    }
                    recovered => recovered?,
                }
            }
        }
        if let Some(member) = self.ownership.as_ref().map(|ownership| ownership.member.clone())
            && let Err(error) = member.leave().await
        {
            tracing::warn!(%error, "the other instances will wait for this one's session to end");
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
        let is_stopping = self.inbox.is_stopping();
        let must_move = !is_stopping && self.must_move()?;
        if self.is_settled() {
            if must_move {
                return self.replay().await;
            }
            self.answer_queries().await?;
            if self.shards.tend_at().is_some_and(|at| at <= Instant::now()) {
                self.shards.tend().await?;
            }
        }

        let (now, job) = (Instant::now(), self.job.clone());
        let is_full =
            self.round.is_full(&job.settings, &self.shards) || self.throttle.is_round_full();
        let must_end = is_stopping || must_move || is_full;
        let waits_for_commit = self.sealed.is_some() && self.has_work_for_segments();
        let may_work = !must_end && !waits_for_commit && now >= self.resume_at;
        let may_commit = self.sealed.is_none() && (must_end || now >= self.commit_at);
        let works = may_work && !(may_commit && self.round.is_overdue(&job.settings, now));

        let alarms = self.shards.alarms();
        let finished = works && self.intake.finish(self.inbox.settling.stages_to_finish());
        if works {
            self.intake.tick(&alarms).await?;
        }
        let times = self.intake.times(&alarms, self.calls.held_steps());
        let open = self.intake.open_slots(|source| self.calls.blocks(source));
        if works && self.shards.iter().next().is_some() && job.cluster.is_some() {
            if self.told.needs_all() {
                self.intake.moved.extend(self.intake.layout.own_indexes());
            }
            if self.told.is_stale(&alarms, self.is_busy(&times)) {
                self.round.begin();
            }
        }

        // Timers go first, so that no record is handled while an earlier timer is due.
        let due = self.shards.first_due(&times).filter(|_| works);
        let has_results = self.calls.has_ended() && !job.plan.has_dead_letters();
        if works && self.has_work_for_segments() {
            self.work_in_segments().await
        } else if due.is_some() || (works && has_results) {
            let limit = self.throttle.max_events();
            let mut pass = match due {
                Some(due) => self.shards.firing_pass(&due, limit, times).await?,
                None => Pass::at(times),
            };
            let ended = if has_results { self.calls.take_ended(limit) } else { Vec::new() };
            self.round.admit_results(ended, &mut pass);
            self.run_pass(pass).await
        } else if works && self.intake.backlog.has_work(&open) {
            self.read(&open, times, may_commit).await
        } else if may_commit && self.has_open_round() {
            self.run_pass(Pass::closing(times)).await?;
            self.start_commit().await
        } else if self.is_settled() && self.intake.has_new_partitions() {
            Ok(())
        } else {
            if works && self.is_settled() {
                self.report_rest(&alarms, finished);
            }
            self.wait(&open, (may_work, is_stopping), now).await
        }
    }

    /// Whether there is work that is done in segments of its own, and no open segment stands in its way.
    fn has_work_for_segments(&self) -> bool {
        let has_results = self.job.plan.has_dead_letters() && self.calls.has_ended();
        self.round.open.is_none() && (has_results || self.intake.ticks.letters_are_due)
    }

    async fn work_in_segments(&mut self) -> Result<(), Setback> {
        self.finish_commit().await?;
        match self.intake.returned_slot().filter(|_| self.intake.ticks.letters_are_due) {
            Some(slot) => self.take_returned(slot).await,
            None => {
                let ended = self.calls.take_ended(self.throttle.max_events());
                self.sift_results(ended).await
            }
        }
    }

    /// Whether shards or partitions are to come or go, which they do between rounds.
    fn must_move(&mut self) -> Result<bool, Setback> {
        let Some(ownership) = &mut self.ownership else {
            return Ok(self.intake.has_new_partitions());
        };
        ownership.follow(&self.shards, self.resume_at)?;
        Ok(ownership.has_change() || self.intake.has_new_partitions())
    }

    fn is_busy(&self, times: &Times) -> bool {
        self.shards.first_due(times).is_some()
            || !self.calls.is_idle()
            || self.intake.ticks.holds_timers()
    }

    async fn ask(&mut self) -> Result<bool, Setback> {
        self.queries.take_from(&mut self.inbox.questions);
        if self.intake.has_expired_entries(|| self.shards.alarms()) {
            return Ok(false);
        }
        let coming = self.ownership.as_ref().map(Ownership::coming).unwrap_or_default();
        let is_coming =
            |shard: Option<u32>| shard.map_or(!coming.is_empty(), |shard| coming.contains(&shard));
        self.queries.ask(&mut self.shards, is_coming).await
    }

    async fn answer_queries(&mut self) -> Result<(), Setback> {
        if self.ask().await? {
            self.queries.release();
            // What a query reads from disk stays in memory.
            self.shards.fit_memory().await?;
        }
        Ok(())
    }

    /// Runs the next part of the backlog, and commits the round if that was all the work.
    async fn read(&mut self, open: &[bool], times: Times, may_commit: bool) -> Result<(), Setback> {
        let budget = self.sizer.budget();
        self.intake.check_ends().await?;
        let taken = budget.min(self.throttle.input_budget());
        let mut pass = self.round.admit((&mut self.intake, open), taken, &self.shards, times)?;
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
            if self.intake.backlog.wants_fetch(open, budget) {
                self.intake.fetch(open, budget, max_wait).await?;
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

    async fn run_pass(&mut self, pass: Pass) -> Result<(), Setback> {
        self.round.segment(&mut self.intake);
        let (closing, allowance) = (pass.closing, self.throttle.allow(&pass));
        let outcome = pass.run(&mut self.shards, &self.round.inputs, allowance).await?;
        self.take_outcome(outcome, closing).await.map(drop)
    }

    /// Gives the pass's cost, unless it had to be undone. Either way a closing pass leaves no segment open.
    async fn take_outcome(
        &mut self,
        outcome: pass::Outcome,
        closing: bool,
    ) -> Result<Option<PassCost>, Setback> {
        match outcome {
            Ok(passed) => Ok(Some(self.take_effects(passed, closing))),
            Err(failures) => self.sift(failures).await.map(|()| None),
        }
    }

    fn take_effects(&mut self, passed: Passed, closing: bool) -> PassCost {
        for (slot, watermark) in passed.watermarks {
            self.intake.watermarks.read_up_to(slot, watermark);
        }
        passed.marks.iter().for_each(|(slot, marks)| self.intake.receive(*slot, marks));
        self.calls.stored(&passed.made.requests);
        let Round { open, kept, .. } = &mut self.round;
        open.as_mut().map_or(&mut *kept, |open| &mut open.made).append(passed.made);
        if closing {
            open.take().into_iter().for_each(|open| kept.append(open.made));
            self.shards.keep_segment();
        }
        passed.cost
    }

    /// Tells the handles that all is committed, and nothing can be done until input comes or time passes.
    fn report_rest(&mut self, alarms: &[Alarms], finished: bool) {
        self.inbox.publish_waiting(self.note_waiting(alarms));
        self.note_stores();
        if self.calls.is_idle() && !self.intake.ticks.holds_timers() {
            self.inbox.settling.answer(finished);
        }
    }

    async fn wait(
        &mut self,
        open: &[bool],
        (may_work, is_stopping): (bool, bool),
        now: Instant,
    ) -> Result<(), Setback> {
        let commit_at = self.has_open_round().then_some(self.commit_at);
        let alarms = commit_at.into_iter().chain([self.resume_at]).filter(|&at| at > now);
        let alarms = alarms.chain(self.shards.tend_at().filter(|_| self.is_settled()));
        let alarm = alarms.chain(self.intake.ticks.next_at.filter(|_| may_work)).min();
        let group = OptionFuture::from(self.ownership.as_mut().map(Ownership::changed));
        tokio::select! {
            biased;
            () = self.committer.done(), if self.sealed.is_some() => {}
            () = self.inbox.stop.requested(), if !is_stopping => {}
            Some(()) = group => {}
            () = sleep_until(alarm.unwrap_or(now)), if alarm.is_some() => {}
            fetched = self.intake.fetch(open, self.sizer.budget(), UPKEEP_INTERVAL), if may_work => fetched?,
            () = self.calls.ended(), if may_work => {}
            Some(question) = self.inbox.questions.recv(), if self.queries.has_room() => {
                self.queries.add(question);
            }
            Some(()) = self.inbox.settling.receive() => self.intake.ticks.look_around(),
            else => {}
        }
        Ok(())
    }

    /// Hands the closed round to the committer.
    async fn start_commit(&mut self) -> Result<(), Setback> {
        let work = self.take_work();
        self.throttle.close_round();
        let Round { inputs, kept: made, refused, .. } = mem::take(&mut self.round);
        let (requests, positions) = (made.requests, self.intake.close_round());
        let mut stats =
            Stats { records_read: made.records_read, rounds_committed: 1, ..Stats::default() };
        let (job, originals, mut outputs) = (&*self.job, &mut self.originals, made.outputs);
        let mut aside = SetAside { job, inputs: &inputs, originals, stats: &mut stats };
        outputs.extend(aside.dead_letters(made.failures, refused).await?);
        outputs.extend(aside.late_records(made.late).await?);
        let (offsets, group) = (positions.clone(), job.id.as_str().into());
        let mut commit = Commit { outputs, changes: made.changes, offsets, group };
        if let Some(ownership) = &self.ownership {
            let alarms = self.shards.alarms();
            let is_busy = self.is_busy(&self.intake.times(&alarms, Vec::new()));
            self.told.add_to(&mut commit, (ownership, &self.intake), (&alarms, is_busy))?;
        }
        self.sealed = Some(Sealed { positions, stats, requests, work });
        self.committer.start(commit, self.job.clone());
        self.commit_at = Instant::now() + self.job.settings.min_round_interval;
        // The stores now hold just what this commit makes durable, so answers read now are true then.
        self.ask().await.map(drop)
    }

    /// Waits for the commit that is under way, if any, and acts on its outcome.
    async fn finish_commit(&mut self) -> Result<(), Setback> {
        let Some(Sealed { positions, stats, requests, work }) = self.sealed.take() else {
            return Ok(());
        };
        let ends = self.committer.outcome().await?;
        tracing::debug!(records = stats.records_read, "committed a round");
        self.pause = FIRST_PAUSE;
        self.intake.confirm(&positions);
        self.job.meter.committed(&work, &stats, &positions, self.job.client.now_ms());
        self.inbox.publish(&positions, &stats);
        if stats.late_records > 0 {
            self.inbox.warn_of_late_records(&self.job.id);
        }
        self.calls.start(requests);
        self.queries.release();
        self.shards.confirm(ends).await?;
        self.note_stores();
        Ok(())
    }
}

impl Drop for Driver {
    fn drop(&mut self) {
        self.job.cluster.iter().for_each(|cluster| cluster.instance.release());
    }
}
