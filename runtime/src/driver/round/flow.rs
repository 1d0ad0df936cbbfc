//! Which task of a pass can run next. No I/O.
//!
//! The input comes in *parts*. Each is fed to the steps in *stretches*, and then goes through the later waves, in
//! each of which a shard has one *turn*. Every shard takes its turns in the order of parts and then waves, as it
//! would if each part were a pass, so the results are the same. But it waits only for the values of its turn, and
//! feeding runs ahead. So a slow shard does not leave the other threads idle.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use semel_operators::engine::{Parcel, Plan, Reach, Survived};
use tokio::time::Instant;

use super::made::Gathered;
use crate::Error;
use crate::job::routing::Destinations;
use crate::job::topics::Writes;
use crate::shard::pool::Tasks;
use crate::shard::{Produced, Setback, Shard, Staged, Target, Task, Wave, interleave};

/// Less than this is interleaved by one thread.
const MIN_SHARED_BYTES: usize = 16 << 10;

type Interleaving = Vec<(Target, Vec<Staged>)>;

pub(super) struct Flow {
    plan: Arc<Plan>,
    /// Those that no task has.
    pub shards: Vec<Option<Box<Shard>>>,
    shards_here: usize,
    /// The time that its tasks have taken together.
    pub work: Duration,
    only_shard: Option<u32>,
    /// What stretches are fed with.
    feeding: Arc<Wave>,
    /// Whether the last part has turns in wave 0, and whether it closes.
    starts_with_turns: bool,
    closing: bool,
    parts: Vec<Part>,
    /// Those that have not started, each with its part and its place there.
    stretches: VecDeque<(usize, usize, Task)>,
    running_stretches: usize,
    /// The watermark that the last stretch of a slot has left. It is `None` while one is running.
    watermarks: BTreeMap<usize, Option<i64>>,
    /// For each shard that is here and not in a turn, the part and the wave of its next.
    next_turns: Vec<Option<(usize, usize)>>,
    /// The shards that can take that turn: by part, and then the one with the most values first.
    ready: BTreeSet<(usize, Reverse<usize>, usize)>,
    /// The parts whose stretches or present wave have just ended.
    ended: Vec<usize>,
    interleavings: VecDeque<(usize, Interleaving)>,
    /// The outcomes of the tasks that have failed, by part, wave and place. No further wave starts.
    failed: BTreeMap<(usize, usize, usize), Result<Vec<Survived>, Setback>>,
}

#[derive(Default)]
struct Part {
    /// `None` until it has been fed.
    wave: Option<Arc<Wave>>,
    /// How many of its stretches, or of that wave's turns, have yet to end.
    left: usize,
    tasks: BTreeMap<usize, Task>,
    /// Of those that have ended, by their places. So stretches are in the order of each partition.
    results: BTreeMap<usize, Produced>,
    /// For later waves.
    parcels: Vec<Parcel>,
    gathered: Gathered,
    interleaved: BTreeMap<Target, Writes>,
}

pub(super) enum Work {
    /// A stretch has its place in its part, and a turn has none.
    Steps {
        part: usize,
        stretch: Option<usize>,
        shard: Box<Shard>,
        wave: Arc<Wave>,
        task: Task,
    },
    Interleave {
        part: usize,
        staged: Interleaving,
        outputs: Arc<Destinations>,
    },
}

pub(super) enum Done {
    Steps {
        stretch: Option<usize>,
        shard: Box<Shard>,
        wave: usize,
        produced: Box<Result<Produced, Setback>>,
    },
    Interleaved(Target, Result<Writes, Error>),
}

impl Flow {
    pub fn new(
        plan: Arc<Plan>,
        shards: Vec<Option<Box<Shard>>>,
        (wave, only_shard): (Wave, Option<u32>),
        stretches: Vec<Vec<Task>>,
        tasks: BTreeMap<usize, Task>,
    ) -> Self {
        let mut parts =
            Vec::from_iter(stretches.iter().map(|it| Part { left: it.len(), ..Part::default() }));
        let starts_with_turns = wave.closing || parts.is_empty() || !tasks.is_empty();
        let last = parts.pop().unwrap_or_default();
        parts.push(Part { tasks, ..last });
        let numbered = |(part, tasks): (usize, Vec<Task>)| {
            tasks.into_iter().enumerate().map(move |(place, task)| (part, place, task))
        };
        let mut flow = Self {
            shards_here: shards.iter().flatten().count(),
            work: Duration::ZERO,
            closing: wave.closing,
            feeding: Arc::new(Wave { closing: false, ..wave }),
            stretches: stretches.into_iter().enumerate().flat_map(numbered).collect(),
            running_stretches: 0,
            watermarks: BTreeMap::new(),
            next_turns: Vec::new(),
            ready: BTreeSet::new(),
            ended: (0..parts.len()).filter(|&part| parts[part].left == 0).collect(),
            interleavings: VecDeque::new(),
            failed: BTreeMap::new(),
            plan,
            shards,
            only_shard,
            starts_with_turns,
            parts,
        };
        let first = (0, flow.first_wave(0));
        flow.next_turns = flow.shards.iter().map(|shard| shard.as_ref().map(|_| first)).collect();
        flow.start_waves();
        flow
    }

    /// What it has made, or the failures for which it must be undone.
    pub fn outcome(self) -> Result<Result<Gathered, Vec<Survived>>, Setback> {
        let (mut setback, mut failures) = (None, None::<Vec<_>>);
        for failed in self.failed.into_values() {
            match failed {
                Ok(more) => failures.get_or_insert_default().extend(more),
                Err(next) => setback = Some(Setback::graver_of(setback, next)),
            }
        }
        setback.map_or(Ok(()), Err)?;
        if let Some(failures) = failures {
            return Ok(Err(failures));
        }
        let mut all = Gathered::default();
        for Part { wave, gathered, interleaved, .. } in self.parts {
            assert!(wave.is_some_and(|it| it.number > self.plan.last_wave()), "a pass ended early");
            all.append(gathered);
            interleaved.into_values().for_each(|writes| all.made.add_outputs(writes));
        }
        Ok(Ok(all))
    }

    fn is_last(&self, part: usize) -> bool {
        part + 1 == self.parts.len()
    }

    fn first_wave(&self, part: usize) -> usize {
        usize::from(!(self.is_last(part) && self.starts_with_turns))
    }

    /// Takes each part on whose stretches or wave have ended.
    fn start_waves(&mut self) {
        while let Some(index) = self.ended.pop().filter(|_| self.failed.is_empty()) {
            let (first_wave, closing) =
                (self.first_wave(index), self.closing && self.is_last(index));
            let part = &mut self.parts[index];
            let mut wave = match part.wave.as_deref() {
                Some(last) => Wave { number: last.number + 1, ..last.clone() },
                None => Wave { number: first_wave, closing, ..Wave::clone(&self.feeding) },
            };
            for mut produced in mem::take(&mut part.results).into_values() {
                part.parcels.append(&mut produced.parcels);
                for (input, rises) in mem::take(&mut produced.rises) {
                    let (steps, rises) =
                        (&mut Arc::make_mut(&mut wave.times).in_order, Arc::from(rises));
                    steps
                        .iter_mut()
                        .filter(|it| it.input == input)
                        .for_each(|it| it.rises = Arc::clone(&rises));
                }
                part.gathered.add(produced, &wave.outputs);
            }
            for parcel in part.parcels.extract_if(.., |it| self.plan.wave_of(it) == wave.number) {
                part.tasks.entry(parcel.shard as usize).or_default().parcels.push(parcel);
            }
            let has_ended = wave.number > self.plan.last_wave();
            (part.wave, part.left) = (Some(Arc::new(wave)), self.shards_here);
            if has_ended {
                self.queue_interleavings(index);
            } else if self.shards_here == 0 {
                self.ended.push(index);
            } else {
                (0..self.shards.len()).for_each(|shard| self.find_turn(shard));
            }
        }
    }

    fn queue_interleavings(&mut self, part: usize) {
        let staged = Vec::from_iter(mem::take(&mut self.parts[part].gathered.staged));
        match staged.iter().flat_map(|(_, staged)| staged).map(Staged::size).sum() {
            _ if staged.is_empty() => {}
            ..MIN_SHARED_BYTES => self.interleavings.push_back((part, staged)),
            _ => self.interleavings.extend(staged.into_iter().map(|it| (part, vec![it]))),
        }
    }

    /// Passes over the turns in which a shard has nothing to do, and notes if it can take the next.
    fn find_turn(&mut self, index: usize) {
        while let Some((number, wave)) = self.next_turns[index].filter(|it| it.0 < self.parts.len())
        {
            if wave > self.plan.last_wave() {
                self.next_turns[index] = Some((number + 1, self.first_wave(number + 1)));
                continue;
            }
            let (fires, part) = (self.fires(index), &mut self.parts[number]);
            let Some(present) = part.wave.as_ref().filter(|it| it.number == wave) else { return };
            let (times, closing, task) = (&present.times, present.closing, part.tasks.get(&index));
            match &self.shards[index] {
                Some(shard)
                    if task.is_some()
                        || (fires && shard.has_timers(wave, times))
                        || (closing && shard.must_close(wave)) =>
                {
                    self.ready.insert((number, Reverse(values_in(task)), index));
                    return;
                }
                // It is feeding, and is asked when it comes back.
                None if task.is_some() || closing || !times.in_order.is_empty() => return,
                _ => self.end_turn(index, (number, wave)),
            }
        }
    }

    fn fires(&self, shard: usize) -> bool {
        self.only_shard.is_none_or(|only| only as usize == shard)
    }

    fn end_turn(&mut self, shard: usize, (part, wave): (usize, usize)) {
        self.next_turns[shard] = Some((part, wave + 1));
        self.count_down(part);
    }

    fn count_down(&mut self, part: usize) {
        self.parts[part].left -= 1;
        self.ended.extend((self.parts[part].left == 0).then_some(part));
    }

    fn take_turn(&mut self) -> Option<Work> {
        let (part, _, index) = self.ready.pop_first()?;
        let (shard, wave) = (self.shards[index].take()?, self.parts[part].wave.clone()?);
        let task = self.parts[part].tasks.remove(&index).unwrap_or_default();
        self.next_turns[index] = None;
        Some(Work::Steps {
            part,
            stretch: None,
            shard,
            wave,
            task: Task { fires: self.fires(index), ..task },
        })
    }

    /// The first shard that is free feeds it. With few shards feeding, more adds up before the shuffles.
    fn take_stretch(&mut self) -> Option<Work> {
        let index = self.shards.iter().position(Option::is_some)?;
        let is_free = |slot: &usize| self.watermarks.get(slot) != Some(&None);
        let (part, place, mut task) =
            self.stretches.pop_front_if(|it| it.2.watermarks.keys().all(is_free))?;
        for (&slot, watermark) in &mut task.watermarks {
            *watermark = self.watermarks.insert(slot, None).flatten().unwrap_or(*watermark);
        }
        if let Some((part, _)) = self.next_turns[index].filter(|it| it.0 < self.parts.len()) {
            self.ready.remove(&(
                part,
                Reverse(values_in(self.parts[part].tasks.get(&index))),
                index,
            ));
        }
        self.running_stretches += 1;
        let (shard, wave) = (self.shards[index].take()?, self.feeding.clone());
        Some(Work::Steps { part, stretch: Some(place), shard, wave, task })
    }

    fn take_interleaving(&mut self) -> Option<Work> {
        let (part, staged) = self.interleavings.pop_front()?;
        Some(Work::Interleave { part, staged, outputs: self.feeding.outputs.clone() })
    }

    fn finish_steps(
        &mut self,
        part: usize,
        (stretch, wave): (Option<usize>, usize),
        shard: Box<Shard>,
        produced: Result<Produced, Setback>,
    ) {
        let index = shard.index as usize;
        let place = stretch.unwrap_or(index);
        self.shards[index] = Some(shard);
        self.running_stretches -= usize::from(stretch.is_some());
        let produced = match produced {
            Ok(produced) if !produced.must_be_undone() => produced,
            failed => {
                let failures = failed.map(|it| it.aside.failures);
                let uncontained = |mut failures: Vec<Survived>| {
                    failures.retain(|it| it.reach != Reach::Contained);
                    failures
                };
                self.failed.insert(
                    (part, wave + usize::from(stretch.is_none()), place),
                    failures.map(uncontained),
                );
                // Its steps may be left with anything. The others end their waves, so that the same failure is
                // named whichever came first.
                self.next_turns[index] = None;
                self.stretches.clear();
                return self.interleavings.clear();
            }
        };
        if stretch.is_some() {
            self.watermarks.extend(produced.watermarks.iter().map(|(&slot, &ms)| (slot, Some(ms))));
            self.count_down(part);
        } else {
            self.end_turn(index, (part, wave));
        }
        self.parts[part].results.insert(place, produced);
        self.find_turn(index);
    }
}

fn values_in(task: Option<&Task>) -> usize {
    task.map_or(0, |task| task.parcels.iter().map(|parcel| parcel.count).sum())
}

impl Tasks for Flow {
    type Task = Work;
    type Done = (usize, Done, Duration);

    fn take(&mut self) -> Option<Work> {
        // A partition with a watermark is fed by one thread at a time, so that must not wait for the turns.
        let next_parts = self.stretches.front().zip(self.ready.first());
        let feeds_first = self.running_stretches == 0
            && next_parts.is_some_and(|(fed, turn)| fed.0 <= turn.0 + 1);
        (feeds_first.then(|| self.take_stretch()).flatten())
            .or_else(|| self.take_turn())
            .or_else(|| self.take_interleaving())
            .or_else(|| self.take_stretch())
    }

    fn run(work: Work) -> Self::Done {
        let started = Instant::now();
        let (part, done) = match work {
            Work::Steps { part, stretch, mut shard, wave, task } => {
                let produced = Box::new(shard.run(&wave, task));
                (part, Done::Steps { stretch, shard, wave: wave.number, produced })
            }
            Work::Interleave { part, staged, outputs } => {
                let first = staged[0].0;
                let writes = staged.into_iter().map(|((output, partition), staged)| {
                    let topic = &outputs[output];
                    Ok((
                        topic.partitions[partition].clone(),
                        interleave(&staged, topic.new_buffer())?,
                    ))
                });
                (part, Done::Interleaved(first, writes.collect()))
            }
        };
        (part, done, started.elapsed())
    }

    fn finish(&mut self, (part, done, time): Self::Done) {
        self.work += time;
        match done {
            Done::Steps { stretch, shard, wave, produced } => {
                self.finish_steps(part, (stretch, wave), shard, *produced)
            }
            Done::Interleaved(first, Ok(writes)) => {
                _ = self.parts[part].interleaved.insert(first, writes)
            }
            Done::Interleaved(_, Err(error)) => {
                _ = self.failed.insert((part, usize::MAX, 0), Err(error.into()))
            }
        }
        self.start_waves();
    }
}
