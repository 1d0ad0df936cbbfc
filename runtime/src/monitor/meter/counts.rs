//! What a job notes of its own work. It takes an uncontended lock a few times for each pass and commit,
//! and starts no task and no timer.

use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use semel_client::{Histogram, Offsets};
use tokio::sync::watch;
use tokio::time::Instant;

use super::history::Seconds;
use super::phase::Phase;
use super::source::SourceMeters;
use super::trouble::{Health, Trouble};
use crate::{Stats, Waiting};

#[derive(Default)]
pub(crate) struct Meter(pub(crate) Arc<Mutex<Measured>>);

#[derive(Clone, Default)]
pub(crate) struct Measured {
    pub stats: Stats,
    /// The topology's counts, of committed rounds.
    pub counts: Vec<u64>,
    pub commits: Histogram,
    pub rounds: Histogram,
    pub last_commit_ms: Option<i64>,
    pub seconds: Seconds,
    /// In the order of [`AbortCause::ALL`].
    pub aborts: [u64; AbortCause::ALL.len()],
    /// The aborts since the last commit.
    pub aborting: Option<Trouble>,
    pub last_abort: Option<AbortCause>,
    /// This instance's partitions, with their watermarks.
    pub positions: Offsets,
    /// In the order of the plan's stores.
    pub stores: Vec<StoreUse>,
    /// Each with the time since which it has been so.
    pub waiting: Vec<(Waiting, Instant)>,
    pub passing_since: Option<Instant>,
    pub committing_since: Option<Instant>,
    pub standing: Standing,
    pub is_rebuilding: bool,
    pub rebalances: u64,
    pub restores: u64,
    pub restore: Option<RestoreProgress>,
    /// For each of the plan's calls, how many are pending, and how they fare.
    pub calls: Vec<(usize, Health)>,
    pub sinks: Vec<SinkMeter>,
    pub sources: SourceMeters,
}

/// The shards that an instance has.
#[derive(Clone, Copy, Default)]
pub(crate) struct Standing {
    pub running: usize,
    /// Those that are its own and not restored yet.
    pub coming: usize,
    pub is_joining: bool,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct StoreUse {
    pub entries: u64,
    pub memory_bytes: u64,
    /// Since the start, as are the misses.
    pub hits: u64,
    pub misses: u64,
}

#[derive(Clone)]
pub(crate) struct SinkMeter {
    pub name: String,
    pub topic: Arc<str>,
    /// By partition, once its position has been read.
    pub stored: watch::Receiver<Option<Vec<i64>>>,
    pub health: Health,
}

/// What a closed round did.
pub(crate) struct RoundWork {
    pub began: Instant,
    pub counts: Vec<u64>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum AbortCause {
    Step,
    Fenced,
    Broker,
    OutcomeUnknown,
    LocalState,
    DiskFull,
}

impl AbortCause {
    pub const ALL: [Self; 6] = [
        Self::Step,
        Self::Fenced,
        Self::Broker,
        Self::OutcomeUnknown,
        Self::LocalState,
        Self::DiskFull,
    ];

    pub fn name(self) -> &'static str {
        ["step", "fenced", "broker", "outcome_unknown", "local_state", "disk_full"][self as usize]
    }
}

/// Marks something as under way, until it is dropped.
pub(crate) struct Busy {
    measured: Arc<Mutex<Measured>>,
    field: fn(&mut Measured) -> &mut Option<Instant>,
    began: Instant,
}

impl Busy {
    /// Counts it as a commit that worked.
    pub fn committed(self, now_ms: i64) {
        let (time, mut measured) = (self.began.elapsed(), self.measured.lock());
        measured.commits.observe(time);
        measured.seconds.at(now_ms).add_commits(1, time, time);
    }
}

impl Drop for Busy {
    fn drop(&mut self) {
        *(self.field)(&mut self.measured.lock()) = None;
    }
}

impl Meter {
    pub(crate) fn read(&self) -> Measured {
        self.0.lock().clone()
    }

    /// What keeps a job that has started from being ready, if anything does.
    pub(crate) fn unready_phase(&self) -> Option<Phase> {
        let measured = self.0.lock();
        match measured.standing {
            _ if measured.is_rebuilding => Some(Phase::Restoring),
            Standing { coming: 1.., .. } => Some(Phase::Restoring),
            Standing { is_joining: true, .. } => Some(Phase::Starting),
            _ => None,
        }
    }

    pub fn passing(&self) -> Busy {
        self.busy(|measured| &mut measured.passing_since)
    }

    pub fn committing(&self) -> Busy {
        self.busy(|measured| &mut measured.committing_since)
    }

    fn busy(&self, field: fn(&mut Measured) -> &mut Option<Instant>) -> Busy {
        let began = Instant::now();
        *field(&mut self.0.lock()) = Some(began);
        Busy { measured: self.0.clone(), field, began }
    }

    pub fn committed(&self, work: &RoundWork, stats: &Stats, positions: &Offsets, now_ms: i64) {
        let measured = &mut *self.0.lock();
        measured.stats.add(stats);
        measured.counts.resize(work.counts.len(), 0);
        measured.counts.iter_mut().zip(&work.counts).for_each(|(all, more)| *all += more);
        measured.rounds.observe(work.began.elapsed());
        measured.seconds.at(now_ms).records += stats.records_read;
        (measured.last_commit_ms, measured.aborting) = (Some(now_ms), None);
        for (partition, offset) in positions.iter() {
            let metadata = positions.metadata(partition).unwrap_or_default();
            measured.positions.insert_with_metadata(partition.clone(), offset, metadata);
        }
    }

    pub fn aborted(&self, cause: AbortCause, error: &crate::Error) {
        let mut measured = self.0.lock();
        measured.aborts[cause as usize] += 1;
        measured.last_abort = Some(cause);
        Trouble::add(&mut measured.aborting, error.to_string(), error.step());
    }

    /// Replaces the partitions that the instance reads.
    pub fn assigned(&self, positions: &Offsets) {
        self.0.lock().positions = positions.clone();
    }

    pub fn standing(&self, standing: Standing) {
        self.0.lock().standing = standing;
    }

    pub fn rebuilding(&self, is_rebuilding: bool) {
        self.0.lock().is_rebuilding = is_rebuilding;
    }

    pub fn rebalanced(&self) {
        self.0.lock().rebalances += 1;
    }

    /// Lets `measure` add up the sizes of so many stores, and add to their look-ups.
    pub fn stores(&self, count: usize, measure: impl FnOnce(&mut [StoreUse])) {
        let stores = &mut self.0.lock().stores;
        stores.resize(count, StoreUse::default());
        stores.iter_mut().for_each(|store| (store.entries, store.memory_bytes) = (0, 0));
        measure(stores);
    }

    pub fn waiting(&self, waiting: &[Waiting], pending_calls: impl Iterator<Item = usize>) {
        let (now, measured) = (Instant::now(), &mut *self.0.lock());
        let with_start = |new: Waiting| {
            let is_same = |old: &Waiting| {
                (&old.step, &old.partition) == (&new.step, &new.partition)
                    && (old.watermark_ms, old.others_are_past)
                        == (new.watermark_ms, new.others_are_past)
            };
            let since = measured.waiting.iter().find(|(old, _)| is_same(old)).map(|it| it.1);
            (new, since.unwrap_or(now))
        };
        measured.waiting = waiting.iter().cloned().map(with_start).collect();
        measured.calls.iter_mut().zip(pending_calls).for_each(|(call, now)| call.0 = now);
    }

    /// How the plan's call with this index fares.
    pub fn call(&self, index: usize) -> Health {
        let calls = &mut self.0.lock().calls;
        calls.resize_with(calls.len().max(index + 1), Default::default);
        calls[index].1.clone()
    }

    /// Counts dead letters that a sink has committed.
    pub fn sink_set_aside(&self, letters: usize) {
        self.0.lock().stats.dead_letters += letters as u64;
    }

    pub fn add_sink(
        &self,
        (name, topic): (&str, &Arc<str>),
        stored: watch::Receiver<Option<Vec<i64>>>,
        health: &Health,
    ) {
        let (name, topic, health) = (name.into(), topic.clone(), health.clone());
        self.0.lock().sinks.push(SinkMeter { name, topic, stored, health });
    }
}

/// For how long something has been under way, if that is at least `patience`.
pub(crate) fn overdue(since: Option<Instant>, patience: Duration) -> Option<Duration> {
    since.map(|since| since.elapsed()).filter(|&time| time >= patience)
}

/// In offsets of the changelogs.
#[derive(Clone, Copy)]
pub(crate) struct RestoreProgress {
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
