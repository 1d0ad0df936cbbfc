//! Finds what to set aside when a failure has come after other effects, so that a dead letter has had none.
//!
//! The segment with the failure is undone. Its records and timers then run again in smaller segments, each
//! of which is kept or undone and divided, until what fails is alone. The outcome is that of running them
//! one at a time, each all or nothing. A round without such a failure pays nothing for this.

use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use semel_operators::engine::{
    Completion, Divert, Exchange, Failure, Held, InputId, Inputs, Point, Reach, Survived, Times,
};

use super::units::Units;
use crate::driver::Driver;
use crate::driver::calls::Ended;
use crate::driver::intake::firing::FirstDue;
use crate::driver::round::Segment;
use crate::driver::round::pass::Pass;
use crate::job::cluster::repartition::{Pair, Record};
use crate::job::letter::OwnedRecord;
use crate::shard::{Input, Returned, Setback};

/// What a segment diverted if it was kept, and else its failures.
type Tried = Result<Vec<Held>, Vec<Survived>>;

/// How the clocks of a segment differ from the intake's.
#[derive(Clone)]
pub(crate) struct Clocks {
    wall_ms: i64,
    /// Set if they must stay as they were before a timer fired, for the sake of its values.
    watermarks: Option<Vec<i64>>,
}

/// The runs of some units that are yet to be tried, and the units that are known to fail.
struct Sieve {
    /// The next is the last.
    runs: Vec<Range<usize>>,
    failed: BTreeMap<usize, Failure>,
}

impl Sieve {
    fn new(units: &Units) -> Self {
        let all = Some(0..units.len()).filter(|all| !all.is_empty());
        Self { runs: Vec::from_iter(all), failed: BTreeMap::new() }
    }

    /// Plans the next tries at a run that has failed, and takes the failures that name its units.
    fn divide(&mut self, run: Range<usize>, units: &Units, failures: &mut Vec<Survived>) {
        let index = |it: &Survived| units.index_of(it.failure.input?).filter(|it| run.contains(it));
        let (mut cuts, known) =
            (vec![run.start, run.start.midpoint(run.end), run.end], self.failed.len());
        for survived in failures.extract_if(.., |it| index(it).is_some()) {
            let Some(index) = index(&survived) else { continue };
            match survived.reach {
                Reach::Stateful => cuts.extend([index, index + 1]),
                _ => _ = self.failed.entry(index).or_insert(survived.failure),
            }
        }
        if self.failed.len() > known {
            return self.runs.push(run);
        }
        cuts.sort_unstable();
        cuts.dedup();
        self.runs.extend(cuts.windows(2).rev().map(|pair| pair[0]..pair[1]));
    }
}

impl Driver {
    /// Undoes the open segment, and does its work again without what fails.
    pub(crate) async fn sift(&mut self, mut failures: Vec<Survived>) -> Result<(), Setback> {
        self.shards.undo_segment().await?;
        let Some(Segment { made, checkpoint: Some(checkpoint), spans }) = self.round.open.take()
        else {
            unreachable!("only a job with dead letters survives a failure in an open segment");
        };
        self.calls.unstored(&made.requests);
        let clocks = &Clocks { wall_ms: checkpoint.wall_ms, watermarks: None };
        let raises = self.intake.go_back(checkpoint);
        // Segments are sealed, and only one round can be.
        self.finish_commit().await?;

        let mut unread = BTreeMap::new();
        for units in spans.into_iter().map(Units::of_spans) {
            let (units, mut done) = (units?, 0);
            if unread.is_empty() {
                let mut sieve = Sieve::new(&units);
                if failures
                    .iter()
                    .any(|it| it.failure.input.and_then(|id| units.index_of(id)).is_some())
                {
                    let all = sieve.runs.pop().unwrap_or_default();
                    sieve.divide(all, &units, &mut failures);
                }
                while !sieve.runs.is_empty() && self.sift_timers(clocks).await? {
                    self.try_next(&units, &mut sieve, clocks).await?;
                }
                done = sieve.runs.last().map_or(units.len(), |run| run.start);
            }
            for (slot, offset) in (done..units.len()).filter_map(|index| units.place(index)) {
                unread.entry(slot).or_insert(offset);
            }
        }
        for (&slot, &offset) in &unread {
            self.intake.give_back(slot, offset)?;
        }
        if unread.is_empty() {
            raises.into_iter().for_each(|(slot, ms)| _ = self.intake.watermarks.raise(slot, ms));
            self.sift_timers(&self.clocks_now()).await?;
        }
        Ok(())
    }

    /// Runs dead letters that have come back. No segment may be open, and no round committing.
    pub(crate) async fn sift_letters(
        &mut self,
        letters: Vec<Returned>,
        clocks: &Clocks,
    ) -> Result<(), Setback> {
        let letters = letters.into_iter().map(|letter| self.admit_letter(letter));
        let units = Units::of_letters(Vec::from_iter(letters));
        let mut sieve = Sieve::new(&units);
        while !sieve.runs.is_empty() {
            Box::pin(self.try_next(&units, &mut sieve, clocks)).await?;
        }
        Ok(())
    }

    pub(crate) fn admit_letter(&mut self, letter: Returned) -> (InputId, Arc<Returned>) {
        let letter = Arc::new(letter);
        (Arc::make_mut(&mut self.round.inputs).add_returned(letter.clone()), letter)
    }

    /// Takes the results of calls, under the same conditions. A result cannot be used twice, so one that
    /// might have to be undone is in a segment of its own.
    pub(crate) async fn sift_results(&mut self, ended: Vec<Ended>) -> Result<(), Setback> {
        let (plan, clocks) = (self.job.plan.clone(), &self.clocks_now());
        let is_contained = |(request, _): &Ended| {
            plan.calls().iter().any(|call| call.step == request.step && call.is_contained)
        };
        let (contained, others): (Vec<_>, Vec<_>) = ended.into_iter().partition(is_contained);
        let alone = others.into_iter().map(|ended| vec![ended]);
        for together in alone.chain([contained]).filter(|ended| !ended.is_empty()) {
            let mut pass = Pass::closing(self.times_at(clocks));
            self.round.admit_results(together, &mut pass);
            let completions = pass.tasks.values().flat_map(|task| &task.completions);
            let calls = Vec::from_iter(completions.map(|it| (it.request.clone(), it.input)));
            let Err(failures) = self.try_segment(pass).await? else { continue };
            let ([(request, input)], failure) = (&calls[..], first(failures)) else {
                unreachable!("what follows these calls contains its failures");
            };
            let (mut pass, input) = (Pass::closing(self.times_at(clocks)), *input);
            let completion = Completion { request: request.clone(), input, result: None };
            pass.tasks.entry(request.shard as usize).or_default().completions.push(completion);
            self.try_segment(pass).await?.map_err(|failures| self.fatal(first(failures)))?;
            self.round.kept.add_failure(Failure { input: Some(input), ..failure });
        }
        Ok(())
    }

    /// Tries the next run of units.
    async fn try_next(
        &mut self,
        units: &Units,
        sieve: &mut Sieve,
        clocks: &Clocks,
    ) -> Result<(), Setback> {
        let Some(run) = sieve.runs.pop() else { return Ok(()) };
        let chosen = Vec::from_iter(run.clone().filter(|index| !sieve.failed.contains_key(index)));
        let tried = match chosen[..] {
            [] => Ok(Vec::new()),
            _ => {
                let (all, times) = (chosen.iter().copied(), self.times_at(clocks));
                self.try_segment(units.pass(all, (&self.intake, &self.shards), times)).await?
            }
        };
        match (tried, &chosen[..]) {
            (Ok(_), _) => {}
            (Err(_), &[index]) if self.sift_timers_before(units, index, clocks).await? => {
                sieve.runs.push(run);
                return Ok(());
            }
            (Err(failures), &[index]) if self.is_change_to_table(units.id(index)) => {
                let times = Times { divert: Divert::Rows, ..self.times_at(clocks) };
                let pass = units.pass([index].into_iter(), (&self.intake, &self.shards), times);
                self.set_rows_aside(pass, &first(failures)).await?;
            }
            (Err(failures), &[index]) => _ = sieve.failed.insert(index, first(failures)),
            (Err(mut failures), _) => {
                sieve.divide(run, units, &mut failures);
                return Ok(());
            }
        }
        while let Some(first) = sieve.failed.first_entry().filter(|it| *it.key() < run.end) {
            let (index, failure) = first.remove_entry();
            self.set_aside(units.id(index), failure)?;
        }
        Ok(())
    }

    fn set_aside(&mut self, id: InputId, failure: Failure) -> Result<(), Setback> {
        let failure = Failure { input: Some(id), ..failure };
        if self.is_change_to_table(id) {
            return Err(self.fatal_to_table(failure));
        }
        let is_input = matches!(self.round.inputs.get(id), Some(Input::Record(..)));
        self.round.kept.records_read += u64::from(is_input);
        self.round.kept.add_failure(failure);
        Ok(())
    }

    /// Whether a unit has come from a table that has committed it, to one that must take it too.
    fn is_change_to_table(&self, id: InputId) -> bool {
        self.pair(id).is_some_and(|pair| self.job.plan.shuffles()[pair.shuffle].needs_all)
    }

    /// Lets a table take such a change, and makes a dead letter of the row that later steps fail on.
    async fn set_rows_aside(&mut self, pass: Pass, failure: &Failure) -> Result<(), Setback> {
        let rows = self.try_segment(pass).await?.map_err(|it| self.fatal_to_table(first(it)))?;
        rows.into_iter().for_each(|row| self.set_held_aside(row, failure));
        Ok(())
    }

    fn fatal_to_table(&self, failure: Failure) -> Setback {
        let why = "a table would be wrong for good without this change, so it cannot become a dead \
                   letter: fix the step, and start the job again";
        self.fatal(Failure { error: format!("{}; {why}", failure.error).into(), ..failure })
    }

    fn letter_of(&self, held: Held) -> Returned {
        // Kafka refuses a timestamp that is far ahead.
        let timestamp_ms = held.timestamp_ms.clamp(0, self.job.client.now_ms());
        let record = OwnedRecord::showing(self.job.plan.show(&held), timestamp_ms);
        Returned { record, origin: None, held: Some(held), outdated_rows: Vec::new() }
    }

    fn set_held_aside(&mut self, held: Held, failure: &Failure) {
        let input = Some(self.admit_letter(self.letter_of(held)).0);
        let error = failure.error.to_string().into();
        self.round.kept.add_failure(Failure { step: failure.step, input, error });
    }

    /// What a unit is, if it has come through a repartition topic.
    fn pair(&self, id: InputId) -> Option<Pair<'_>> {
        let Input::Shuffled(record) = self.round.inputs.get(id)? else { return None };
        if let Record::Pair(pair) = Record::decode(record.value?)? { Some(pair) } else { None }
    }

    /// Fires the timers that are due, and says whether the round has room for more work.
    async fn sift_timers(&mut self, clocks: &Clocks) -> Result<bool, Setback> {
        let max = self.throttle.max_events();
        let mut limit = max;
        while !self.round.has_made_enough(&self.job.settings, &self.shards, 1) {
            let times = self.times_at(clocks);
            let Some(due) = self.shards.first_due(&times) else { return Ok(true) };
            let has_fired = match limit {
                0 => self.fire_alone(&due, times).await?,
                _ => {
                    let pass = self.shards.firing_pass(&due, limit, times).await?;
                    self.try_segment(pass).await?.is_ok()
                }
            };
            limit = if has_fired { (limit * 2).clamp(max.min(1), max) } else { limit / 4 };
        }
        Ok(false)
    }

    /// Fires the timers that a record would make a step that is in order fire, and says whether there were
    /// any. On Kafka the record comes before the watermark that makes them due.
    async fn sift_timers_before(
        &mut self,
        units: &Units,
        index: usize,
        clocks: &Clocks,
    ) -> Result<bool, Setback> {
        let (id, Some((slot, _))) = (units.id(index), units.place(index)) else { return Ok(false) };
        let input = self.round.inputs.origin(id).and_then(|at| self.job.input_index(at.topic));
        let (shard, watermark_ms) = match self.pair(id) {
            Some(pair) => (Some(self.intake.layout.slots[slot].shard), pair.watermark_ms),
            None if self.intake.shuffles.exchange() == Exchange::Topics => return Ok(false),
            None => (None, self.intake.watermarks.get(slot).unwrap_or(i64::MIN)),
        };
        let mut has_fired = false;
        loop {
            let mut times = Times { held: Vec::new(), wall_ms: i64::MIN, ..self.times_at(clocks) };
            let mut watermarks = vec![i64::MIN; times.watermarks.len()];
            for order in times.in_order.iter().filter(|order| Some(order.input) == input) {
                watermarks[order.step] = watermark_ms;
            }
            let due = self.shards.first_due_on(shard, &Times { watermarks, ..times.clone() });
            let Some(due) = due else { return Ok(has_fired) };
            // Later steps stay where they are, or the timer's values would be late for them.
            times.watermarks[due.step] = times.watermarks[due.step].max(watermark_ms);
            self.fire_alone(&due, times).await?;
            has_fired = true;
        }
    }

    /// Fires one timer, and says whether that worked. If not, its values are set aside and each goes on
    /// alone. Failing that, the timer itself is set aside, or the row that it gives to a table.
    async fn fire_alone(&mut self, due: &FirstDue, times: Times) -> Result<bool, Setback> {
        let Err(failures) = self.try_segment(due.alone(times.clone())).await? else {
            return Ok(true);
        };
        let failure = first(failures);
        for divert in [Divert::Values, Divert::Timer, Divert::Rows] {
            let pass = due.alone(Times { divert, ..times.clone() });
            let Ok(diverted) = self.try_segment(pass).await? else { continue };
            let mut values = Vec::new();
            for held in diverted {
                match held.point {
                    Point::Output => values.push(self.letter_of(held)),
                    _ => self.set_held_aside(held, &failure),
                }
            }
            let clocks = Clocks { wall_ms: times.wall_ms, watermarks: Some(times.watermarks) };
            return self.sift_letters(values, &clocks).await.map(|()| false);
        }
        Err(self.fatal(failure))
    }

    /// Runs a pass as a segment of its own, and keeps it or undoes it.
    async fn try_segment(&mut self, pass: Pass) -> Result<Tried, Setback> {
        self.round.begin();
        let (allowance, pass) = (self.throttle.allow(&pass), Pass { closing: true, ..pass });
        match pass.run(&mut self.shards, &self.round.inputs, allowance).await? {
            Ok(mut passed) => {
                let diverted = std::mem::take(&mut passed.gathered.diverted);
                self.take_effects(passed, true);
                Ok(Ok(diverted))
            }
            Err(failures) => self.shards.undo_segment().await.map(|()| Err(failures)),
        }
    }

    pub(crate) fn clocks_now(&self) -> Clocks {
        Clocks { wall_ms: self.intake.ticks.wall_ms, watermarks: None }
    }

    fn times_at(&self, clocks: &Clocks) -> Times {
        let times = self.intake.times(&self.shards.alarms(), self.calls.held_steps());
        let watermarks = clocks.watermarks.clone().unwrap_or(times.watermarks);
        Times { wall_ms: clocks.wall_ms, watermarks, ..times }
    }

    fn fatal(&self, failure: Failure) -> Setback {
        Setback::in_step(&self.job, &self.round.inputs, failure)
    }
}

/// The failure in the earliest step.
fn first(failures: Vec<Survived>) -> Failure {
    let failures = failures.into_iter().map(|survived| survived.failure);
    failures.min_by_key(|failure| failure.step).expect("a segment is undone for a failure")
}
