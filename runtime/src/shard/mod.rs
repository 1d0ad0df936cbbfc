//! A shard, and the work that a worker thread does on it.

mod inputs;
mod local;
mod measure;
mod outputs;
mod shuffled;
mod stores;

use std::collections::BTreeMap;
use std::sync::Arc;

use semel_client::Action;
use semel_operators::engine::{
    self, Alarms, Cause, Completion, Engine, Failure, InputRecord, Inputs, Io, Parcel, Request,
    Times,
};

pub(crate) use inputs::{RoundInputs, Span};
pub(crate) use local::LocalState;
use outputs::OutputBuffers;
pub(crate) use stores::SliceUse;
use stores::StoreLog;

use crate::cluster::Marks;
use crate::job::Deployment;
use crate::topics::{Writes, unreadable};
use crate::{Error, ErrorKind};

/// How many input records go through the steps at a time: few enough to stay in the cache.
const CHUNK_RECORDS: usize = 64;

/// Why a round was lost, sorted by what the job must do about it.
#[derive(Debug)]
pub(crate) enum Setback {
    /// Undo what is not committed, rewind, and try again.
    Replay(Error),
    /// It is not known what the log holds. Fence our own producer and start again from the log.
    Rebuild(Error),
    /// The on-disk copy of the state is unusable. Delete it and rebuild.
    LocalCopy(Error),
    /// Stop the job.
    Fatal(Error),
}

impl Setback {
    /// The one whose remedy covers both; the earlier if they are alike.
    pub fn graver_of(earlier: Option<Self>, later: Self) -> Self {
        earlier.filter(|earlier| earlier.gravity() >= later.gravity()).unwrap_or(later)
    }

    pub fn error(&self) -> &Error {
        let (Self::Replay(error)
        | Self::Rebuild(error)
        | Self::LocalCopy(error)
        | Self::Fatal(error)) = self;
        error
    }

    pub fn into_error(self) -> Error {
        let (Self::Replay(error)
        | Self::Rebuild(error)
        | Self::LocalCopy(error)
        | Self::Fatal(error)) = self;
        error
    }

    fn gravity(&self) -> u8 {
        match self {
            Self::Replay(_) => 0,
            Self::Rebuild(_) => 1,
            Self::LocalCopy(_) => 2,
            Self::Fatal(_) => 3,
        }
    }

    fn in_step(
        job: &Deployment,
        inputs: &RoundInputs,
        Failure { step, input, error }: Failure,
    ) -> Self {
        let origin = input.and_then(|id| inputs.origin(id));
        Self::of(engine::cause(&error), Error::in_step(job.plan.step_name(step), origin, &error))
    }

    fn of(cause: Cause, error: Error) -> Self {
        match cause {
            Cause::Transient => Self::Replay(error),
            Cause::LocalCopy => Self::LocalCopy(error),
            Cause::Record | Cause::Program => Self::Fatal(error),
        }
    }
}

impl From<Error> for Setback {
    fn from(error: Error) -> Self {
        match error.client_error().map(semel_client::Error::action) {
            Some(Action::Retry | Action::Abort) => Self::Replay(error),
            Some(Action::OutcomeUnknown) => Self::Rebuild(error),
            _ => Self::Fatal(error),
        }
    }
}

impl From<semel_client::Error> for Setback {
    fn from(error: semel_client::Error) -> Self {
        Error::from(error).into()
    }
}

/// What one shard does in one wave.
#[derive(Default)]
pub(crate) struct Task {
    /// Records, with their slots and the indexes of their sources.
    pub spans: Vec<(usize, usize, Span)>,
    /// Those of the slots that have one.
    pub watermarks: BTreeMap<usize, i64>,
    pub parcels: Vec<Parcel>,
    pub completions: Vec<Completion>,
}

/// What is the same for all the tasks of a wave.
pub(crate) struct Wave {
    pub number: usize,
    pub fires: bool,
    pub times: Arc<Times>,
    /// Whether the round ends with this pass.
    pub closing: bool,
    pub inputs: Arc<RoundInputs>,
}

/// What a task made.
#[derive(Default)]
pub(crate) struct Produced {
    pub records_read: u64,
    pub outputs: Writes,
    /// Changelog records.
    pub changes: Writes,
    pub parcels: Vec<Parcel>,
    pub dead_letters: Vec<Failure>,
    pub watermarks: BTreeMap<usize, i64>,
    pub marks: Vec<(usize, Marks)>,
    pub requests: Vec<Request>,
}

pub(crate) struct Shard {
    job: Arc<Deployment>,
    pub index: u32,
    engine: Engine,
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

    pub fn has_due(&self, times: &Times) -> bool {
        let mut steps = self.job.plan.waiting_steps().iter().zip(self.alarms());
        steps.any(|(&step, alarms)| times.are_past(step, &alarms))
    }

    pub fn run(&mut self, wave: &Wave, task: Task) -> Result<Produced, Setback> {
        let Task { spans, watermarks, parcels, completions } = task;
        let mut produced = Produced { watermarks, ..Produced::default() };
        let (inputs, job) = (&*wave.inputs, &*self.job);
        let setback = |failure| Setback::in_step(job, inputs, failure);
        if job.cluster.is_some() {
            self.outputs.latest_ms = wave.times.now_ms;
        }
        let dead_letters = &mut produced.dead_letters;
        let mut io = Io { inputs, times: &wave.times, outputs: &mut self.outputs, dead_letters };

        let (mut chunk, mut no_watermark) = (Vec::new(), i64::MIN);
        for (slot, input, span) in &spans {
            if job.wave_of(*input) > 0 {
                let marks = shuffled::receive((job, &mut self.engine), span, inputs, &mut io)?;
                produced.marks.extend(marks.into_iter().map(|marks| (*slot, marks)));
                continue;
            }
            let partition = span.partition();
            let watermark = produced.watermarks.get_mut(slot).unwrap_or(&mut no_watermark);
            let mut records = span.records();
            loop {
                chunk.clear();
                for record in records.by_ref().take(CHUNK_RECORDS) {
                    let record: InputRecord<'_> = record.map_err(|e| unreadable(partition, e))?;
                    chunk.push(record);
                }
                if chunk.is_empty() {
                    break;
                }
                produced.records_read += chunk.len() as u64;
                let place = (partition.partition(), &mut *watermark);
                self.engine.feed(*input, place, &chunk, &mut io).map_err(setback)?;
            }
        }
        if wave.fires {
            self.engine.fire(&mut io).map_err(setback)?;
        }
        if !completions.is_empty() {
            self.engine.complete(completions, &mut io).map_err(setback)?;
        }
        if !parcels.is_empty() {
            self.engine.deliver(parcels, &mut io).map_err(setback)?;
        }
        if wave.closing {
            self.engine.close(wave.number, &mut io).map_err(setback)?;
        }

        produced.parcels = self.engine.take_parcels();
        produced.requests = self.engine.take_requests();
        produced.outputs = self.outputs.take();
        if let Some(cluster) = &job.cluster {
            let parcels = std::mem::take(&mut produced.parcels);
            produced.outputs.extend(shuffled::send(
                (job, cluster),
                parcels,
                inputs,
                wave.times.now_ms,
            )?);
        }
        if wave.closing && wave.number == job.plan.last_wave() {
            produced.changes = self.seal()?;
        }
        Ok(produced)
    }

    /// Finds the timers that the stores hold, and returns their pending calls.
    pub fn resume(&mut self) -> Result<Vec<Request>, Setback> {
        let (inputs, times) = (&RoundInputs::default(), &Times::default());
        let mut io =
            Io { inputs, times, outputs: &mut self.outputs, dead_letters: &mut Vec::new() };
        self.engine
            .resume(&mut io)
            .map_err(|failure| Setback::in_step(&self.job, inputs, failure))?;
        Ok(self.engine.take_requests())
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
