//! What a job counts of its own work, once for each batch or round.

// Only the console shows some of it.
#![cfg_attr(not(feature = "http"), allow(dead_code))]

mod counts;
mod history;
mod phase;
mod progress;
mod source;
mod stats;
mod trouble;

pub(crate) use counts::{
    AbortCause, Measured, Meter, RoundWork, SinkMeter, Standing, StoreUse, overdue,
};
#[cfg(feature = "http")]
pub(crate) use history::KEPT_SECONDS;
pub(crate) use history::Seconds;
pub(crate) use phase::Phase;
pub(crate) use progress::{PROGRESS, Pace, Restoring, restoring};
#[cfg(feature = "postgres")]
pub(crate) use source::SourceMeter;
pub(crate) use source::SourceState;
pub use stats::{Stats, Waiting};
pub(crate) use trouble::Health;
