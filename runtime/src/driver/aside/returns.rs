//! Takes in the dead letters that have been sent back.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use semel_client::{FetchedBatch, TopicPartition};
use semel_operators::StepError;
use semel_operators::engine::{
    Aside, EncodedRecord, Engine, InputId, Inputs, Io, Meta, Outputs, Partition, Point,
    StoredOrigin, Tally, Times,
};

use crate::driver::Driver;
use crate::job::Deployment;
use crate::job::letter::{OwnedRecord, Story, decode_held};
use crate::job::topics::{FETCH_WAIT, committed_from_start, unreadable};
use crate::shard::{Returned, RoundInputs, Setback, feed};

/// A row of a table: the step of the table's shuffle, and the encoded key.
type Row = (usize, Vec<u8>);

/// A dead letter that stays one, with the reason in its story.
pub(crate) type Refused = (OwnedRecord, Story);

impl Driver {
    /// Runs the dead letters that wait in a slot. No segment may be open, and no round committing.
    pub(crate) async fn take_returned(&mut self, slot: usize) -> Result<(), Setback> {
        let (job, mut letters) = (self.job.clone(), Vec::new());
        self.round.begin();
        self.intake.moved.insert(slot);
        self.intake.ticks.letters_are_due = false;
        for batch in self.intake.backlog.take_all(slot) {
            for record in batch.records_from(batch.start()) {
                let record = record.map_err(|error| unreadable(batch.partition(), error))?;
                match open(&job, OwnedRecord::of(&record)) {
                    Ok(letter) => letters.push(letter),
                    Err(refused) => self.round.refused.push(*refused),
                }
            }
        }
        let unknown = find_outdated(&job, &mut letters).await?;
        let mut known = Vec::new();
        for (index, (letter, story)) in letters.into_iter().enumerate() {
            if unknown.contains(&index) {
                let error = "records that followed it have been deleted, and one may have been a newer \
                             row for its key; write the row to its topic again, and dismiss this";
                self.round.refused.push((letter.record, Story { error: error.into(), ..story }));
            } else {
                known.push(letter);
            }
        }
        self.round.kept.records_read += known.len() as u64;
        self.sift_letters(known, &self.clocks_now()).await
    }
}

fn open(job: &Deployment, mut record: OwnedRecord) -> Result<(Returned, Story), Box<Refused>> {
    let mut headers = record.headers();
    let timestamp_ms = Story::first_timestamp_ms(&headers).unwrap_or(record.timestamp_ms);
    let Some(story) = Story::split_off(&mut headers) else {
        let error =
            "it was written to the topic for dead letters that come back, and is not one".into();
        return Err((record, Story { origin: None, step: String::new(), error, held: None }).into());
    };
    record.headers.truncate(headers.len());
    record.timestamp_ms = timestamp_ms;
    let topic = story.origin.as_ref().map_or("", |(topic, ..)| topic);
    let held = match &story.held {
        Some(held) => decode_held(job, held).map(Some),
        None if job.input_index(topic).is_some() => Ok(None),
        None => Err(format!("the job no longer reads topic {topic}")),
    };
    match held {
        Ok(held) => {
            let (origin, outdated_rows) = (story.origin.clone(), Vec::new());
            Ok((Returned { record, origin, held, outdated_rows }, story))
        }
        Err(error) => Err((record, Story { error, ..story }).into()),
    }
}

/// Notes in each letter the rows that a later record of its partition has replaced. Tables do not store where
/// their rows came from, so this reads the log. Returns the letters for which the log can no longer tell.
async fn find_outdated(
    job: &Deployment,
    letters: &mut [(Returned, Story)],
) -> Result<BTreeSet<usize>, Setback> {
    let mut unknown = BTreeSet::new();
    if !job.plan.shuffles().iter().any(|shuffle| shuffle.carries_rows) {
        return Ok(unknown);
    }
    let mut trial = Trial { job, engine: Engine::for_trials(job.plan.clone()) };
    let mut by_partition = BTreeMap::<_, Vec<_>>::new();
    for (index, (letter, _)) in letters.iter().enumerate() {
        let Some((topic, partition, offset)) = &letter.origin else { continue };
        let Some(input) = job.input_index(topic) else { continue };
        let rows = trial.rows_of_letter(input, letter)?;
        let Some(found) = job.input_topic(topic).filter(|_| !job.has_namesake(topic)) else {
            unknown.extend((!rows.is_empty()).then_some(index));
            continue;
        };
        if !rows.is_empty() && (*partition as usize) < found.partitions.len() {
            let at = TopicPartition::new(&**topic, *partition);
            by_partition.entry((input, at)).or_default().push((index, *offset, rows));
        }
    }
    for ((input, at), waiting) in by_partition {
        let mut newest =
            BTreeMap::from_iter(waiting.iter().flat_map(|it| &it.2).map(|row| (row.clone(), -1)));
        let offsets = BTreeSet::from_iter(waiting.iter().map(|&(_, offset, _)| offset));
        let mut gone = offsets.clone();
        let is_compacted = job.input_topic(at.topic()).is_some_and(|topic| topic.compacted);
        let mut consumer = job.client.consumer(committed_from_start()).await?;
        consumer.assign([&at]).await?;
        let (start, end) = (
            consumer.position(&at),
            consumer.end_offsets(std::slice::from_ref(&at)).await?.get(&at),
        );
        let (start, end) = (start.unwrap_or(0), end.unwrap_or(0));
        consumer.seek(&at, gone.first().map_or(end, |&first| first.clamp(start, end)))?;
        while consumer.position(&at) < Some(end) {
            for batch in consumer.poll_batches(FETCH_WAIT).await? {
                batch
                    .records_from(batch.start())
                    .flatten()
                    .for_each(|it| _ = gone.remove(&it.offset));
                let rows = trial.rows_of_batch(input, batch)?.into_iter();
                for (offset, row) in rows.filter(|(offset, _)| !offsets.contains(offset)) {
                    newest
                        .get_mut(&row)
                        .into_iter()
                        .for_each(|newest| *newest = offset.max(*newest));
                }
            }
        }
        for (index, offset, rows) in waiting {
            // Compaction takes a record only for a later one, which may have been a deletion and gone too.
            let is_replaced =
                is_compacted && gone.contains(&offset) && (start..end).contains(&offset);
            let (outdated, others): (Vec<_>, Vec<_>) =
                rows.into_iter().partition(|row| is_replaced || newest[row] > offset);
            unknown.extend((!others.is_empty() && start > offset + 1).then_some(index));
            // A row that comes back too may fail again, so it counts only once it has had its turn.
            newest.extend(others.into_iter().map(|row| (row, offset)));
            letters[index].0.outdated_rows = outdated;
        }
    }
    Ok(unknown)
}

/// Whether the record that is at an origin now makes a value with this timestamp. If not, the value came from
/// an earlier topic of the same name.
pub(super) fn makes_value_at(
    job: &Deployment,
    (origin, record): (&StoredOrigin, &OwnedRecord),
    timestamp_ms: i64,
) -> bool {
    let Some(input) = job.input_index(&origin.0) else { return false };
    let (record, origin, outdated_rows) = (record.clone(), Some(origin.clone()), Vec::new());
    let letter = Arc::new(Returned { record, origin, held: None, outdated_rows });
    let (mut inputs, mut is_made) = (RoundInputs::default(), false);
    let id = inputs.add_returned(letter.clone());
    let mut trial = Trial { job, engine: Engine::for_trials(job.plan.clone()) };
    let tried = trial.rows(&inputs, |engine, partition, io| {
        let fed = engine.feed(input, partition, &[letter.as_input(id)], io);
        for parcel in engine.take_parcels() {
            parcel.keys(&mut |meta, _| is_made |= meta.timestamp_ms == timestamp_ms);
        }
        fed.map_err(|failure| Setback::in_step(job, &inputs, failure))
    });
    tried.is_ok() && is_made
}

/// Runs records as far as the shuffles, only to see which rows they make.
struct Trial<'a> {
    job: &'a Deployment,
    engine: Engine,
}

struct Nowhere;

impl Outputs for Nowhere {
    fn write(&mut self, _: usize, _: u32, _: &Meta, _: &EncodedRecord) -> Result<(), StepError> {
        Ok(())
    }
}

impl Trial<'_> {
    fn rows_of_letter(&mut self, input: usize, letter: &Returned) -> Result<Vec<Row>, Setback> {
        if let Some(held) = &letter.held {
            let is_row = held.point == Point::Shuffle && self.carries_rows(held.step);
            return Ok(Vec::from_iter(is_row.then(|| (held.step, held.key.clone()))));
        }
        let (job, mut inputs) = (self.job, RoundInputs::default());
        let (record, origin) = (letter.record.clone(), letter.origin.clone());
        let id = inputs.add_returned(Arc::new(Returned {
            record,
            origin,
            held: None,
            outdated_rows: Vec::new(),
        }));
        let rows = self.rows(&inputs, |engine, partition, io| {
            let fed = engine.feed(input, partition, &[letter.as_input(id)], io);
            fed.map_err(|failure| Setback::in_step(job, &inputs, failure))
        })?;
        Ok(rows.into_iter().map(|(_, row)| row).collect())
    }

    /// Each with the offset of its record.
    fn rows_of_batch(
        &mut self,
        input: usize,
        batch: FetchedBatch,
    ) -> Result<Vec<(i64, Row)>, Setback> {
        let (job, mut inputs, bytes) =
            (self.job, RoundInputs::default(), batch.start()..batch.end());
        let span = inputs.add(batch, bytes, false);
        let rows = self.rows(&inputs, |engine, partition, io| {
            feed((job, engine), (input, &span), partition, &inputs, io).map(drop)
        })?;
        Ok(rows
            .into_iter()
            .filter_map(|(id, row)| Some((inputs.origin(id)?.offset, row)))
            .collect())
    }

    fn rows(
        &mut self,
        inputs: &RoundInputs,
        work: impl FnOnce(&mut Engine, &mut Partition, &mut Io<'_>) -> Result<(), Setback>,
    ) -> Result<Vec<(InputId, Row)>, Setback> {
        let times = &Times { now_ms: self.job.client.now_ms(), ..Times::default() };
        let (aside, tally) = (&mut Aside::default(), Tally::default());
        let mut io = Io { inputs, times, outputs: &mut Nowhere, aside, tally };
        work(&mut self.engine, &mut Partition::new(0, i64::MIN), &mut io)?;
        let mut rows = Vec::new();
        for parcel in self.engine.take_parcels().iter().filter(|it| self.carries_rows(it.step)) {
            parcel.keys(&mut |meta, key| rows.push((meta.input, (parcel.step, key.to_vec()))));
        }
        self.engine.undo();
        Ok(rows)
    }

    fn carries_rows(&self, step: usize) -> bool {
        self.job.plan.shuffle_at(step).is_some_and(|shuffle| shuffle.carries_rows)
    }
}
