//! Shows how long work is getting on.

use std::time::Duration;

use semel_client::Offsets;
use tokio::time::Instant;

use super::counts::{Meter, RestoreProgress};
use crate::support::words::{counted, span};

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

/// Follows one restore, until it is dropped.
pub(crate) struct Restoring<'a> {
    /// None for a copy of the state that the job itself will not use.
    meter: Option<&'a Meter>,
    progress: RestoreProgress,
    has_state: bool,
    pace: Pace,
}

impl<'a> Restoring<'a> {
    pub(crate) fn new(meter: &'a Meter) -> Self {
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
            tracing::info!(target: PROGRESS, "{}", restoring(&self.progress).to_lowercase());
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

impl Meter {
    pub fn restoring(&self) -> Restoring<'_> {
        Restoring::new(self)
    }
}

pub(crate) fn restoring(progress: &RestoreProgress) -> String {
    if progress.total == 0 {
        return "Restoring state".into();
    }
    let left = progress.time_left().map(|time| format!(", about {} left", span(time)));
    let (percent, all) = ((progress.ratio() * 100.0) as u32, counted(progress.total, "record"));
    format!("Restoring state: {percent}% of {all}{}", left.unwrap_or_default())
}
