use std::ops::RangeInclusive;
use std::sync::Arc;

use super::{Failure, Run, Step};
use crate::StepError;
use crate::edges::{Edge, Input};
use crate::error::attempt;
use crate::record::InputId;
use crate::time::MAX_TIME_MS;

/// As seconds these are the years 2004 to 2100. As milliseconds they are five weeks of early 1970.
const SECONDS: RangeInclusive<i64> = 1_100_000_000..=4_100_000_000;

/// A record's timestamp before this, in 1973, is not the time at which it was written.
const REAL_MS: i64 = 100_000_000_000;
/// A version that is further ahead of its record's timestamp says nothing about how far its writer has come.
const MAX_SKEW_MS: i64 = 3_600_000;

/// The input partition that a batch is from.
#[derive(Debug)]
pub struct Partition {
    /// Its index in its topic. It places outputs without a key.
    pub index: u32,
    /// Its watermark, which reading moves.
    pub watermark_ms: i64,
    /// If set, takes each record whose watermark differs from the last one's.
    pub rises: Option<Vec<(InputId, i64)>>,
}

impl Partition {
    /// A partition at a watermark.
    pub fn new(index: u32, watermark_ms: i64) -> Self {
        Self { index, watermark_ms, rises: None }
    }
}

/// Gives each value its event time and its partition's watermark, and then moves that.
pub(crate) struct Stamp<T, F> {
    pub input: Input<T>,
    pub on_time: Edge<T>,
    /// If nothing reads it, late values go on with the others.
    pub late: Edge<T>,
    pub extract: Arc<F>,
    pub lateness_ms: i64,
    pub max_future_ms: i64,
    /// Whether the values are versions of rows, which may be published long before they take effect.
    pub has_versions: bool,
}

impl<T, F> Stamp<T, F> {
    /// A partition that has come to those weeks of 1970 step by step does count in milliseconds.
    fn looks_like_seconds(&self, time_ms: i64, watermark_ms: i64) -> bool {
        let newest_ms = || watermark_ms.saturating_add(self.lateness_ms);
        SECONDS.contains(&time_ms) && !(0..SECONDS.end() * 10).contains(&newest_ms())
    }
}

impl<T: 'static, F: Fn(&T, i64) -> i64 + Send + Sync> Step for Stamp<T, F> {
    fn run(&mut self, run: &mut Run<'_>) -> Result<(), Failure> {
        let mut batch = run.edges.take(self.input);
        let mut on_time = std::mem::take(run.edges.buffer(self.on_time));
        let (splits, now_ms) = (run.edges.is_read(self.late), run.times.now_ms);
        let latest_ms = now_ms.saturating_add(self.max_future_ms).min(MAX_TIME_MS);
        let Partition { watermark_ms, rises, .. } = &mut *run.partition;
        // All values of one record get the watermark from before it.
        let mut record = (InputId::EVENT_TIMER, i64::MIN);
        for mut item in batch.drain(..) {
            let written_ms = item.meta.timestamp_ms;
            let is_announced =
                |time_ms| self.has_versions && (REAL_MS..time_ms).contains(&written_ms);
            let extracted = attempt(|| match (self.extract)(&item.value, written_ms) {
                time if self.looks_like_seconds(time, *watermark_ms) => {
                    Err(in_unit(time, "seconds"))
                }
                time_ms if (0..=latest_ms).contains(&time_ms) => Ok(time_ms),
                time_ms if self.has_versions && time_ms > 0 => check_version_time(time_ms),
                time_ms => Err(implausible(time_ms, now_ms)),
            });
            let time_ms = match extracted {
                Ok(time_ms) => time_ms,
                Err(error) => {
                    run.failures.report(item.meta.input, error)?;
                    continue;
                }
            };
            if record.0 != item.meta.input {
                record = (item.meta.input, *watermark_ms);
                if let Some(rises) = rises
                    && rises.last().is_none_or(|last| last.1 != record.1)
                {
                    rises.push(record);
                }
            }
            (item.meta.timestamp_ms, item.meta.watermark_ms) = (time_ms, record.1);
            if splits && time_ms < *watermark_ms {
                run.edges.buffer(self.late).push(item);
            } else {
                // A version for the future must not make those that follow it late.
                let reached_ms = match time_ms {
                    _ if !is_announced(time_ms) => time_ms.min(latest_ms),
                    _ if !is_announced(time_ms - MAX_SKEW_MS) => written_ms,
                    _ => i64::MIN,
                };
                *watermark_ms = reached_ms.saturating_sub(self.lateness_ms).max(*watermark_ms);
                on_time.push(item);
            }
        }
        *run.edges.buffer(self.on_time) = on_time;
        run.edges.recycle(self.input, batch);
        Ok(())
    }
}

/// The time from which a version is in force, which may be far ahead, unless it is in the wrong unit.
pub(crate) fn check_version_time(time_ms: i64) -> Result<i64, StepError> {
    match time_ms {
        _ if SECONDS.contains(&time_ms) => Err(in_unit(time_ms, "seconds")),
        ..=MAX_TIME_MS => Ok(time_ms),
        _ => {
            Err(format!("its time, {time_ms}, is after the year 9999 if it is in milliseconds")
                .into())
        }
    }
}

#[cold]
fn in_unit(time: i64, unit: &str) -> StepError {
    format!("its event time, {time}, looks like {unit} since 1970, and must be in milliseconds")
        .into()
}

#[cold]
fn implausible(time_ms: i64, now_ms: i64) -> StepError {
    if time_ms < 0 {
        return format!("its event time, {time_ms} ms, is before 1970").into();
    }
    let units = [(1_000_000, "microseconds"), (1_000_000_000, "nanoseconds")];
    if let Some((_, unit)) = units.iter().find(|(each, _)| SECONDS.contains(&(time_ms / each))) {
        return in_unit(time_ms, unit);
    }
    let hours = time_ms.saturating_sub(now_ms) / 3_600_000;
    format!("its event time, {time_ms} ms, is {hours} h ahead of the clock: more than `max_future`")
        .into()
}
