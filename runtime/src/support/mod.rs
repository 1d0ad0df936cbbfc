//! Small helpers that know nothing of jobs.

pub(crate) mod blocking;
pub(crate) mod hidden;
pub(crate) mod task;
pub(crate) mod words;

/// How often to look for an answer that a codec is waiting for.
pub const POLL_INTERVAL: std::time::Duration = std::time::Duration::from_millis(5);
