//! The open round. It does its work in passes, each of which goes through every wave, so that its
//! limits can be checked between them and what crosses a shuffle stays small.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use semel_client::Offsets;
use semel_operators::engine::{Completion, Failure, Parcel, Request, Times};
use tokio::time::Instant;

use super::backlog::Piece;
use super::calls::Ended;
use super::commit::Commit;
use super::intake::Intake;
use super::shards::Shards;
use super::{Stats, dead_letters};
use crate::Error;
use crate::cluster::Marks;
use crate::job::{Deployment, Slot};
use crate::settings::Settings;
use crate::shard::{RoundInputs, Setback, Task, Wave};
use crate::topics::Writes;

/// Less input than this is not worth waking another thread for.
const MIN_LANE_BYTES: usize = 16 << 10;
const MAX_LANE_BYTES: usize = 512 << 10;
/// What a dead letter is taken to add to a round's output.
const DEAD_LETTER_BYTES: usize = 256;

#[derive(Default)]
pub(super) struct Round {
    inputs: Arc<RoundInputs>,
    outputs: Writes,
    changes: Writes,
    dead_letters: Vec<Failure>,
    /// The calls to make once it has committed.
    pub requests: Vec<Request>,
    started: Option<Instant>,
    records_read: u64,
    input_bytes: usize,
    output_bytes: usize,
}

/// What a pass starts with: input, or timers and the results of calls, or nothing.
#[derive(Default)]
pub(super) struct Pass {
    /// For wave 0, by shard.
    tasks: BTreeMap<usize, Task>,
    input_bytes: usize,
    fires: bool,
    times: Times,
    /// Whether it also releases what steps held back, and seals.
    pub closing: bool,
}

impl Pass {
    pub fn has_input(&self) -> bool {
        self.input_bytes > 0
    }

    pub fn closing(times: Times) -> Self {
        Self { times, closing: true, ..Self::default() }
    }
}

/// What a pass leaves for the driver.
pub(super) struct Passed {
    /// Those of the slots that it read.
    pub watermarks: BTreeMap<usize, i64>,
    /// Those that came through repartition slots.
    pub marks: Vec<(usize, Marks)>,
    pub requests: Vec<Request>,
    pub cost: PassCost,
}

/// What a pass took and made.
pub(super) struct PassCost {
    input_bytes: usize,
    made_bytes: usize,
    time: Duration,
}

impl Round {
    pub fn has_begun(&self) -> bool {
        self.started.is_some()
    }

    pub fn began(&self) -> Option<Instant> {
        self.started
    }

    pub fn begin(&mut self) {
        self.started.get_or_insert_with(Instant::now);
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

    /// Moves about `budget` bytes from the backlog into the round, and deals them to the threads.
    ///
    /// Each thread gets a stretch, whatever its partitions. But a watermark moves record by record, so a
    /// partition that has one goes to one thread.
    pub fn admit(
        &mut self,
        (intake, open): (&mut Intake, &[bool]),
        budget: usize,
        shards: &Shards,
        times: Times,
    ) -> Result<Pass, Error> {
        let wanted = budget.min(intake.backlog.bytes(open));
        let lanes = shards
            .iter()
            .map(|shard| shard.index)
            .take((wanted / MIN_LANE_BYTES).clamp(1, shards.lanes()));
        let lanes: Vec<_> = lanes.collect();
        let inputs = Arc::make_mut(&mut self.inputs);
        let mut pass = Pass { times, ..Pass::default() };
        let mut timed_lanes = BTreeMap::new();
        for &stretch in &lanes {
            let share = wanted.div_ceil(lanes.len()).max(1);
            for Piece { slot, batch, bytes } in
                intake.backlog.take(share, open, &mut intake.moved)?
            {
                let Slot { source, shard, .. } = intake.layout.slots[slot];
                let (is_shuffled, watermark) =
                    (shards.job().wave_of(source) > 0, intake.watermarks.get(slot));
                let next_lane = lanes[timed_lanes.len() % lanes.len()];
                let lane = match watermark {
                    Some(_) => *timed_lanes.entry(slot).or_insert(next_lane),
                    None if is_shuffled => shard,
                    None => stretch,
                };
                let task = pass.tasks.entry(lane as usize).or_default();
                task.watermarks.extend(watermark.map(|ms| (slot, ms)));
                pass.input_bytes += bytes.len();
                task.spans.push((slot, source, inputs.add(batch, bytes, is_shuffled)));
            }
        }
        self.input_bytes += pass.input_bytes;
        if !intake.moved.is_empty() {
            self.begin();
        }
        Ok(pass)
    }

    /// A pass that fires timers and takes the results of calls.
    pub fn admit_events(&mut self, ended: Vec<Ended>, times: Times) -> Pass {
        self.begin();
        let inputs = Arc::make_mut(&mut self.inputs);
        let mut pass = Pass { times, fires: true, ..Pass::default() };
        for (Request { step, shard, number, origin, .. }, result) in ended {
            let completion = Completion { step, number, input: inputs.recall(origin), result };
            pass.tasks.entry(shard as usize).or_default().completions.push(completion);
        }
        pass
    }

    /// Runs a pass through every wave.
    pub async fn pass(&mut self, shards: &mut Shards, pass: Pass) -> Result<Passed, Setback> {
        let Pass { mut tasks, input_bytes, fires, times, closing } = pass;
        let (plan, times) = (shards.job().plan.clone(), Arc::new(times));
        let _passing = shards.job().meter.passing();
        let (started, size_before) = (Instant::now(), self.output_bytes + shards.dirty_bytes());
        let (mut watermarks, mut marks, mut requests) = (BTreeMap::new(), Vec::new(), Vec::new());
        let mut waiting: Vec<Parcel> = Vec::new();
        for number in 0..=plan.last_wave() {
            for parcel in waiting.extract_if(.., |parcel| plan.wave_of(parcel) == number) {
                tasks.entry(parcel.shard as usize).or_default().parcels.push(parcel);
            }
            let fires = fires && number == 0;
            let wave_tasks = shards.places().enumerate().map(|(index, shard)| {
                let shard = shard?;
                let is_needed =
                    (fires && shard.has_due(&times)) || (closing && shard.must_close(number));
                tasks.remove(&index).or_else(|| is_needed.then(Task::default))
            });
            let wave_tasks = wave_tasks.collect();

            let wave =
                Wave { number, fires, closing, times: times.clone(), inputs: self.inputs.clone() };
            // Results come in shard order, which in wave 0 is the order of each partition.
            for produced in
                shards.run(wave_tasks, move |shard, task| shard.run(&wave, task)).await?
            {
                self.records_read += produced.records_read;
                self.output_bytes += produced.outputs.iter().map(|(_, b)| b.size()).sum::<usize>();
                self.output_bytes += produced.dead_letters.len() * DEAD_LETTER_BYTES;
                self.outputs.extend(produced.outputs);
                self.changes.extend(produced.changes);
                self.dead_letters.extend(produced.dead_letters);
                waiting.extend(produced.parcels);
                watermarks.extend(produced.watermarks);
                marks.extend(produced.marks);
                requests.extend(produced.requests);
            }
        }
        let made_bytes = (self.output_bytes + shards.dirty_bytes()).saturating_sub(size_before);
        let cost = PassCost { input_bytes, made_bytes, time: started.elapsed() };
        Ok(Passed { watermarks, marks, requests, cost })
    }

    /// What the closed round commits, and what it counts for.
    pub async fn into_commit(
        mut self,
        job: &Deployment,
        offsets: Offsets,
    ) -> Result<(Commit, Stats), Error> {
        let mut stats =
            Stats { records_read: self.records_read, rounds_committed: 1, ..Stats::default() };
        let inputs = Arc::make_mut(&mut self.inputs);
        if let Some(write) = dead_letters::encode(job, inputs, self.dead_letters).await? {
            stats.dead_letters = write.1.len() as u64;
            self.outputs.push(write);
        }
        let group = job.id.as_str().into();
        Ok((Commit { outputs: self.outputs, changes: self.changes, offsets, group }, stats))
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
