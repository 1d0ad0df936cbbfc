//! Moves input from the backlog into the round, and cuts it into the tasks of a pass.

use std::collections::BTreeMap;
use std::sync::Arc;

use semel_operators::engine::{Exchange, Times};

use super::Round;
use super::pass::Pass;
use super::sizer::PassSizer;
use crate::Error;
use crate::driver::intake::Intake;
use crate::driver::intake::backlog::Piece;
use crate::driver::shards::Shards;
use crate::job::Slot;
use crate::shard::{Span, Task};

/// What a stretch is made of.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stretch {
    /// Records of several partitions that have one order. A topic keeps that only if one task shuffles them.
    Merged(usize),
    /// All that a part has of a slot with a watermark, since that moves record by record.
    Timed(usize),
    /// Consecutive records, whatever their partitions.
    Plain(usize),
}

impl Round {
    /// Takes about `budget` bytes.
    pub fn admit(
        &mut self,
        (intake, open): (&mut Intake, &[bool]),
        (sizer, budget): (&PassSizer, usize),
        shards: &Shards,
        times: Times,
    ) -> Result<Pass, Error> {
        let (job, wanted) = (shards.job(), budget.min(intake.backlog.bytes(open)));
        let through_topics = times.exchange == Exchange::Topics;
        let (parts, stretches) = sizer.cut(wanted, !through_topics && job.plan.may_feed_ahead());
        let stretch_bytes = wanted.div_ceil(parts * stretches).max(1);
        // Through a topic, what one thread has shuffled comes whole before what the next has.
        let is_one_stretch = |source| {
            through_topics && job.plan.merging(source).is_some() && job.plan.merges_timed_input()
        };
        let first_shard = shards.iter().next().map_or(0, |shard| shard.index);
        let mut pass = Pass::at(times);
        for _ in 0..parts {
            let spans = self.take(intake, open, stretches, stretch_bytes)?;
            if !spans.is_empty() {
                let kept = spans.iter().filter(|_| job.plan.has_dead_letters());
                self.segment(intake)
                    .spans
                    .push(kept.map(|(_, slot, span)| (*slot, span.clone())).collect());
            }
            let mut part = BTreeMap::<_, Task>::new();
            for (stretch, slot, span) in spans {
                let Slot { source, shard, .. } = intake.layout.slots[slot];
                let watermark = intake.watermarks.get(slot);
                let task = match watermark {
                    _ if is_one_stretch(source) => {
                        pass.tasks.entry(first_shard as usize).or_default()
                    }
                    Some(_) => part.entry(Stretch::Timed(slot)).or_default(),
                    None if job.wave_of(source) > 0 => {
                        pass.tasks.entry(shard as usize).or_default()
                    }
                    None => part.entry(stretch).or_default(),
                };
                pass.input_bytes += span.size();
                task.watermarks.extend(watermark.map(|ms| (slot, ms)));
                task.spans.push((slot, source, span));
            }
            pass.parts.extend((!part.is_empty()).then(|| part.into_values().collect()));
        }
        self.input_bytes += pass.input_bytes;
        if !intake.moved.is_empty() {
            self.begin();
        }
        Ok(pass)
    }

    fn take(
        &mut self,
        intake: &mut Intake,
        open: &[bool],
        stretches: usize,
        stretch_bytes: usize,
    ) -> Result<Vec<(Stretch, usize, Span)>, Error> {
        let (inputs, Intake { backlog, moved, job, layout, .. }) =
            (Arc::make_mut(&mut self.inputs), intake);
        let (mut spans, mut plain_bytes) = (Vec::new(), 0);
        for number in 0..stretches {
            let merged = backlog.take_merged(stretch_bytes, open, moved)?;
            let slots = Vec::from_iter(merged.pieces.iter().map(|piece| piece.slot));
            let parts =
                Vec::from_iter(merged.pieces.into_iter().map(|piece| (piece.batch, piece.bytes)));
            if parts.is_empty() {
                break;
            }
            let group = slots.into_iter().zip(inputs.add_merged(parts, merged.order));
            spans.extend(group.map(|(slot, span)| (Stretch::Merged(number), slot, span)));
        }
        for Piece { slot, batch, bytes } in
            backlog.take(stretches * stretch_bytes, stretch_bytes, open, moved)?
        {
            let stretch = Stretch::Plain((plain_bytes + bytes.len() / 2) / stretch_bytes);
            plain_bytes += bytes.len();
            let is_shuffled = job.wave_of(layout.slots[slot].source) > 0;
            spans.push((stretch, slot, inputs.add(batch, bytes, is_shuffled)));
        }
        Ok(spans)
    }
}
