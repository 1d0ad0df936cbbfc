//! The loop that advances a job: take input, run it, commit, and recover when that fails.
//!
//! One round is open while the one before it commits. A round closes as soon as that commit is out of
//! the way and no input waits, or when it reaches a limit.

mod backlog;
mod commit;
mod control;
mod dead_letters;
mod queries;
mod restore;
mod round;
mod shards;

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use semel_client::{Consumer, Offsets};
use tokio::time::{Instant, sleep_until};

pub use control::Stats;
pub(crate) use control::{Control, Progress};
pub(crate) use queries::{Answer, Question};

use crate::job::Deployment;
use crate::shard::Setback;
use crate::{Error, ErrorKind};
use backlog::Backlog;
use commit::Committer;
use control::Inbox;
use queries::Queries;
use round::{Lanes, PassSizer, Round};
use shards::Shards;

/// How long one fetch waits for input. A commit wakes it, so this only paces an idle job.
const IDLE_WAIT: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A local copy that fails more often than this is on a bad or full disk.
const MAX_LOCAL_REBUILDS: u32 = 3;

pub(crate) struct Driver {
    job: Arc<Deployment>,
    inbox: Inbox,
    shards: Shards,
    consumer: Consumer,
    backlog: Backlog,
    sizer: PassSizer,
    round: Round,
    committer: Committer,
    /// The round that `committer` is busy with.
    sealed: Option<Sealed>,
    queries: Queries,
    /// Where the committed rounds have left each input partition.
    committed: Offsets,
    /// No input is taken before this, after a setback.
    resume_at: Instant,
    /// No round that still has room commits before this.
    commit_at: Instant,
    pause: Duration,
    local_rebuilds: u32,
}

struct Sealed {
    positions: Offsets,
    stats: Stats,
}

impl Driver {
    pub async fn start(job: Arc<Deployment>) -> Result<(Self, Control), Error> {
        let (inbox, control) = control::channel(job.clone());
        let shards = Shards::new(job.clone())?;
        let mut driver = Self {
            inbox,
            sizer: PassSizer::new(&job.settings, shards.lanes()),
            shards,
            consumer: job.group_consumer().await?,
            backlog: Backlog::default(),
            round: Round::default(),
            committer: Committer::default(),
            sealed: None,
            queries: Queries::default(),
            committed: Offsets::new(),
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

    /// Whether memory holds nothing that is not committed.
    fn is_settled(&self) -> bool {
        self.round.is_empty() && self.sealed.is_none()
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

        let (now, settings) = (Instant::now(), &self.job.settings);
        let must_end = self.inbox.is_stopping() || self.round.is_full(settings, &self.shards);
        let takes_input = !must_end && now >= self.resume_at;
        let may_commit = self.sealed.is_none() && (must_end || now >= self.commit_at);
        let overdue = may_commit && self.round.is_overdue(settings, now);

        if takes_input && !overdue && (!self.backlog.is_empty() || self.consumer.has_backlog()) {
            self.pass(may_commit).await
        } else if may_commit && !self.round.is_empty() {
            self.round.pass(&mut self.shards, Lanes::default(), true).await?;
            self.start_commit().await
        } else {
            self.wait(takes_input, now).await
        }
    }

    /// Runs the next part of the backlog, and commits the round if that was all the input.
    async fn pass(&mut self, may_commit: bool) -> Result<(), Setback> {
        let budget = self.sizer.budget();
        let lanes = self.round.admit(&mut self.backlog, budget, self.shards.lanes())?;
        let more_in_log = self.consumer.has_backlog();
        let closing = may_commit && self.backlog.is_empty() && !more_in_log;

        let fetch = async {
            if more_in_log && self.backlog.bytes() < budget {
                self.backlog.fetch(&mut self.consumer, Duration::ZERO).await?;
            }
            Ok::<_, Setback>(())
        };
        let (passed, fetched) =
            tokio::join!(biased; self.round.pass(&mut self.shards, lanes, closing), fetch);
        let cost = passed?;
        fetched?;
        if closing && !self.round.is_empty() {
            return self.start_commit().await;
        }
        self.sizer.adjust(&cost);
        Ok(())
    }

    async fn wait(&mut self, takes_input: bool, now: Instant) -> Result<(), Setback> {
        let commit_at = (!self.round.is_empty()).then_some(self.commit_at);
        let alarm = commit_at.into_iter().chain([self.resume_at]).filter(|&at| at > now).min();
        tokio::select! {
            biased;
            () = self.committer.done(), if self.sealed.is_some() => {}
            () = self.inbox.stop.requested(), if !self.inbox.stop.is_requested() => {}
            () = sleep_until(alarm.unwrap_or(now)), if alarm.is_some() => {}
            fetched = self.backlog.fetch(&mut self.consumer, IDLE_WAIT), if takes_input => fetched?,
            Some(question) = self.inbox.questions.recv(), if self.queries.has_room() => {
                self.queries.add(question);
            }
            else => {}
        }
        Ok(())
    }

    /// Hands the closed round to the committer.
    async fn start_commit(&mut self) -> Result<(), Setback> {
        let (commit, stats) = mem::take(&mut self.round).into_commit(&self.job)?;
        self.sealed = Some(Sealed { positions: commit.offsets.clone(), stats });
        self.committer.start(commit);
        self.commit_at = Instant::now() + self.job.settings.min_round_interval;
        // The stores now hold just what this commit makes durable, so answers read now are true then.
        self.queries.ask(&mut self.shards).await
    }

    /// Waits for the commit that is under way, if any, and acts on its outcome.
    async fn finish_commit(&mut self) -> Result<(), Setback> {
        let Some(Sealed { positions, stats }) = self.sealed.take() else { return Ok(()) };
        let ends = self.committer.outcome().await?;
        tracing::debug!(records = stats.records_read, "committed a round");
        self.pause = FIRST_PAUSE;
        self.committed
            .extend(positions.iter().map(|(partition, offset)| (partition.clone(), offset)));
        self.inbox.publish(&positions, &stats);
        self.queries.release();
        self.shards.confirm(ends).await
    }

    /// Gets back to the last commit after a setback, unless the job has to stop.
    async fn recover(&mut self, mut setback: Setback) -> Result<(), Error> {
        // The round before the lost one may still commit. If it fails too, the graver setback decides.
        setback = Setback::graver_of(self.finish_commit().await.err(), setback);
        loop {
            self.inbox.publish(&Offsets::new(), &Stats { rounds_aborted: 1, ..Stats::default() });
            self.queries.retract();
            self.round = Round::default();
            self.resume_at = Instant::now() + self.pause;
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);

            let recovered = match setback {
                Setback::Replay(error) if self.committer.is_ready() => {
                    tracing::warn!(%error, "aborted a round; replaying it");
                    self.shards.undo().await.and_then(|()| self.rewind())
                }
                Setback::Replay(error) | Setback::Rebuild(error) => {
                    tracing::warn!(%error, "restarting from the last commit");
                    sleep_until(self.resume_at).await;
                    self.rebuild().await
                }
                Setback::LocalCopy(error) if self.local_rebuilds < MAX_LOCAL_REBUILDS => {
                    tracing::warn!(%error, "discarding local state; rebuilding it from the changelogs");
                    self.local_rebuilds += 1;
                    self.shards.discard_local().await?;
                    self.rebuild().await
                }
                Setback::LocalCopy(error) => {
                    let message = format!("local state keeps failing; check its disk: {error}");
                    return Err(Error::new(ErrorKind::LocalState, message));
                }
                Setback::Fatal(error) => return Err(error),
            };
            match recovered {
                Ok(()) => return Ok(()),
                Err(next) => setback = next,
            }
        }
    }

    /// Starts from nothing but the log. The committer is ready only once all of this has worked.
    async fn rebuild(&mut self) -> Result<(), Setback> {
        self.committer = Committer::default();
        // Fencing comes first: after it, no earlier producer can change what is read below.
        let committer = Committer::connect(&self.job).await?;
        self.consumer.assign(self.job.input_partitions()).await?;
        self.committed = self.consumer.positions();
        restore::restore(&self.job, &mut self.shards).await?;
        self.rewind()?;
        self.committer = committer;
        self.inbox.publish(&self.committed, &Stats::default());
        Ok(())
    }

    /// An abort does not move a consumer, so each partition is sought back and the backlog dropped.
    fn rewind(&mut self) -> Result<(), Setback> {
        self.backlog = Backlog::starting_at(self.committed.clone());
        for (partition, offset) in self.committed.iter() {
            self.consumer.seek(partition, offset)?;
        }
        Ok(())
    }
}
