//! The settings and the faults that a seed chooses.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::time::Duration;

use fastrand::Rng;
use semel_client::testing::machine::{MachineSettings, TopicSetting};

use super::operator::Operation;
use super::script::Script;
use super::world::Scenario;
use crate::Runtime;

const MINUTE_MS: i64 = 60_000;
const DAY_MS: i64 = 24 * 60 * MINUTE_MS;

/// Most go from a lone instance to several and back, since a lone one may work in another way.
const CLUSTER_SIZES: [&[usize]; 12] = [
    &[1],
    &[2],
    &[2],
    &[3],
    &[1, 2],
    &[1, 2],
    &[2, 1],
    &[3, 1],
    &[1, 2, 1],
    &[1, 2, 1],
    &[2, 1, 2],
    &[1, 2, 1, 3],
];

#[derive(Debug)]
pub(super) struct Conditions {
    pub machine: MachineSettings,
    pub shards: u32,
    round_bytes: usize,
    round_interval: Duration,
    /// With any, the job runs as a cluster, which has these numbers of instances in turn.
    pub cluster_sizes: &'static [usize],
    /// Whether one instance works, and the others stand by.
    pub has_standbys: bool,
    /// The number of parts into which operations, or changes of size, divide the run.
    pub turns: usize,
    /// Whether a backup is taken, and restored when the disk is lost.
    pub loses_disk: bool,
    /// The most input records in one transaction.
    pub chunk_records: usize,
    /// The longest pause of a client between two things that it does.
    pub pace_ms: u64,
    /// The kinds that can happen in this run. A run that lacks most gets deep into the rest.
    pub mishaps: Vec<Mishap>,
    pub mishap_count: usize,
    pub request_fault_share: f64,
    /// How far the clock may be from true time, either way.
    pub clock_error_ms: i64,
    /// Whether there are producers and readers of their own beside the job.
    pub has_bystanders: bool,
}

impl Conditions {
    pub fn clean() -> Self {
        Self {
            machine: MachineSettings::default(),
            shards: 2,
            round_bytes: 16 << 20,
            round_interval: Duration::ZERO,
            cluster_sizes: &[],
            has_standbys: false,
            turns: 1,
            loses_disk: false,
            chunk_records: usize::MAX,
            pace_ms: 0,
            mishaps: Vec::new(),
            mishap_count: 0,
            request_fault_share: 0.0,
            clock_error_ms: 0,
            has_bystanders: false,
        }
    }

    /// Sizes follow the input's, so that a large input costs no more rounds than a small one.
    pub fn choose(rng: &mut Rng, scenario: &Scenario) -> Self {
        let &Scenario { ref script, is_thorough, cluster_percent, .. } = scenario;
        let is_cluster = rng.u8(..100) < cluster_percent;
        let operations = script.operations().count();
        let cluster_sizes = match CLUSTER_SIZES[rng.usize(..CLUSTER_SIZES.len())] {
            _ if !is_cluster => &[],
            sizes if operations > 0 => &sizes[..1],
            sizes => sizes,
        };
        let mut machine = choose_machine(rng, script);
        // A restore holds the tombstones, except in a cluster, which counts on their being kept.
        let tombstones_ms = if is_cluster { DAY_MS } else { rng.i64(0..100) };
        machine.topics.push(setting(None, "delete.retention.ms", tombstones_ms));
        let rereads = script.operations().any(|it| matches!(it, Operation::Reset));
        if is_thorough && !rereads && rng.bool() {
            // Only the job's hold keeps its input.
            let inputs: BTreeSet<_> = script.records.iter().map(|record| &*record.topic).collect();
            let kept_for_no_time = |topic| setting(Some(topic), "retention.ms", 0);
            machine.topics.extend(inputs.into_iter().map(kept_for_no_time));
        }
        let mut mishaps: Vec<_> = Mishap::ALL.into_iter().filter(|_| rng.u8(..5) < 3).collect();
        mishaps.push(Mishap::ALL[rng.usize(..Mishap::ALL.len())]);
        Self {
            machine,
            shards: rng.u32(if cluster_sizes.len() > 1 { 2 } else { 1 }..=3),
            round_bytes: (script.bytes() / spread(rng, 1..=32) as usize).clamp(1, 16 << 20),
            round_interval: Duration::from_millis(if rng.u8(..4) == 0 { rng.u64(..20) } else { 0 }),
            cluster_sizes,
            has_standbys: matches!(cluster_sizes, [2 | 3]) && rng.bool(),
            turns: cluster_sizes.len().max(1 + operations),
            // A restore cannot take back the time that a script lets pass.
            loses_disk: is_thorough
                && script.duration.is_zero()
                && rng.u8(..if operations > 0 { 3 } else { 8 }) == 0,
            chunk_records: (script.records.len() / rng.usize(1..8)).max(1),
            pace_ms: spread(rng, 1..=30),
            mishaps,
            mishap_count: rng.usize(if is_cluster { 1..5 } else { 2..9 }),
            request_fault_share: [0.0, 0.0, 0.02, 0.1, 0.25][rng.usize(..5)],
            clock_error_ms: if is_thorough { 8 * 60 * MINUTE_MS } else { MINUTE_MS },
            // They test the broker, which the other runs do at less cost.
            has_bystanders: is_thorough && !is_cluster && operations == 0,
        }
    }

    pub fn is_clean(&self) -> bool {
        self.mishaps.is_empty()
    }

    pub fn is_cluster(&self) -> bool {
        !self.cluster_sizes.is_empty()
    }

    pub fn apply(&self, runtime: Runtime) -> Runtime {
        let runtime = if self.is_cluster() {
            runtime.as_cluster().standby(self.has_standbys)
        } else {
            runtime
        };
        runtime.max_round_bytes(self.round_bytes).min_round_interval(self.round_interval)
    }
}

/// Small segments, a small journal and an eager cleaner, so that faults fall in work that is rare otherwise.
fn choose_machine(rng: &mut Rng, script: &Script) -> MachineSettings {
    let least_bytes = script.bytes() as u64 / 32;
    let segment_bytes = spread(rng, 1 << 10..=4 << 10).max(least_bytes).min(1 << 30);
    MachineSettings {
        sync_ms: (rng.u8(..4) > 0).then(|| rng.u64(..6)),
        bulk_bytes: Some(spread(rng, 64..=16 << 10) as usize),
        journal_bytes: Some(spread(rng, 2 << 10..=128 << 10)),
        cleaning_interval: Some(Duration::from_millis(spread(rng, 10..=1000))),
        compaction_memory: Some(spread(rng, 256..=16 << 10).max(least_bytes * 8) as usize),
        min_compaction_bytes: Some(spread(rng, 256..=4 << 10).max(least_bytes)),
        // A short one lets a stall end it, and spares the run a long wait for a dead instance.
        session_timeout: (rng.u8(..8) > 0).then(|| Duration::from_millis(rng.u64(1_200..2_500))),
        topics: vec![setting(None, "segment.bytes", segment_bytes)],
    }
}

fn setting(topic: Option<&str>, name: &'static str, value: impl ToString) -> TopicSetting {
    TopicSetting { topic: topic.map(String::from), name, value: value.to_string() }
}

/// A number of which each order of magnitude is as likely. The range starts at 1 or more.
pub(super) fn spread(rng: &mut Rng, range: RangeInclusive<u64>) -> u64 {
    let (least, most) = range.into_inner();
    let low = 1 << rng.u32(least.ilog2()..=most.ilog2());
    rng.u64(low..2 * low).clamp(least, most)
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Mishap {
    /// At some operation of the disk.
    PowerCut,
    BrokerKill,
    FailedWrite,
    FailedSync,
    /// Between two operations, in any way.
    Restart,
    CrashAfterPrepare,
    Kill,
    Stall,
    Zombie,
    ClockJump,
    /// Most requests go wrong for a while.
    Storm,
}

impl Mishap {
    pub const ALL: [Self; 11] = [
        Self::PowerCut,
        Self::BrokerKill,
        Self::FailedWrite,
        Self::FailedSync,
        Self::Restart,
        Self::CrashAfterPrepare,
        Self::Kill,
        Self::Stall,
        Self::Zombie,
        Self::ClockJump,
        Self::Storm,
    ];
}
