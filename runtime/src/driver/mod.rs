//! The loop that advances a job. It takes a snapshot, asks the [`schedule`] what to do, and does it.
//!
//! Which shards are here is up to the [`placement`]. How values cross a shuffle is up to the [`intake::exchange`].

mod aside;
mod calls;
mod control;
mod intake;
mod landing;
mod measure;
mod placement;
mod recovery;
mod round;
mod routing;
mod schedule;
mod shards;
mod start;
mod state;
mod wholeness;

use std::ops::ControlFlow;
use std::sync::Arc;
use std::time::Duration;

use semel_client::Backoff;
use semel_operators::engine::{Alarms, Times};
use tokio::time::{Instant, sleep_until};

pub use crate::monitor::meter::{Stats, Waiting};
pub(crate) use control::{Control, Progress, Settle};
pub(crate) use shards::Shards;
pub(crate) use start::when_ready;
pub(crate) use state::queries::{Answer, Question};
pub(crate) use state::restore::restore;

use crate::job::Deployment;
use crate::shard::Setback;
use crate::{Error, ErrorKind};
use aside::originals::Originals;
use calls::Calls;
use control::Inbox;
use intake::Intake;
use intake::firing::FirstDue;
use intake::ticks::UPKEEP_INTERVAL;
use landing::Landing;
use placement::Placement;
use round::Round;
use round::closing::Sealed;
use round::commit::Committer;
use round::pass::Pass;
use round::sizer::PassSizer;
use round::throttle::Throttle;
use schedule::{Action, Intent, Snapshot, Work};
use state::queries::Queries;

/// How long a start goes on trying after its first setback. A job that has started never gives up.
const START_RETRIES: Duration = Duration::from_secs(60);

pub(crate) struct Driver {
    job: Arc<Deployment>,
    inbox: Inbox,
    placement: Box<dyn Placement>,
    shards: Shards,
    intake: Intake,
    calls: Calls,
    originals: Originals,
    sizer: PassSizer,
    throttle: Throttle,
    round: Round,
    committer: Committer,
    /// The round that `committer` is busy with.
    sealed: Option<Sealed>,
    landing: Landing,
    queries: Queries,
    /// No work is taken up before this, after a setback.
    resume_at: Instant,
    /// No round that still has room commits before this.
    commit_at: Instant,
    backoff: Backoff,
}

/// What the driver has found by looking, which holds until it acts.
#[derive(Default)]
struct Outlook {
    work: Option<Work>,
    alarms: Vec<Alarms>,
    times: Times,
    /// Which slots may be read.
    open: Vec<bool>,
    due: Option<FirstDue>,
    /// Whether it has taken the input as complete, as far as the handles have asked.
    has_finished: bool,
}

impl Driver {
    pub async fn start(job: Arc<Deployment>) -> Result<(Self, Control), Error> {
        let (inbox, control) = control::channel(job.clone());
        let shards = Shards::new(job.clone())?;
        let mut driver = Self {
            inbox,
            sizer: PassSizer::new(&job.settings, shards.lanes()),
            throttle: Throttle::new(&job),
            shards,
            intake: Intake::new(job.clone()).await?,
            placement: placement::of(job.clone()).await?,
            calls: Calls::new(job.clone()),
            originals: Originals::default(),
            round: Round::default(),
            committer: Committer::default(),
            sealed: None,
            landing: Landing::default(),
            queries: Queries::default(),
            resume_at: Instant::now(),
            commit_at: Instant::now(),
            backoff: recovery::BACKOFF,
            job,
        };
        if let Err(setback) = driver.restart().await {
            driver.recover(setback, Some(Instant::now() + START_RETRIES)).await?;
        }
        Ok((driver, control))
    }

    /// Runs until it is told to stop, or fails.
    pub async fn run(mut self) -> Result<(), Error> {
        loop {
            match self.advance().await {
                Ok(ControlFlow::Break(())) => break,
                Ok(ControlFlow::Continue(())) => {}
                Err(setback) => match self.recover(setback, None).await {
                    // Only a stop ends the wait for room, and the input waits for the next start.
                    Err(error)
                        if error.kind() == ErrorKind::DiskFull && self.inbox.is_stopping() =>
                    {
                        return Ok(());
                    }
                    recovered => recovered?,
                },
            }
        }
        let left = self.placement.leave(&mut self.shards).await;
        if let Err(setback) = self.shards.flush_local().await {
            tracing::warn!(?setback, "the next start will read more of the changelogs");
        }
        left
    }

    /// Does the next thing that can be done, or waits for one.
    async fn advance(&mut self) -> Result<ControlFlow<()>, Setback> {
        let (now, mut outlook) = (Instant::now(), Outlook::default());
        loop {
            match self.snapshot(outlook.work, now)?.next() {
                Action::Look { may_work } => {
                    outlook = self.look(may_work).await?;
                    continue;
                }
                Action::Stop => return Ok(ControlFlow::Break(())),
                Action::Confirm => self.finish_commit().await?,
                Action::Move => self.replay().await?,
                Action::RunSegments => self.run_segments().await?,
                Action::RunEvents => self.run_events(outlook.due, outlook.times).await?,
                Action::Read { may_commit } => {
                    self.read(&outlook.open, outlook.times, may_commit).await?
                }
                Action::Commit => {
                    self.run_pass(Pass::closing(outlook.times)).await?;
                    self.start_commit().await?;
                }
                Action::Rest => {
                    self.report_rest(&outlook);
                    self.wait(&outlook.open, true, now).await?;
                }
                Action::Wait { for_work } => self.wait(&outlook.open, for_work, now).await?,
            }
            return Ok(ControlFlow::Continue(()));
        }
    }

    fn snapshot(&mut self, work: Option<Work>, now: Instant) -> Result<Snapshot, Setback> {
        let commit = match self.committer.is_done() {
            true => schedule::Commit::Ended,
            false if self.sealed.is_some() => schedule::Commit::UnderWay,
            false => schedule::Commit::Confirmed,
        };
        let intent = if self.inbox.is_stopping() || self.placement.has_retired()? {
            Intent::Stop
        } else if self.placement.has_change(&self.shards, self.resume_at)?
            || self.intake.has_new_partitions()
        {
            Intent::Move
        } else {
            Intent::Run
        };
        let settings = &self.job.settings;
        let round = if !self.has_open_round() {
            schedule::Round::Empty
        } else if self.throttle.is_round_full() {
            schedule::Round::Full
        } else if self.may_finish_transaction(now) {
            schedule::Round::Unfinished
        } else if self.round.is_full(settings, &self.shards, 1) {
            schedule::Round::Full
        } else if self.round.is_overdue(settings, now) {
            schedule::Round::Overdue
        } else {
            schedule::Round::Open
        };
        let (is_backing_off, is_too_soon) = (now < self.resume_at, now < self.commit_at);
        let has_segments = self.has_work_for_segments();
        Ok(Snapshot { commit, round, intent, is_backing_off, is_too_soon, has_segments, work })
    }

    async fn look(&mut self, may_work: bool) -> Result<Outlook, Setback> {
        if self.is_settled() {
            if self.check_whole() {
                self.job.cuts.settle();
            }
            self.answer_queries().await?;
            if self.shards.tend_at().is_some_and(|at| at <= Instant::now()) {
                self.shards.tend().await?;
            }
        }
        let (alarms, mut has_finished) = (self.shards.alarms(), false);
        if may_work {
            // A round that has read input goes on to its end, and passes its watermarks on.
            let may_pause = self.intake.shuffles.is_paused || !self.has_open_round();
            self.intake.shuffles.is_paused = *self.inbox.pause.borrow_and_update() && may_pause;
            self.intake.upkeep().await?;
            self.intake.check_drained(self.is_settled()).await?;
            self.placement.look(&mut self.intake, &alarms).await?;
            if !self.intake.shuffles.is_draining() {
                self.intake.advance_limits(|source| self.calls.blocks(source))?;
                has_finished = self.intake.finish(self.inbox.settling.stages_to_finish());
                self.intake.tick(&alarms).await?;
            }
            self.intake.check_ends().await?;
        }
        let times = self.intake.times(&alarms, self.calls.held_steps());
        let open = self.intake.open_slots(|source| self.calls.blocks(source));
        let due = self.shards.first_due(&times).filter(|_| !self.intake.shuffles.is_draining());
        let is_busy = self.is_busy(due.is_some());
        if may_work && self.placement.has_news(&mut self.intake, (&alarms, is_busy)) {
            self.round.begin();
        }
        let work = if due.is_some() || (self.has_results() && !self.job.plan.has_dead_letters()) {
            Work::Events
        } else if self.intake.backlog.has_work(&open) {
            Work::Input
        } else {
            Work::Nothing
        };
        Ok(Outlook { work: Some(work), alarms, times, open, due, has_finished })
    }

    fn has_open_round(&self) -> bool {
        self.round.has_begun()
            || !self.intake.moved.is_empty()
            || self.intake.watermarks.has_new_floor()
    }

    /// Whether memory holds nothing that is not committed.
    fn is_settled(&self) -> bool {
        !self.has_open_round() && self.sealed.is_none()
    }

    /// Whether it has more to do than read its input.
    fn is_busy(&self, has_timers_due: bool) -> bool {
        has_timers_due
            || !self.calls.is_idle()
            || self.intake.ticks.holds_timers()
            || self.intake.shuffles.is_draining()
    }

    async fn ask(&mut self) -> Result<bool, Setback> {
        self.queries.take_from(&mut self.inbox.questions);
        if !self.intake.backlog.is_between_transactions()
            || self.intake.has_outdated_entries(|| self.shards.alarms())
        {
            return Ok(false);
        }
        let coming = self.placement.coming();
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

    /// Tells the handles that all is committed, and nothing can be done until input comes or time passes.
    fn report_rest(&mut self, outlook: &Outlook) {
        self.inbox.publish_waiting(self.note_waiting(&outlook.alarms));
        self.note_stores();
        if !self.is_busy(false) {
            self.inbox.settling.answer(outlook.has_finished);
        }
    }

    async fn wait(&mut self, open: &[bool], for_work: bool, now: Instant) -> Result<(), Setback> {
        let commit_at = self.has_open_round().then_some(self.commit_at);
        let alarms = commit_at.into_iter().chain([self.resume_at]).filter(|&at| at > now);
        let alarms = alarms.chain(self.shards.tend_at().filter(|_| self.is_settled()));
        let alarm = alarms.chain(self.intake.ticks.next_at.filter(|_| for_work)).min();
        // A stop that was asked for after the snapshot must not wait for anything but a commit.
        let hears_stop = self.sealed.is_none() || !self.inbox.is_stopping();
        let takes_results = for_work && !self.intake.shuffles.is_halted();
        tokio::select! {
            biased;
            () = self.committer.done(), if self.sealed.is_some() => {}
            () = self.inbox.stop.requested(), if hears_stop => {}
            () = self.placement.changed() => {}
            _ = self.inbox.pause.changed(), if for_work => {}
            landed = self.landing.ended(), if for_work => {
                landed?;
                self.inbox.publish_ahead(false);
            }
            () = sleep_until(alarm.unwrap_or(now)), if alarm.is_some() => {}
            fetched = self.intake.fetch(open, self.sizer.budget(), UPKEEP_INTERVAL), if for_work => fetched?,
            () = self.job.arrivals.changed(), if for_work => {}
            () = self.job.settings.memory_pressed() => self.shards.upkeep.look_again(),
            () = self.calls.ended(), if takes_results => {}
            Some(question) = self.inbox.questions.recv(), if self.queries.has_room() => {
                self.queries.add(question);
            }
            Some(()) = self.inbox.settling.receive() => self.intake.ticks.look_around(),
        }
        Ok(())
    }
}
