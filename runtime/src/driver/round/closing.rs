//! Hands a closed round to the committer, and takes its outcome.

use std::mem;
use std::time::Duration;

use semel_client::Offsets;
use semel_operators::engine::Request;
use tokio::time::Instant;

use super::Round;
use super::commit::Commit;
use crate::driver::aside::set_aside::SetAside;
use crate::driver::{Driver, Stats};
use crate::monitor::meter::RoundWork;
use crate::shard::Setback;

/// Ahead of a replica no sync paces the rounds, and each adds markers and positions to the upload.
const MIN_INTERVAL_AHEAD: Duration = Duration::from_millis(10);

/// A round that is being committed.
pub(crate) struct Sealed {
    positions: Offsets,
    stats: Stats,
    requests: Vec<Request>,
    work: RoundWork,
    input_bytes: usize,
    is_whole: bool,
    since: Instant,
}

impl Driver {
    pub(crate) async fn start_commit(&mut self) -> Result<(), Setback> {
        self.check_routed().await?;
        let (work, input_bytes, alarms) =
            (self.take_work(), self.throttle.close_round(), self.shards.alarms());
        let Round { inputs, kept: made, refused, .. } = mem::take(&mut self.round);
        let marks = self.intake.promise(self.placement.running(), &alarms)?;
        let (requests, positions) = (made.requests, self.intake.close_round());
        let mut stats =
            Stats { records_read: made.records_read, rounds_committed: 1, ..Stats::default() };
        let (job, originals, mut outputs) = (&*self.job, &mut self.originals, made.outputs);
        let mut aside = SetAside { job, inputs: &inputs, originals, stats: &mut stats };
        outputs.extend(aside.dead_letters(made.failures, refused).await?);
        outputs.extend(aside.late_records(made.late).await?);
        outputs.extend(marks);
        let (offsets, group) = (positions.clone(), job.id.as_str().into());
        let mut commit = Commit { outputs, changes: made.changes, offsets, group };
        commit.changes.extend(job.encode_places(&self.intake.watermarks.take_floors())?);
        let due = self.shards.first_due(&self.intake.times(&alarms, Vec::new()));
        let is_busy = self.is_busy(due.is_some());
        self.placement.vouch(&mut commit, &self.intake, (&alarms, is_busy))?;

        let (since, is_whole) = (Instant::now(), self.check_whole());
        self.sealed =
            Some(Sealed { positions, stats, requests, work, input_bytes, is_whole, since });
        self.job.cuts.open(commit.outputs.iter().map(|(partition, _)| partition));
        self.committer.start(commit, self.job.clone());
        let pause = if self.job.client.is_ahead() { MIN_INTERVAL_AHEAD } else { Duration::ZERO };
        self.commit_at = since + self.job.settings.min_round_interval.max(pause);
        // The stores now hold just what this commit makes durable, so answers read now are true then.
        self.ask().await.map(drop)
    }

    /// Waits for the commit that is under way, if any, and acts on its outcome.
    pub(crate) async fn finish_commit(&mut self) -> Result<(), Setback> {
        let Some(Sealed { positions, stats, requests, work, input_bytes, is_whole, since }) =
            self.sealed.take()
        else {
            return Ok(());
        };
        let outcome = self.committer.outcome().await;
        self.throttle.note_commit(input_bytes, since.elapsed());
        let ends = outcome?;
        tracing::debug!(records = stats.records_read, "committed a round");
        self.job.cuts.committed(&ends);
        if is_whole {
            self.job.cuts.settle();
        }
        self.backoff.reset();
        self.expect_landing();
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
