//! What a job has committed, and what its windows wait for.

use std::fmt;

use semel_client::TopicPartition;

use crate::support::words::{counted, exact_span, number};

/// What a job has done since it was started. Only committed work counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Stats {
    /// Input records processed.
    pub records_read: u64,
    /// Dead letters written.
    pub dead_letters: u64,
    /// Records kept in `<job>-late-records`, once for each step that they came too late for.
    pub late_records: u64,
    /// How many of those came after the input was finished.
    pub late_after_finish: u64,
    /// How far the latest of the others was behind its watermark. That much more lateness would have been
    /// enough for all of them.
    pub most_late_ms: u64,
    /// Records that came too late and were dropped, as [`drop_late`](crate::EventTime::drop_late) allows.
    pub late_records_dropped: u64,
    /// Rounds committed.
    pub rounds_committed: u64,
    /// Times that the job went back to its last commit.
    pub rounds_aborted: u64,
}

impl Stats {
    pub(crate) fn add(&mut self, more: &Self) {
        self.records_read += more.records_read;
        self.dead_letters += more.dead_letters;
        self.late_records += more.late_records;
        self.late_after_finish += more.late_after_finish;
        self.most_late_ms = self.most_late_ms.max(more.most_late_ms);
        self.late_records_dropped += more.late_records_dropped;
        self.rounds_committed += more.rounds_committed;
        self.rounds_aborted += more.rounds_aborted;
    }

    /// Counts a late record that was kept. It has no distance to the watermark of a finished input.
    pub(crate) fn count_late(&mut self, behind_ms: Option<u64>) {
        self.late_records += 1;
        self.late_after_finish += u64::from(behind_ms.is_none());
        self.most_late_ms = self.most_late_ms.max(behind_ms.unwrap_or(0));
    }

    /// Says how many late records a job has kept, and how late they were, if it has kept any.
    pub(crate) fn lateness(&self, job: &str) -> Option<String> {
        let (all, finished) = (self.late_records, self.late_after_finish);
        let behind = format!("up to {} behind the watermark", exact_span(self.most_late_ms));
        let how = match finished {
            _ if all == 0 => return None,
            0 => behind,
            _ if finished == all => "after the input was finished".into(),
            _ => format!("{} after the input was finished and the rest {behind}", number(finished)),
        };
        let way_out = match finished {
            0 => "That much more lateness would have been enough",
            _ => "A finished job takes no more records until it is reset",
        };
        let (records, they_are) =
            (counted(all, "record"), if all == 1 { "it is" } else { "they are" });
        Some(format!(
            "{records} came too late for a step, {how}; {they_are} in topic {job}-late-records. {way_out}"
        ))
    }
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
