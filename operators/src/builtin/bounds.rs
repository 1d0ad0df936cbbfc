//! Windows whose bounds do not depend on the records in them.

use std::fmt;
use std::sync::Arc;

use super::Window;
use crate::{Period, StepError};

/// Finds the window of a key that has a time.
type InCalendar<K> = dyn Fn(&K, i64) -> Result<Window, StepError> + Send + Sync;

pub(crate) enum Bounds<K> {
    Hopping(Hop),
    Calendar(Period, Arc<InCalendar<K>>),
}

#[derive(Clone, Copy)]
pub(crate) struct Hop {
    pub size_ms: i64,
    pub hop_ms: i64,
}

impl Hop {
    /// Those that have a time, the earliest first.
    #[inline]
    pub fn windows(self, time_ms: i64) -> impl Iterator<Item = Window> {
        let Self { size_ms, hop_ms } = self;
        let first_ms = ((time_ms - size_ms).div_euclid(hop_ms) + 1) * hop_ms;
        let starts = (first_ms..=time_ms).step_by(hop_ms as usize);
        starts.map(move |start_ms| Window { start_ms, end_ms: start_ms + size_ms })
    }
}

/// As a job's manifest names them.
impl<K> fmt::Display for Bounds<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hopping(Hop { size_ms, hop_ms }) => {
                write!(f, "windows of {size_ms} ms every {hop_ms} ms")
            }
            Self::Calendar(period, _) => write!(f, "calendar windows of one {period:?}"),
        }
    }
}
