//! The two clocks, and how a job reads event time from its records.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

/// The latest event time, which is the last millisecond of the year 9999. With [`MAX_SPAN`] it keeps
/// sums of times far from overflow.
pub(crate) const MAX_TIME_MS: i64 = 253_402_300_799_999;
/// The longest window, gap, lateness or horizon: a thousand years.
pub(crate) const MAX_SPAN: Duration = Duration::from_secs(1000 * 366 * 86_400);

/// What a time is measured by. Both clocks count milliseconds since the Unix epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Clock {
    /// The times that the records carry. It needs [`event_time`](crate::Stream::event_time), and has
    /// passed a time once no record at or before that time can arrive.
    Event,
    /// The machine's time. It has passed a time once the job has also processed the input that was in
    /// the log by then, so an outage or a backlog cannot make a deadline overtake its answer.
    Wall,
}

type Extract<T> = dyn Fn(&T, i64) -> i64 + Send + Sync;

/// Where a stream's event time comes from, and how far out of order it may be.
///
/// Each input partition has a *watermark*: its greatest event time so far, less the lateness. A record
/// before its own partition's watermark is late. Windows close on the least watermark of all partitions.
#[must_use = "pass it to `event_time`"]
pub struct EventTime<T> {
    pub(crate) extract: Arc<Extract<T>>,
    pub(crate) lateness: Duration,
    pub(crate) idle_timeout: Option<Duration>,
    pub(crate) max_future: Duration,
}

impl<T> EventTime<T> {
    /// Takes the time from each value, in milliseconds since the Unix epoch.
    pub fn of(time_ms: impl Fn(&T) -> i64 + Send + Sync + 'static) -> Self {
        Self { extract: Arc::new(move |value, _| time_ms(value)), ..Self::of_record() }
    }

    /// Takes the timestamp of each record.
    pub fn of_record() -> Self {
        Self {
            extract: Arc::new(|_, timestamp_ms| timestamp_ms),
            lateness: Duration::ZERO,
            idle_timeout: None,
            max_future: Duration::from_secs(3600),
        }
    }

    /// How much older than its partition's newest a record may be. The default is not at all.
    pub fn lateness(self, lateness: Duration) -> Self {
        Self { lateness, ..self }
    }

    /// Stops waiting for a partition that has had nothing to read for this long. By default a job waits
    /// for ever.
    ///
    /// An idle partition's watermark follows the others'. When all are idle, event time goes on at the
    /// pace of the wall clock. Records that arrive behind it are late, so with this setting what is late
    /// depends on when input arrives.
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        Self { idle_timeout: Some(timeout), ..self }
    }

    /// How far ahead of the wall clock an event time may be. The default is an hour.
    ///
    /// A record beyond that fails the step and moves no watermark, so one bad date cannot close every
    /// window. So does a time before 1970.
    pub fn max_future(self, max_future: Duration) -> Self {
        Self { max_future, ..self }
    }
}

impl<T> Clone for EventTime<T> {
    fn clone(&self) -> Self {
        Self { extract: self.extract.clone(), ..*self }
    }
}

impl<T> fmt::Debug for EventTime<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("EventTime")
            .field("lateness", &self.lateness)
            .field("idle_timeout", &self.idle_timeout)
            .field("max_future", &self.max_future)
            .finish_non_exhaustive()
    }
}

/// A timer that has come due.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Timer<'a> {
    /// The name that it was set under.
    pub name: &'a str,
    /// The clock that it was set on.
    pub clock: Clock,
    /// The time that it was set for.
    pub at_ms: i64,
}

/// The clocks as one step sees them during a pass.
#[derive(Clone, Copy, Debug)]
pub(crate) struct StepTime {
    pub now_ms: i64,
    /// Wall-clock timers before this are due.
    pub wall_ms: i64,
    /// Event timers before this are due, and nothing before it can arrive.
    pub watermark: i64,
}

/// The clocks during one pass. They are read when nothing is between steps, and then stand still.
#[derive(Clone, Debug, Default)]
pub struct Times {
    /// The machine's time.
    pub now_ms: i64,
    /// Wall-clock timers before this are due.
    pub wall_ms: i64,
    /// Each step's watermark; empty if no step has one.
    pub watermarks: Vec<i64>,
    /// The steps whose timers must wait, because a later step has too many calls pending.
    pub held: Vec<usize>,
}

impl Times {
    pub(crate) fn of_step(&self, step: usize) -> StepTime {
        let watermark = self.watermarks.get(step).copied().unwrap_or(i64::MIN);
        StepTime { now_ms: self.now_ms, wall_ms: self.wall_ms, watermark }
    }

    /// Whether a step with these alarms has timers to fire.
    pub fn are_past(&self, step: usize, alarms: &Alarms) -> bool {
        let time = self.of_step(step);
        (alarms.event_ms < time.watermark || alarms.wall_ms < time.wall_ms)
            && !self.held.contains(&step)
    }
}

/// What a step is waiting for. Each time may be too early, never too late, and `i64::MAX` means never.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Alarms {
    /// Its first event timer.
    pub event_ms: i64,
    /// Its first wall-clock timer.
    pub wall_ms: i64,
    /// The least timestamp that it may yet emit without new input. Later steps' watermarks stop there.
    pub hold_ms: i64,
}

impl Alarms {
    /// Nothing to wait for.
    pub const NONE: Self = Self { event_ms: i64::MAX, wall_ms: i64::MAX, hold_ms: i64::MAX };

    /// The earlier of each time.
    #[must_use]
    pub fn earliest(self, other: Self) -> Self {
        Self {
            event_ms: self.event_ms.min(other.event_ms),
            wall_ms: self.wall_ms.min(other.wall_ms),
            hold_ms: self.hold_ms.min(other.hold_ms),
        }
    }
}
