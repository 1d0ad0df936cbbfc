//! Small helpers that know nothing of jobs.

pub(crate) mod blocking;
pub(crate) mod hidden;
pub(crate) mod task;
pub(crate) mod words;
