//! Shows how long work is getting on.

use std::time::Duration;

use semel_client::Offsets;
use tokio::time::Instant;

use super::{Meter, words};

/// The target of the lines that show progress, which even a program that is otherwise quiet prints.
pub(crate) const PROGRESS: &str = "semel::progress";
const LOG_INTERVAL: Duration = Duration::from_secs(5);

/// Says when long work is due another line in the log.
pub(crate) struct Pace(Instant);

impl Pace {
    pub fn new() -> Self {
        Self(Instant::now())
    }

    pub fn is_due(&mut self) -> bool {
        let is_due = self.0.elapsed() >= LOG_INTERVAL;
        if is_due {
            self.0 = Instant::now();
        }
        is_due
    }
}

/// In offsets of the changelogs.
#[derive(Clone, Copy)]
pub(super) struct RestoreProgress {
    pub began: Instant,
    /// Both are 0 until it is known how much there is to read.
    pub total: u64,
    pub left: u64,
}

impl RestoreProgress {
    pub fn ratio(&self) -> f64 {
        self.total.saturating_sub(self.left) as f64 / self.total.max(1) as f64
    }

    pub fn time_left(&self) -> Option<Duration> {
        let (spent, ratio) = (self.began.elapsed().as_secs_f64(), self.ratio());
        let left = (spent >= 2.0).then(|| spent * (1.0 - ratio) / ratio)?;
        Duration::try_from_secs_f64(left).ok()
    }
}

/// Follows one restore, until it is dropped.
pub(crate) struct Restoring<'a> {
    /// None for a copy of the state that the job itself will not use.
    meter: Option<&'a Meter>,
    progress: RestoreProgress,
    has_state: bool,
    pace: Pace,
}

impl<'a> Restoring<'a> {
    pub(super) fn new(meter: &'a Meter) -> Self {
        let mut restoring = Self::unwatched();
        (restoring.meter, meter.0.lock().restore) = (Some(meter), Some(restoring.progress));
        restoring
    }

    pub fn unwatched() -> Self {
        let progress = RestoreProgress { began: Instant::now(), total: 0, left: 0 };
        Self { meter: None, progress, has_state: false, pace: Pace::new() }
    }

    pub fn reached(&mut self, positions: &Offsets, ends: &Offsets) {
        let Some(meter) = self.meter else { return };
        let left = |(at, end): (_, i64)| (end - positions.get(at).unwrap_or(end)).max(0) as u64;
        self.progress.left = ends.iter().map(left).sum();
        self.progress.total = self.progress.total.max(self.progress.left);
        self.has_state |= ends.iter().any(|(_, end)| end > 0);
        meter.0.lock().restore = Some(self.progress);
        if self.pace.is_due() {
            tracing::info!(target: PROGRESS, "{}", words::restoring(&self.progress).to_lowercase());
        }
    }

    pub fn finished(self, shards: usize, records: u64) {
        let elapsed = self.progress.began.elapsed();
        let Some(meter) = self.meter.filter(|_| self.has_state) else {
            return tracing::debug!(shards, records, ?elapsed, "restored state");
        };
        meter.0.lock().restores += 1;
        match elapsed >= LOG_INTERVAL {
            true => tracing::info!(target: PROGRESS, shards, records, ?elapsed, "restored state"),
            false => tracing::info!(shards, records, ?elapsed, "restored state"),
        }
    }
}

impl Drop for Restoring<'_> {
    fn drop(&mut self) {
        self.meter.inspect(|meter| meter.0.lock().restore = None);
    }
}
