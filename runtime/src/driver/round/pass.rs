//! A pass takes some input or timers through every wave. A round's limits are checked between passes, and
//! what crosses a shuffle stays small.

use std::collections::BTreeMap;
use std::sync::Arc;

use semel_operators::engine::{
    Allowance, Failure, Held, Late, Parcel, Reach, Request, Survived, Times,
};
use tokio::time::Instant;

use super::sizer::PassCost;
use crate::driver::shards::Shards;
use crate::job::cluster::Marks;
use crate::job::routing::{Destinations, Unrouted};
use crate::job::topics::Writes;
use crate::shard::{RoundInputs, Setback, Staged, Target, Task, Wave, Written, interleave};

/// What a record that is set aside is taken to add to a round's output.
const SET_ASIDE_BYTES: usize = 256;
/// Less than this is interleaved without waking a thread.
const MIN_POOLED_BYTES: usize = 16 << 10;

/// What a pass starts with: input, or timers and the results of calls, or nothing.
#[derive(Default)]
pub(crate) struct Pass {
    /// For wave 0, by shard.
    pub tasks: BTreeMap<usize, Task>,
    pub input_bytes: usize,
    pub times: Times,
    /// Set if timers fire on this shard only.
    pub only_shard: Option<u32>,
    /// Whether it also releases what steps held back, and seals. That ends its segment.
    pub closing: bool,
}

/// What passes have made for their round to commit.
#[derive(Default)]
pub(crate) struct Made {
    pub outputs: Writes,
    /// What the outputs lack.
    pub unrouted: Unrouted,
    pub changes: Writes,
    /// The failures that become dead letters.
    pub failures: Vec<Failure>,
    pub late: Vec<Late>,
    /// The calls to make once the round has committed.
    pub requests: Vec<Request>,
    pub records_read: u64,
    /// About the size of all that but the changes.
    pub bytes: usize,
    /// The size of the changes.
    pub sealed_bytes: usize,
}

pub(crate) struct Passed {
    pub made: Made,
    /// Those of the slots that it read.
    pub watermarks: BTreeMap<usize, i64>,
    /// Those that came through repartition slots.
    pub marks: Vec<(usize, Marks)>,
    pub diverted: Vec<Held>,
    pub cost: PassCost,
}

/// How a pass ended. If records failed after they may have had effects, its segment must be undone.
pub(crate) type Outcome = Result<Passed, Vec<Survived>>;

impl Made {
    pub fn append(&mut self, mut other: Self) {
        self.outputs.append(&mut other.outputs);
        self.unrouted.append(other.unrouted);
        self.changes.append(&mut other.changes);
        self.failures.append(&mut other.failures);
        self.late.append(&mut other.late);
        self.requests.append(&mut other.requests);
        self.records_read += other.records_read;
        self.bytes += other.bytes;
        self.sealed_bytes += other.sealed_bytes;
    }

    pub fn add_failure(&mut self, failure: Failure) {
        self.failures.push(failure);
        self.bytes += SET_ASIDE_BYTES;
    }

    fn add_outputs(&mut self, outputs: Writes) {
        for write in outputs.into_iter().filter(|(_, buffer)| !buffer.is_empty()) {
            self.bytes += write.1.size();
            self.outputs.push(write);
        }
    }
}

impl Pass {
    pub fn at(times: Times) -> Self {
        Self { times, ..Self::default() }
    }

    pub fn closing(times: Times) -> Self {
        Self { closing: true, ..Self::at(times) }
    }

    pub fn has_input(&self) -> bool {
        self.input_bytes > 0
    }

    pub async fn run(
        self,
        shards: &mut Shards,
        inputs: &Arc<RoundInputs>,
        allowance: Arc<Allowance>,
    ) -> Result<Outcome, Setback> {
        let Self { mut tasks, input_bytes, times, only_shard, closing } = self;
        let (job, mut times, segment) = (shards.job().clone(), Arc::new(times), shards.segment());
        let outputs = job.outputs_now();
        let _passing = job.meter.passing();
        let (started, dirty_before) = (Instant::now(), shards.dirty_bytes());
        let (mut made, mut staged) = (Made::default(), BTreeMap::<Target, Vec<Staged>>::new());
        let (mut watermarks, mut marks, mut diverted) = (BTreeMap::new(), Vec::new(), Vec::new());
        let mut waiting: Vec<Parcel> = Vec::new();
        for number in 0..=job.plan.last_wave() {
            for parcel in waiting.extract_if(.., |parcel| job.plan.wave_of(parcel) == number) {
                tasks.entry(parcel.shard as usize).or_default().parcels.push(parcel);
            }
            let wave_tasks = shards.places().enumerate().map(|(index, shard)| {
                let shard = shard?;
                let fires = only_shard.is_none_or(|only| only == shard.index);
                let is_needed = (fires && shard.has_timers(number, &times))
                    || (closing && shard.must_close(number));
                let task = tasks.remove(&index).or_else(|| is_needed.then(Task::default));
                task.map(|task| Task { fires, ..task })
            });
            let wave_tasks = wave_tasks.collect();

            let wave = Wave {
                number,
                segment,
                closing,
                times: times.clone(),
                inputs: inputs.clone(),
                outputs: outputs.clone(),
                allowance: allowance.clone(),
            };
            let results = shards.run(wave_tasks, move |shard, task| shard.run(&wave, task)).await?;
            if results.iter().any(|produced| produced.must_be_undone()) {
                let failures = results.into_iter().flat_map(|produced| produced.aside.failures);
                return Ok(Err(failures.filter(|it| it.reach != Reach::Contained).collect()));
            }
            // Results come in shard order, which in wave 0 is the order of each partition.
            for produced in results {
                made.records_read += produced.records_read;
                for Written { target, buffer, staged: part } in produced.outputs {
                    match part {
                        Some(part) => staged.entry(target).or_default().push(part),
                        None => made.add_outputs(vec![(
                            outputs[target.0].partitions[target.1].clone(),
                            buffer,
                        )]),
                    }
                }
                made.unrouted.append(produced.unrouted);
                made.add_outputs(produced.shuffled);
                made.sealed_bytes +=
                    produced.changes.iter().map(|(_, it)| it.size()).sum::<usize>();
                made.changes.extend(produced.changes);
                produced.aside.failures.into_iter().for_each(|it| made.add_failure(it.failure));
                made.bytes += produced.aside.late.len() * SET_ASIDE_BYTES;
                made.late.extend(produced.aside.late);
                made.requests.extend(produced.requests);
                diverted.extend(produced.aside.diverted);
                waiting.extend(produced.parcels);
                watermarks.extend(produced.watermarks);
                marks.extend(produced.marks);
                for (input, rises) in produced.rises {
                    let (steps, rises) =
                        (&mut Arc::make_mut(&mut times).in_order, Arc::from(rises));
                    steps
                        .iter_mut()
                        .filter(|it| it.input == input)
                        .for_each(|it| it.rises = Arc::clone(&rises));
                }
            }
        }
        made.add_outputs(interleaved(shards, outputs, staged).await?);
        let made_bytes = (made.bytes + shards.dirty_bytes()).saturating_sub(dirty_before);
        let (counted_bytes, time) = (allowance.made(), started.elapsed());
        let cost = PassCost { input_bytes, made_bytes, counted_bytes, time };
        Ok(Ok(Passed { made, watermarks, marks, diverted, cost }))
    }
}

async fn interleaved(
    shards: &mut Shards,
    outputs: Arc<Destinations>,
    staged: BTreeMap<Target, Vec<Staged>>,
) -> Result<Writes, Setback> {
    let bytes = staged.values().flatten().map(Staged::size).sum::<usize>();
    let work = move |((output, partition), parts): (Target, Vec<Staged>)| {
        let topic = &outputs[output];
        Ok((topic.partitions[partition].clone(), interleave(&parts, topic.new_buffer())?))
    };
    match bytes {
        ..MIN_POOLED_BYTES => staged.into_iter().map(work).collect(),
        _ => shards.pool.run(Vec::from_iter(staged), work).await?.into_iter().collect(),
    }
}
