//! The open round: what it has taken in, and what it has made of that.

pub(crate) mod closing;
pub(crate) mod commit;
pub(crate) mod pass;
pub(crate) mod sizer;
pub(crate) mod throttle;
pub(crate) mod work;

use std::collections::BTreeMap;
use std::sync::Arc;

use semel_operators::engine::{Completion, Exchange, Times};
use tokio::time::Instant;

use super::aside::returns::Refused;
use super::calls::Ended;
use super::intake::backlog::Piece;
use super::intake::{Checkpoint, Intake};
use super::round::pass::{Made, Pass};
use super::shards::Shards;
use crate::Error;
use crate::job::Slot;
use crate::settings::Settings;
use crate::shard::{RoundInputs, Span};

/// Less input than this is not worth waking another thread for.
const MIN_LANE_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Round {
    pub inputs: Arc<RoundInputs>,
    /// What its closed segments have made.
    pub kept: Made,
    pub open: Option<Segment>,
    pub refused: Vec<Refused>,
    started: Option<Instant>,
    input_bytes: usize,
}

/// Passes that have not been closed and sealed, with what it takes to run their records again.
pub(super) struct Segment {
    pub made: Made,
    /// Where the input stood before it. Only a job with dead letters needs this and the spans.
    pub checkpoint: Option<Checkpoint>,
    /// For each pass, its records with their slots.
    pub spans: Vec<Vec<(usize, Span)>>,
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

    /// Whether it has reached `times` one of its limits.
    pub fn is_full(&self, settings: &Settings, shards: &Shards, times: usize) -> bool {
        self.input_bytes / times >= settings.max_round_bytes
            || self.has_made_enough(settings, shards, times)
    }

    pub fn has_made_enough(&self, settings: &Settings, shards: &Shards, times: usize) -> bool {
        let open_bytes = self.open.as_ref().map_or(0, |open| open.made.bytes);
        (self.kept.bytes + open_bytes) / times >= settings.max_round_bytes
            || (self.kept.sealed_bytes + shards.dirty_bytes()) / times >= settings.max_dirty_bytes()
    }

    pub fn is_overdue(&self, settings: &Settings, now: Instant) -> bool {
        self.started.is_some_and(|started| now - started >= settings.max_round_time)
    }

    /// The open segment, which begins now if there is none.
    pub fn segment(&mut self, intake: &mut Intake) -> &mut Segment {
        self.open.get_or_insert_with(|| Segment {
            made: Made::default(),
            checkpoint: intake.job.plan.has_dead_letters().then(|| intake.checkpoint()),
            spans: Vec::new(),
        })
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
        let (job, wanted) = (shards.job(), budget.min(intake.backlog.bytes(open)));
        let lanes = shards.iter().map(|shard| shard.index);
        let lanes = Vec::from_iter(lanes.take((wanted / MIN_LANE_BYTES).clamp(1, shards.lanes())));
        // Through a topic, what one thread has shuffled comes whole before what the next has.
        let exchange = times.exchange;
        let is_one_stretch = |source| {
            exchange == Exchange::Topics
                && job.plan.merging(source).is_some()
                && job.plan.merges_timed_input()
        };
        let (mut pass, mut timed_lanes, mut all) = (Pass::at(times), BTreeMap::new(), Vec::new());
        for &stretch in &lanes {
            let share = wanted.div_ceil(lanes.len()).max(1);
            for (slot, span) in self.take(intake, open, share)? {
                let Slot { source, shard, .. } = intake.layout.slots[slot];
                let (watermark, next_lane) =
                    (intake.watermarks.get(slot), lanes[timed_lanes.len() % lanes.len()]);
                let lane = match watermark {
                    _ if is_one_stretch(source) => lanes[0],
                    Some(_) => *timed_lanes.entry(slot).or_insert(next_lane),
                    None if job.wave_of(source) > 0 => shard,
                    None => stretch,
                };
                all.extend(job.plan.has_dead_letters().then(|| (slot, span.clone())));
                pass.input_bytes += span.size();
                let task = pass.tasks.entry(lane as usize).or_default();
                task.watermarks.extend(watermark.map(|ms| (slot, ms)));
                task.spans.push((slot, source, span));
            }
        }
        self.input_bytes += pass.input_bytes;
        if !intake.moved.is_empty() {
            self.begin();
        }
        if pass.has_input() {
            self.segment(intake).spans.push(all);
        }
        Ok(pass)
    }

    fn take(
        &mut self,
        intake: &mut Intake,
        open: &[bool],
        budget: usize,
    ) -> Result<Vec<(usize, Span)>, Error> {
        let (inputs, Intake { backlog, moved, job, layout, .. }) =
            (Arc::make_mut(&mut self.inputs), intake);
        let merged = backlog.take_merged(budget, open, moved)?;
        let slots = Vec::from_iter(merged.pieces.iter().map(|piece| piece.slot));
        let parts =
            Vec::from_iter(merged.pieces.into_iter().map(|piece| (piece.batch, piece.bytes)));
        let mut spans = Vec::new();
        if !parts.is_empty() {
            spans.extend(slots.into_iter().zip(inputs.add_merged(parts, merged.order)));
        }
        for Piece { slot, batch, bytes } in backlog.take(budget, open, moved)? {
            spans
                .push((slot, inputs.add(batch, bytes, job.wave_of(layout.slots[slot].source) > 0)));
        }
        Ok(spans)
    }

    /// Adds the results of calls to a pass.
    pub fn admit_results(&mut self, ended: impl IntoIterator<Item = Ended>, pass: &mut Pass) {
        self.begin();
        for (request, result) in ended {
            let (shard, request) = (request.shard as usize, Arc::new(request));
            let input = Arc::make_mut(&mut self.inputs).add_call(request.clone());
            let completion = Completion { request, input, result: Some(result) };
            pass.tasks.entry(shard).or_default().completions.push(completion);
        }
    }
}
