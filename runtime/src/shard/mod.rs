//! A shard, and the work that a worker thread does on it.

mod inputs;
mod interleave;
mod local;
mod measure;
mod outputs;
pub(crate) mod pool;
mod setback;
mod shuffled;
mod stores;
mod threads;

use std::collections::BTreeMap;
use std::hint::black_box;
use std::sync::Arc;

use semel_operators::engine::{
    self, Alarms, Allowance, Aside, Completion, Engine, Exchange, InputId, InputRecord, Io, Parcel,
    Partition, Point, Reach, Request, Tally, Times,
};

pub(crate) use inputs::{Input, Located, Returned, RoundInputs, Span};
pub(crate) use interleave::{Staged, interleave};
pub(crate) use local::LocalState;
use outputs::OutputBuffers;
pub(crate) use outputs::{Target, Written};
pub(crate) use setback::Setback;
pub(crate) use stores::SliceUse;
use stores::StoreLog;
pub(crate) use threads::Threads;

use crate::job::Deployment;
use crate::job::cluster::Marks;
use crate::job::routing::{Destinations, Unrouted};
use crate::job::topics::{Writes, unreadable};
use crate::{Error, ErrorKind};

/// How many input records go through the steps at a time: few enough to stay in the cache.
const CHUNK_RECORDS: usize = 64;
const CACHE_LINE_BYTES: usize = 64;
/// About what a record takes besides its key and value.
const FRAMING_BYTES: usize = 12;

/// What one shard does in one wave.
#[derive(Default)]
pub(crate) struct Task {
    /// Records, with their slots and the indexes of their sources.
    pub spans: Vec<(usize, usize, Span)>,
    /// Those of the slots that have one.
    pub watermarks: BTreeMap<usize, i64>,
    pub parcels: Vec<Parcel>,
    pub completions: Vec<Completion>,
    /// Dead letters, each with its input's watermark.
    pub returned: Vec<(InputId, Arc<Returned>, i64)>,
    /// Whether the timers that the pass fires include this shard's.
    pub fires: bool,
}

/// What is the same for all the tasks of a wave.
#[derive(Clone)]
pub(crate) struct Wave {
    pub number: usize,
    /// Tells the segment that the pass belongs to from all others.
    pub segment: u64,
    pub times: Arc<Times>,
    /// Whether the segment ends with this pass.
    pub closing: bool,
    pub inputs: Arc<RoundInputs>,
    pub outputs: Arc<Destinations>,
    pub allowance: Arc<Allowance>,
}

/// What a task made.
#[derive(Default)]
pub(crate) struct Produced {
    pub records_read: u64,
    pub outputs: Vec<Written>,
    pub unrouted: Unrouted,
    /// Records for repartition topics.
    pub shuffled: Writes,
    /// Changelog records.
    pub changes: Writes,
    pub parcels: Vec<Parcel>,
    pub aside: Aside,
    pub watermarks: BTreeMap<usize, i64>,
    /// For each input that a step follows in order, where its watermark rose.
    pub rises: BTreeMap<usize, Vec<(InputId, i64)>>,
    pub marks: Vec<(usize, Marks)>,
    pub requests: Vec<Request>,
}

impl Produced {
    /// Whether a record has failed after it may have had effects.
    pub fn must_be_undone(&self) -> bool {
        self.aside.failures.iter().any(|it| it.reach != Reach::Contained)
    }
}

pub(crate) struct Shard {
    job: Arc<Deployment>,
    pub index: u32,
    engine: Engine,
    /// The last one that it has worked in.
    segment: u64,
    outputs: OutputBuffers,
    /// In the order of the plan's stores.
    logs: Vec<StoreLog>,
    /// For each of them, the hits and misses that the meter has had.
    metered: Vec<(u64, u64)>,
}

impl Shard {
    pub fn new(job: Arc<Deployment>, index: u32) -> Self {
        Self {
            engine: Engine::new(job.plan.clone(), index, job.shards),
            segment: 0,
            outputs: OutputBuffers::new(job.clone()),
            logs: job.changelogs.iter().map(|topic| StoreLog::new(topic, index)).collect(),
            metered: vec![(0, 0); job.changelogs.len()],
            job,
            index,
        }
    }

    /// Whether a closing wave has work here even without input.
    pub fn must_close(&self, wave: usize) -> bool {
        self.engine.holds_back(wave)
            || (wave == self.job.plan.last_wave() && self.dirty_bytes() > 0)
    }

    pub fn dirty_bytes(&self) -> usize {
        self.engine.dirty_bytes()
    }

    pub fn alarms(&self) -> impl Iterator<Item = Alarms> {
        self.engine.alarms()
    }

    pub fn has_timers(&self, wave: usize, times: &Times) -> bool {
        self.engine.has_timers(wave, times)
    }

    /// See [`Engine::crowded_from_ms`].
    pub fn crowded_from_ms(&mut self, count: usize, times: &Times) -> Result<i64, Setback> {
        self.engine.crowded_from_ms(count, times).map_err(|error| {
            let message = format!("the timers cannot be read: {error}");
            Setback::of(engine::cause(&error), Error::new(ErrorKind::Step, message))
        })
    }

    pub fn run(&mut self, wave: &Wave, task: Task) -> Result<Produced, Setback> {
        if std::mem::replace(&mut self.segment, wave.segment) != wave.segment {
            self.engine.begin_segment();
        }
        let mut produced = Produced::default();
        match self.work(wave, task, &mut produced) {
            // What a record that is to be undone has left behind may be why another failed.
            Err(Setback::Fatal(error)) if error.step().is_some() && produced.must_be_undone() => {}
            worked => worked?,
        }
        Ok(produced)
    }

    fn work(&mut self, wave: &Wave, task: Task, produced: &mut Produced) -> Result<(), Setback> {
        let Task { spans, watermarks, parcels, completions, returned, fires } = task;
        let (inputs, job, now_ms) = (&*wave.inputs, &*self.job.clone(), wave.times.now_ms);
        let setback = |failure| Setback::in_step(job, inputs, failure);
        self.outputs.begin(&wave.outputs, &wave.times);
        produced.watermarks = watermarks;
        let aside = &mut produced.aside;
        let resting = (!fires).then(|| Times { firing: None, ..Times::clone(&wave.times) });
        let times = resting.as_ref().unwrap_or(&wave.times);
        let tally = Tally::new(wave.allowance.clone());
        let mut io = Io { inputs, times, outputs: &mut self.outputs, aside, tally };

        for (slot, source, span) in &spans {
            if job.wave_of(*source) > 0 {
                let marks = shuffled::receive((job, &mut self.engine), span, inputs, &mut io)?;
                produced.marks.extend(marks.into_iter().map(|marks| (*slot, marks)));
                continue;
            }
            let watermark = produced.watermarks.get_mut(slot);
            let watermark_ms = watermark.as_deref().copied().unwrap_or(i64::MIN);
            let mut partition = Partition::new(span.partition().partition(), watermark_ms);
            if wave.times.exchange == Exchange::Memory
                && wave.times.in_order.iter().any(|it| it.input == *source)
            {
                partition.rises = Some(produced.rises.remove(source).unwrap_or_default());
            }
            produced.records_read +=
                feed((job, &mut self.engine), (*source, span), &mut partition, inputs, &mut io)?;
            watermark.into_iter().for_each(|ms| *ms = partition.watermark_ms);
            produced.rises.extend(partition.rises.map(|rises| (*source, rises)));
        }
        for (id, letter, watermark_ms) in &returned {
            match &letter.held {
                Some(held)
                    if held.point != Point::Shuffle && held.shard(job.shards) != self.index =>
                {
                    produced.shuffled.extend(shuffled::forward(job, (held, *id), inputs, now_ms)?);
                }
                Some(held) => self.engine.take_back(held, *id, &mut io).map_err(setback)?,
                None => {
                    let (topic, partition, _) = letter.origin.as_ref().expect("it has an input");
                    let input = job.input_index(topic).expect("it has an input");
                    // It moves no watermark, since its partition has gone on without it.
                    let mut partition = Partition::new(*partition, *watermark_ms);
                    let record = [letter.as_input(*id)];
                    self.engine.feed(input, &mut partition, &record, &mut io).map_err(setback)?;
                }
            }
        }
        if !parcels.is_empty() || self.engine.has_timers(wave.number, times) {
            self.engine.advance(wave.number, parcels, &mut io).map_err(setback)?;
        }
        if !completions.is_empty() {
            self.engine.complete(completions, &mut io).map_err(setback)?;
        }
        if wave.closing {
            self.engine.close(wave.number, &mut io).map_err(setback)?;
        }

        produced.parcels = self.engine.take_parcels();
        produced.requests = self.engine.take_requests();
        (produced.outputs, produced.unrouted) = self.outputs.take();
        if wave.times.exchange == Exchange::Topics {
            let (parcels, failures) =
                (std::mem::take(&mut produced.parcels), &mut produced.aside.failures);
            produced.shuffled.extend(shuffled::send(job, parcels, (inputs, now_ms), failures)?);
        }
        if wave.closing && wave.number == job.plan.last_wave() && !produced.must_be_undone() {
            produced.changes = self.seal(&mut produced.aside).map_err(setback)?;
        }
        Ok(())
    }

    /// Finds the timers that the stores hold, and returns their pending calls.
    pub fn resume(&mut self) -> Result<Vec<Request>, Setback> {
        self.without_input(Engine::resume)?;
        Ok(self.engine.take_requests())
    }

    pub fn has_worked_in(&self, segment: u64) -> bool {
        self.segment == segment
    }

    /// Forgets what it has done in the last segment that it worked in.
    pub fn undo_segment(&mut self) -> Result<(), Setback> {
        self.outputs.take();
        self.without_input(Engine::undo_segment)
    }

    fn without_input(
        &mut self,
        work: impl FnOnce(&mut Engine, &mut Io<'_>) -> Result<(), engine::Failure>,
    ) -> Result<(), Setback> {
        let inputs = &RoundInputs::default();
        let times = &Times { now_ms: self.job.client.now_ms(), ..Times::default() };
        let (aside, tally) = (&mut Aside::default(), Tally::default());
        let mut io = Io { inputs, times, outputs: &mut self.outputs, aside, tally };
        work(&mut self.engine, &mut io)
            .map_err(|failure| Setback::in_step(&self.job, inputs, failure))
    }

    /// Forgets the open and the sealed round.
    pub fn undo(&mut self) {
        self.engine.undo();
        self.outputs.take();
        self.logs.iter_mut().for_each(StoreLog::forget_sealed);
    }

    pub fn query<R>(
        &mut self,
        store: engine::StoreId,
        read: impl FnOnce(engine::StoreReader<'_>) -> R,
    ) -> Result<R, Setback> {
        self.engine.query(store, read).map_err(|error| {
            Setback::of(
                engine::cause(&error),
                Error::new(ErrorKind::Step, format!("a query failed: {error}")),
            )
        })
    }
}

/// Runs a span of an input as far as the shuffles, and counts its records.
pub(crate) fn feed(
    (job, engine): (&Deployment, &mut Engine),
    (input, span): (usize, &Span),
    partition: &mut Partition,
    inputs: &RoundInputs,
    io: &mut Io<'_>,
) -> Result<u64, Setback> {
    let (mut records, mut chunk, mut count) = (span.records(), Vec::new(), 0);
    let (mut unread, mut chunk_bytes) = (span.bytes(), 0);
    loop {
        // Each record says where the next starts, so reading them would miss the cache for one at a time.
        let next = unread.split_off(..chunk_bytes.min(unread.len())).unwrap_or_default();
        black_box(next.iter().step_by(CACHE_LINE_BYTES).fold(0, |any, byte| any ^ byte));
        chunk.clear();
        for record in records.by_ref().take(CHUNK_RECORDS) {
            let record: InputRecord<'_> =
                record.map_err(|error| unreadable(span.partition(), error))?;
            chunk.push(record);
        }
        if chunk.is_empty() {
            return Ok(count);
        }
        count += chunk.len() as u64;
        let length = |part: Option<&[u8]>| part.map_or(0, <[u8]>::len);
        let bytes: usize =
            chunk.iter().map(|it| FRAMING_BYTES + length(it.key) + length(it.value)).sum();
        chunk_bytes = if count == chunk.len() as u64 { 2 * bytes } else { bytes };
        engine
            .feed(input, partition, &chunk, io)
            .map_err(|it| Setback::in_step(job, inputs, it))?;
    }
}
