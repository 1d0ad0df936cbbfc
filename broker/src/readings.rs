//! What the broker has measured of itself.

use std::time::Duration;

/// How often each length of time was seen.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Histogram {
    /// For each of the [bounds](Self::BOUNDS_US), the times above the one before it; then the rest.
    pub counts: [u64; Self::BOUNDS_US.len() + 1],
    /// All the times together.
    pub sum: Duration,
}

impl Histogram {
    /// The upper bounds of the buckets, in microseconds.
    pub const BOUNDS_US: [u64; 16] = [
        250, 500, 1_000, 2_500, 5_000, 10_000, 25_000, 50_000, 100_000, 250_000, 500_000,
        1_000_000, 2_500_000, 5_000_000, 10_000_000, 30_000_000,
    ];

    /// Adds one time.
    pub fn observe(&mut self, time: Duration) {
        let is_below = |&bound_us: &u64| Duration::from_micros(bound_us) < time;
        self.counts[Self::BOUNDS_US.partition_point(is_below)] += 1;
        self.sum = self.sum.saturating_add(time);
    }

    /// How many times there are.
    pub fn count(&self) -> u64 {
        self.counts.iter().sum()
    }
}

/// The broker's work since it was opened.
#[derive(Clone, Debug, Default)]
pub struct Readings {
    /// How long each group of changes took to write and sync.
    pub syncs: Histogram,
    /// The bytes of the batches in those groups.
    pub written_bytes: u64,
    /// For how long the present group has been on its way to the disk.
    pub syncing_for: Option<Duration>,
    /// Why the broker takes no more writes, if it does not.
    pub failure: Option<String>,
    /// Why it has lately refused a write for lack of room, or would have when its disk was last measured.
    pub no_room: Option<String>,
    /// Its replica, if it has one.
    pub replica: Option<ReplicaReadings>,
}

/// How a broker's replica is doing.
#[derive(Clone, Debug, Default)]
pub struct ReplicaReadings {
    /// Where it is.
    pub url: String,
    /// The requests so far.
    pub traffic: crate::replica::Traffic,
    /// For how long the oldest commit that it lacks has been on its way.
    pub lag: Duration,
    /// The lag at which writes begin to wait.
    pub allowed_lag: Duration,
    /// Why the last attempt to store that commit, or a heartbeat, failed, if it did.
    pub failure: Option<String>,
    /// Another process owns it now, and this broker serves nothing more.
    pub is_taken_over: bool,
    /// False until the first copy of a directory that had data is complete.
    pub is_restorable: bool,
    /// Why objects could not be merged or deleted the last time, if they could not.
    pub upkeep_failure: Option<String>,
}

/// The data directory and its disk, in bytes, as far as the disk says.
#[derive(Clone, Copy, Debug, Default)]
pub struct DiskReadings {
    /// The size of everything in the directory.
    pub used: Option<u64>,
    /// What is left of the disk.
    pub free: Option<u64>,
    /// The cap on the directory.
    pub cap: Option<u64>,
}
