//! What the passing of time does to a job's input: wall-clock timers come due, partitions fall idle, topics
//! grow, and other instances move on.

use std::sync::Arc;
use std::time::Duration;

use semel_client::Offsets;
use tokio::task::JoinSet;
use tokio::time::Instant;

use super::barrier::Barrier;
use crate::Error;
use crate::job::Deployment;
use crate::job::topics::acknowledged_ends;

/// How often inputs are checked for new partitions, and the job's own topics trimmed.
pub(crate) const UPKEEP_INTERVAL: Duration = Duration::from_secs(5);

pub(crate) struct Ticks {
    /// All input that was in the log before this time has been processed.
    pub wall_ms: i64,
    /// A later time, and the input that there was then.
    pub wall_barrier: Option<(i64, Barrier)>,
    /// How far the inputs that are read first reached when the job started, until they are loaded.
    pub first_ends: Option<Offsets>,
    pub first_barrier: Option<Barrier>,
    /// The input that was in the log when dead letters came back. It may hold the fix, so it goes first.
    pub letters_barrier: Option<Barrier>,
    /// Whether that input has been processed.
    pub letters_are_due: bool,
    /// How far the returned letters reached at the start, if a table passes on its old rows. They have one order.
    pub rebuilt_ends: Option<Offsets>,
    /// When time will next allow something, if no input comes first.
    pub next_at: Option<Instant>,
    pub partitions_seen: usize,
    pub upkeep_at: Instant,
    /// The built-in broker's version of its topics at the last upkeep.
    pub topics_version: Option<u64>,
    pub peers_at: Instant,
    pub trims: JoinSet<()>,
    pub trimmed: Offsets,
}

impl Ticks {
    pub async fn new(job: &Arc<Deployment>) -> Result<Self, Error> {
        let first =
            job.inputs.iter().enumerate().filter(|(input, _)| job.plan.is_read_first(*input));
        let first: Vec<_> =
            first.flat_map(|(input, _)| job.source(input).partitions.clone()).collect();
        let first_ends = match first.is_empty() {
            true => None,
            false => Some(acknowledged_ends(&job.client, &first).await?),
        };
        let rebuilt_ends = match job.returned.as_ref().filter(|_| job.plan.tells_old_rows()) {
            Some(returned) => Some(acknowledged_ends(&job.client, &returned.partitions).await?),
            None => None,
        };
        Ok(Self {
            rebuilt_ends,
            wall_ms: i64::MIN,
            wall_barrier: None,
            first_ends,
            first_barrier: None,
            letters_barrier: None,
            letters_are_due: false,
            next_at: None,
            partitions_seen: 0,
            topics_version: None,
            upkeep_at: Instant::now() + UPKEEP_INTERVAL,
            peers_at: Instant::now(),
            trims: JoinSet::new(),
            trimmed: Offsets::new(),
        })
    }

    pub fn rewind(&mut self) {
        (self.wall_ms, self.wall_barrier, self.first_barrier) = (i64::MIN, None, None);
        (self.letters_barrier, self.letters_are_due) = (None, false);
        self.peers_at = Instant::now();
    }

    pub fn is_loading(&self) -> bool {
        self.first_ends.is_some()
    }

    /// Whether a wall-clock timer is due but for input that has to be processed first.
    pub fn holds_timers(&self) -> bool {
        self.wall_barrier.is_some()
    }

    /// Has the next tick look for what others may have changed.
    pub fn look_around(&mut self) {
        (self.upkeep_at, self.peers_at) = (Instant::now(), Instant::now());
    }

    pub fn wake_at(&mut self, at: impl Into<Option<Instant>>) {
        self.next_at = self.next_at.into_iter().chain(at.into()).min();
    }
}
