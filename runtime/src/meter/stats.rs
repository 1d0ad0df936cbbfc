//! What a job has committed, and what its windows wait for.

use std::fmt;

use semel_client::TopicPartition;

/// What a job has done since it was started. Only committed work counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Input records processed.
    pub records_read: u64,
    /// Dead letters written.
    pub dead_letters: u64,
    /// Rounds committed.
    pub rounds_committed: u64,
    /// Times that the job went back to its last commit.
    pub rounds_aborted: u64,
}

/// A step whose windows or event timers cannot go on until a partition's watermark does.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Waiting {
    /// The step's name.
    pub step: String,
    /// The partition that is furthest behind.
    pub partition: TopicPartition,
    /// Its watermark, unless it has had no record yet.
    pub watermark_ms: Option<i64>,
    /// The time that the watermark has to pass.
    pub timer_ms: i64,
    /// Whether other partitions have passed that time, so that this one holds them up.
    pub others_are_past: bool,
}

impl fmt::Display for Waiting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { step, partition, timer_ms, .. } = self;
        write!(f, "`{step}` waits for {partition} to pass event time {timer_ms}; ")?;
        match self.watermark_ms {
            Some(watermark_ms) => write!(f, "it is at {watermark_ms}"),
            None => write!(f, "it has had no record"),
        }
    }
}
