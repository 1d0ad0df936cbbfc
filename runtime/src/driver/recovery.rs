//! Gets a job back to its last commit.

use std::time::Duration;

use semel_client::Offsets;
use tokio::time::{Instant, sleep_until};

use super::{Calls, Committer, Driver, Round, Stats, restore};
use crate::shard::{Setback, Shard};
use crate::{Error, ErrorKind};

pub(super) const FIRST_PAUSE: Duration = Duration::from_millis(10);
const LONGEST_PAUSE: Duration = Duration::from_secs(5);
/// A local copy that fails more often than this is on a bad or full disk.
const MAX_LOCAL_REBUILDS: u32 = 3;

impl Driver {
    /// Gets back to the last commit after a setback, unless the job has to stop.
    pub(super) async fn recover(&mut self, mut setback: Setback) -> Result<(), Error> {
        // The round before the lost one may still commit. If it fails too, the graver setback decides.
        setback = Setback::graver_of(self.finish_commit().await.err(), setback);
        loop {
            self.inbox.publish(&Offsets::new(), &Stats { rounds_aborted: 1, ..Stats::default() });
            self.queries.retract();
            self.round = Round::default();
            self.calls = Calls::new(self.job.clone());
            self.resume_at = Instant::now() + self.pause;
            self.pause = (self.pause * 2).min(LONGEST_PAUSE);

            let recovered = match setback {
                Setback::Replay(error) if self.committer.is_ready() => {
                    tracing::warn!(%error, "aborted a round; replaying it");
                    self.replay().await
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

    async fn replay(&mut self) -> Result<(), Setback> {
        self.shards.undo().await?;
        self.intake.rewind()?;
        self.resume().await
    }

    /// Starts from nothing but the log. The committer is ready only once all of this has worked.
    pub(super) async fn rebuild(&mut self) -> Result<(), Setback> {
        self.committer = Committer::default();
        // Fencing comes first: after it, no earlier producer can change what is read below.
        let committer = Committer::connect(&self.job).await?;
        self.intake.load().await?;
        restore::restore(&self.job, &mut self.shards).await?;
        // Not before the restore, which is the last thing that can show a change to be unsafe.
        self.job.record_manifest().await?;
        self.resume().await?;
        self.committer = committer;
        self.inbox.publish(self.intake.committed(), &Stats::default());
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
