//! Gets a job back to its last commit.

use std::time::Duration;

use semel_client::{Backoff, Offsets};
use tokio::time::{Instant, sleep_until};

use super::intake::overtaken::is_out_of_range;
use super::{Calls, Committer, Driver, Round, Stats};
use crate::shard::{Setback, Shard};
use crate::{Error, ErrorKind};

pub(super) const BACKOFF: Backoff = Backoff::new(Duration::from_millis(10), Duration::from_secs(5));

/// The longest pause for a codec whose answer is on its way.
const LONGEST_WAIT: Duration = Duration::from_millis(100);

pub(super) fn is_fenced_producer(error: &Error) -> bool {
    error.kind() == ErrorKind::Fenced && error.client_error().is_some()
}

impl Driver {
    /// Gets back to the last commit after a setback, unless the job has to stop or `deadline` passes.
    pub(super) async fn recover(
        &mut self,
        mut setback: Setback,
        deadline: Option<Instant>,
    ) -> Result<(), Error> {
        // The round before the lost one may still commit. If it fails too, the graver setback decides.
        setback = Setback::graver_of(self.finish_commit().await.err(), setback);
        let mut has_tried = false;
        loop {
            setback = self.excuse_deletion(setback).await;
            self.inbox.publish(&Offsets::new(), &Stats { rounds_aborted: 1, ..Stats::default() });
            let cause = self.note_abort(&setback);
            self.queries.retract();
            self.round = Round::default();
            if self.throttle.lose_round() {
                self.backoff.reset();
            }
            let mut pause = self.backoff.next_pause();
            if setback.error().is_waiting() {
                pause = pause.min(LONGEST_WAIT);
            }
            self.resume_at = Instant::now() + pause;

            if setback.error().kind() == ErrorKind::DiskFull {
                self.inbox.publish_disk_full(setback.error());
                if deadline.is_some() || self.inbox.is_stopping() {
                    return Err(setback.into_error());
                }
            }

            let recovered = match setback {
                Setback::Replay(error) if self.committer.is_ready() => {
                    match error.is_waiting() {
                        true => tracing::debug!(cause, %error, "aborted a round; replaying it"),
                        false => tracing::warn!(cause, %error, "aborted a round; replaying it"),
                    }
                    // A replay asks the broker if partitions have moved, and may be refused at once.
                    if has_tried {
                        sleep_until(self.resume_at).await;
                    }
                    self.replay().await
                }
                Setback::Replay(error) | Setback::Rebuild(error) => {
                    tracing::warn!(cause, %error, "restarting from the last commit");
                    sleep_until(self.resume_at).await;
                    self.restart().await
                }
                Setback::LocalCopy(error) if self.shards.may_discard_local() => {
                    tracing::warn!(cause, %error, "discarding local state; rebuilding it from the changelogs");
                    self.placement.forget(&mut self.shards).await;
                    self.shards.discard_local().await?;
                    self.restart().await
                }
                Setback::LocalCopy(error) => {
                    let message = format!("local state keeps failing: {error}");
                    return Err(Error::new(ErrorKind::LocalState, message));
                }
                // Nobody else has an instance's transactional id, so it was silent for too long.
                Setback::Fatal(error)
                    if self.placement.survives_fencing() && is_fenced_producer(&error) =>
                {
                    Err(Setback::Rebuild(error))
                }
                Setback::Fatal(error) if is_out_of_range(&error) => {
                    match self.explain_gap().await {
                        Ok(explained) => Err(explained.ok_or(error)?),
                        Err(error) => Err(error.into()),
                    }
                }
                Setback::Fatal(error) => return Err(error),
            };
            match recovered {
                Ok(()) => return Ok(()),
                Err(next) if deadline.is_some_and(|deadline| Instant::now() >= deadline) => {
                    return Err(next.into_error());
                }
                Err(next) => (setback, has_tried) = (next, true),
            }
        }
    }

    /// Drops what is not committed, and goes on with the shards and partitions that are ours by now.
    pub(super) async fn replay(&mut self) -> Result<(), Setback> {
        self.calls = Calls::new(self.job.clone());
        self.intake.confirm(&self.placement.apply(&mut self.shards).await?);
        self.forget_cuts();
        self.shards.undo().await?;
        let own = Some(self.placement.running());
        if !self.intake.is_assigned(own) {
            self.intake.assign(own).await?;
            self.inbox.publish_assigned(self.intake.committed());
        }
        let has_all_shards = self.placement.running().len() == self.job.shards as usize;
        let is_alone = has_all_shards && !self.job.settings.keeps_to_topics;
        if is_alone {
            self.intake.find_sources().await?;
        }
        self.intake.rewind(is_alone)?;
        self.job.arrivals.is_working.send_replace(!self.placement.running().is_empty());
        self.resume().await?;
        self.expect_landing();
        self.note_place();
        Ok(())
    }

    /// Starts from nothing but the log. The committer is ready only once all of this has worked.
    pub(super) async fn restart(&mut self) -> Result<(), Setback> {
        self.committer = Committer::default();
        self.job.meter.rebuilding(true);
        // An older version of the job must not fence the one that has replaced it, nor run after it.
        self.job.check_manifest().await?;
        // Fencing comes first: after it, no earlier producer can change what is read below.
        let mut committer = Committer::connect(&self.job, self.inbox.has_met_full_disk()).await?;
        self.job.check_manifest().await?;
        self.intake.forget();
        self.intake.confirm(&self.placement.restore(&mut self.shards, &mut committer).await?);
        self.replay().await?;
        self.committer = committer;
        self.job.meter.rebuilding(false);
        Ok(())
    }

    /// Takes up the timers and calls of the committed state.
    async fn resume(&mut self) -> Result<(), Setback> {
        let waits = !self.job.plan.waiting_steps().is_empty();
        for requests in self.shards.run_on(|_| waits, Shard::resume).await? {
            self.calls.stored(&requests);
            self.calls.start(requests);
        }
        Ok(())
    }
}
