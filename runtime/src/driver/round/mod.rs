//! The open round: what it has taken in, and what it has made of that.

mod admit;
pub(crate) mod closing;
pub(crate) mod commit;
mod flow;
pub(crate) mod made;
pub(crate) mod pass;
pub(crate) mod sizer;
pub(crate) mod throttle;
pub(crate) mod work;

use std::sync::Arc;

use semel_operators::engine::Completion;
use tokio::time::Instant;

use super::aside::returns::Refused;
use super::calls::Ended;
use super::intake::{Checkpoint, Intake};
use super::round::made::Made;
use super::round::pass::Pass;
use super::shards::Shards;
use crate::settings::Settings;
use crate::shard::{RoundInputs, Span};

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
    /// For each part of each pass, its records with their slots.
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
