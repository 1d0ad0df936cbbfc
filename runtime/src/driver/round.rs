//! The open round. It takes its input in passes, each of which goes through every wave, so that its
//! limits can be checked between them and what crosses a shuffle stays small.

use std::sync::Arc;
use std::time::Duration;

use semel_client::Offsets;
use semel_operators::engine::{Failure, Parcel};
use tokio::time::Instant;

use super::backlog::Backlog;
use super::commit::Commit;
use super::shards::Shards;
use super::{Stats, dead_letters};
use crate::Error;
use crate::job::Deployment;
use crate::settings::Settings;
use crate::shard::{RoundInputs, Setback, Span, Task, Wave, Writes};

/// Less input than this is not worth waking another thread for.
const MIN_LANE_BYTES: usize = 16 << 10;
const MAX_LANE_BYTES: usize = 512 << 10;
/// What a dead letter is taken to add to a round's output.
const DEAD_LETTER_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Round {
    inputs: Arc<RoundInputs>,
    /// Where the round leaves the partitions that it has read.
    positions: Offsets,
    outputs: Writes,
    changes: Writes,
    dead_letters: Vec<Failure>,
    started: Option<Instant>,
    records_read: u64,
    input_bytes: usize,
    output_bytes: usize,
}

/// One pass's input: consecutive stretches of the backlog, one for each thread.
#[derive(Default)]
pub(super) struct Lanes {
    spans: Vec<Vec<Span>>,
    bytes: usize,
}

/// What a pass took and made.
pub(super) struct PassCost {
    input_bytes: usize,
    made_bytes: usize,
    time: Duration,
}

impl Round {
    pub fn is_empty(&self) -> bool {
        self.positions.is_empty()
    }

    pub fn is_full(&self, settings: &Settings, shards: &Shards) -> bool {
        // Changed state cannot be evicted, so it gets only a part of the memory for state.
        let max_dirty_bytes = settings.max_round_bytes.min(settings.state_memory / 4);
        self.input_bytes.max(self.output_bytes) >= settings.max_round_bytes
            || shards.dirty_bytes() >= max_dirty_bytes
    }

    pub fn is_overdue(&self, settings: &Settings, now: Instant) -> bool {
        self.started.is_some_and(|started| now - started >= settings.max_round_time)
    }

    /// Moves about `budget` bytes from the backlog into the round.
    pub fn admit(
        &mut self,
        backlog: &mut Backlog,
        budget: usize,
        max_lanes: usize,
    ) -> Result<Lanes, Error> {
        let wanted = budget.min(backlog.bytes());
        let count = (wanted / MIN_LANE_BYTES).clamp(1, max_lanes);
        let inputs = Arc::make_mut(&mut self.inputs);
        let mut lanes = Lanes::default();
        for _ in 0..count {
            let taken = backlog.take(wanted.div_ceil(count).max(1), &mut self.positions)?;
            lanes.bytes += taken.iter().map(|(_, bytes)| bytes.len()).sum::<usize>();
            lanes
                .spans
                .push(taken.into_iter().map(|(batch, bytes)| inputs.add(batch, bytes)).collect());
        }
        self.input_bytes += lanes.bytes;
        if !self.is_empty() {
            self.started.get_or_insert_with(Instant::now);
        }
        Ok(lanes)
    }

    /// Runs input through every wave. A closing pass also releases what steps held back, and seals.
    pub async fn pass(
        &mut self,
        shards: &mut Shards,
        lanes: Lanes,
        closing: bool,
    ) -> Result<PassCost, Setback> {
        let plan = shards.job().plan.clone();
        let (started, size_before) = (Instant::now(), self.output_bytes + shards.dirty_bytes());
        let mut spans = lanes.spans.into_iter();
        let mut waiting: Vec<Parcel> = Vec::new();
        for number in 0..=plan.last_wave() {
            let mut tasks: Vec<_> = (shards.iter())
                .map(|_| Task { spans: spans.next().unwrap_or_default(), parcels: Vec::new() })
                .collect();
            for parcel in waiting.extract_if(.., |parcel| plan.wave_of(parcel) == number) {
                tasks[parcel.shard as usize].parcels.push(parcel);
            }
            let tasks = (shards.iter().zip(tasks))
                .map(|(shard, task)| {
                    let has_input = !task.spans.is_empty() || !task.parcels.is_empty();
                    (has_input || (closing && shard.must_close(number))).then_some(task)
                })
                .collect();

            let wave = Wave { number, closing, inputs: self.inputs.clone() };
            // Results come in shard order, which in wave 0 is the order of the input.
            for produced in shards.run(tasks, move |shard, task| shard.run(&wave, task)).await? {
                self.records_read += produced.records_read;
                self.output_bytes += produced.outputs.iter().map(|(_, b)| b.size()).sum::<usize>();
                self.output_bytes += produced.dead_letters.len() * DEAD_LETTER_BYTES;
                self.outputs.extend(produced.outputs);
                self.changes.extend(produced.changes);
                self.dead_letters.extend(produced.dead_letters);
                waiting.extend(produced.parcels);
            }
        }
        let made_bytes = (self.output_bytes + shards.dirty_bytes()).saturating_sub(size_before);
        Ok(PassCost { input_bytes: lanes.bytes, made_bytes, time: started.elapsed() })
    }

    /// What the closed round commits, and what it counts for.
    pub fn into_commit(mut self, job: &Deployment) -> Result<(Commit, Stats), Error> {
        let mut stats =
            Stats { records_read: self.records_read, rounds_committed: 1, ..Stats::default() };
        if let Some(write) = dead_letters::encode(job, &self.inputs, self.dead_letters)? {
            stats.dead_letters = write.1.len() as u64;
            self.outputs.push(write);
        }
        Ok((
            Commit { outputs: self.outputs, changes: self.changes, offsets: self.positions },
            stats,
        ))
    }
}

/// Sizes passes so that each uses a small part of a round's limits, however slow or prolific the steps.
pub(super) struct PassSizer {
    budget: usize,
    max_budget: usize,
    target_bytes: usize,
    target_time: Duration,
}

impl PassSizer {
    pub fn new(settings: &Settings, lanes: usize) -> Self {
        Self {
            // One record, until something is known about the steps.
            budget: 1,
            max_budget: (lanes * MAX_LANE_BYTES).min(settings.max_round_bytes.div_ceil(4)),
            target_bytes: settings.max_round_bytes.min(settings.state_memory / 4).div_ceil(2),
            target_time: (settings.max_round_time / 4).max(Duration::from_millis(1)),
        }
    }

    pub fn budget(&self) -> usize {
        self.budget
    }

    pub fn adjust(&mut self, cost: &PassCost) {
        if cost.input_bytes == 0 {
            return;
        }
        let load = (cost.time.div_duration_f64(self.target_time))
            .max(cost.made_bytes as f64 / self.target_bytes as f64);
        if load > 1.0 || cost.input_bytes >= self.budget {
            let fitting = cost.input_bytes as f64 / load.max(0.25);
            self.budget = (fitting as usize).clamp(1, self.max_budget);
        }
    }
}
