//! The settings that every model is checked under.

use std::fmt::Debug;
use std::time::Duration;

use fastrand::Rng;
use semel::testing::TestDriver;
use semel::{Job, OnError, Topic};

use crate::events::{Event, Key, Source, interleave};

#[derive(Clone, Copy, Debug)]
pub struct Case {
    pub seed: u64,
    /// The number of records in a round.
    pub batch: usize,
    pub shards: u32,
    pub crashes: bool,
}

/// Checks each combination of settings with a seed of its own. `SEMEL_SEED` moves all the seeds.
pub fn for_each_case(mut check: impl FnMut(Case, &mut Rng)) {
    let mut seed = std::env::var("SEMEL_SEED").map_or(0, |seed| seed.parse().unwrap());
    for batch in [1, 7, 1024] {
        for (shards, crashes) in [(1, false), (3, false), (1, true), (3, true)] {
            let case = Case { seed, batch, shards, crashes };
            // Shown only if the test fails.
            println!("{case:?}");
            check(case, &mut Rng::with_seed(seed));
            seed += 1;
        }
    }
}

impl Case {
    pub fn rounds(self) -> usize {
        match self.batch {
            1 => 30,
            7 => 12,
            _ => 2,
        }
    }

    /// With dead letters a step keeps each record's changes apart, which is another path through the stores.
    pub fn job(self, rng: &mut Rng) -> Job {
        Job::new("job").on_error(if rng.bool() { OnError::DeadLetter } else { OnError::Stop })
    }

    pub fn start(self, job: &Job) -> Run {
        // The interval holds a round open until all of its batch has arrived. It would also keep crashes
        // away from commits.
        let interval = Duration::from_secs((!self.crashes).into());
        let mut test = TestDriver::start_with(job, move |runtime| {
            runtime.shards(self.shards).min_round_interval(interval)
        })
        .unwrap();
        if self.crashes {
            test.crash_at_random(self.seed);
        }
        Run { test, case: self, has_committed: false }
    }
}

/// A result, and the step that brought it.
pub type Stepped<V> = (usize, (Key, V));

pub struct Run {
    pub test: TestDriver,
    case: Case,
    has_committed: bool,
}

impl Run {
    /// Sends a topic all of its input, a batch at a time, and finishes.
    pub fn feed(&mut self, source: &mut Source, rng: &mut Rng) {
        let rounds = if self.case.batch < 1024 { self.case.rounds() } else { 1 };
        self.feed_all(std::slice::from_mut(source), rounds, rng);
    }

    /// Sends a topic a batch in each step, and finishes in a last one. Gives the watermark after each step,
    /// and each result with the step that brought it.
    pub fn feed_in_steps<V: 'static>(
        &mut self,
        source: &mut Source,
        results: &Topic<Key, V>,
        rng: &mut Rng,
    ) -> (Vec<i64>, Vec<Stepped<V>>) {
        let (mut watermarks, mut found) = (Vec::new(), Vec::new());
        for step in 0..=self.case.rounds() {
            if step < self.case.rounds() {
                let batch = source.generate(self.case.batch, step, rng);
                self.step(&[(source, &batch)]);
                watermarks.push(source.watermark());
            } else {
                self.test.finish().unwrap();
                watermarks.push(i64::MAX);
            }
            found.extend(self.test.read(results).unwrap().into_iter().map(|it| (step, it)));
        }
        (watermarks, found)
    }

    /// Partitions and topics take turns at random, so that each is ahead of the others at times.
    pub fn feed_all(&mut self, sources: &mut [Source], rounds: usize, rng: &mut Rng) {
        let batch = self.case.batch;
        let mut queues = Vec::new();
        for source in sources.iter_mut() {
            queues.push(interleave(source.generate(batch * rounds, 0, rng), rng));
        }
        let mut turns = Vec::from_iter((0..sources.len() * rounds).map(|turn| turn / rounds));
        rng.shuffle(&mut turns);
        for turn in turns {
            let events = Vec::from_iter(queues[turn].drain(..batch));
            self.step(&[(&sources[turn], &events)]);
        }
        self.test.finish().unwrap();
    }

    /// Has the job process batches together. Several are written while it is down.
    pub fn step(&mut self, batches: &[(&Source, &[Event])]) {
        // No interval comes before a job's first commit, so its first batch must be waiting too.
        let is_outage = batches.len() > 1 || !std::mem::replace(&mut self.has_committed, true);
        let before = self.test.stats().unwrap();
        if is_outage {
            self.test.crash().unwrap();
        }
        for (source, events) in batches {
            self.test.send_all(&source.topic(), events.iter().map(Event::input)).unwrap();
        }
        let mut before = (before.records_read, before.rounds_committed);
        if is_outage {
            self.test.restart().unwrap();
            before = (0, 0);
        }
        if batches.len() == 1 && !self.case.crashes {
            let after = self.test.stats().unwrap();
            let done = (after.records_read - before.0, after.rounds_committed - before.1);
            assert_eq!(done, (self.case.batch as u64, 1), "records and rounds");
        }
    }
}

/// Shows the first difference, as the whole of two results is too long to read.
#[track_caller]
pub fn assert_same<T: Debug + PartialEq>(what: &str, found: &[T], model: &[T]) {
    let at = found.iter().zip(model).take_while(|(found, model)| found == model).count();
    assert_eq!(found.get(at), model.get(at), "{what}, result {at}: the job's and the model's");
}

#[track_caller]
pub fn assert_same_in_any_order<T: Debug + Ord>(what: &str, mut found: Vec<T>, mut model: Vec<T>) {
    found.sort();
    model.sort();
    assert_same(what, &found, &model);
}
