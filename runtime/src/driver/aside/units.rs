//! The records of a pass one by one, so that any run of them can make a pass of its own.

use std::collections::BTreeMap;
use std::sync::Arc;

use semel_operators::engine::{InputId, Point, Times};

use crate::Error;
use crate::driver::intake::Intake;
use crate::driver::round::pass::Pass;
use crate::driver::shards::Shards;
use crate::job::Slot;
use crate::shard::{Located, Returned, Span};

/// What can fail on its own, and become one dead letter.
enum Unit {
    /// A record of one of the spans.
    Record(usize, Located),
    Letter(Arc<Returned>),
}

/// In the order of their ids.
#[derive(Default)]
pub(crate) struct Units {
    spans: Vec<(usize, Span)>,
    units: Vec<(InputId, Unit)>,
}

impl Units {
    /// The records of spans, which come with their slots.
    pub fn of_spans(spans: Vec<(usize, Span)>) -> Result<Self, Error> {
        let mut units = Vec::new();
        for (index, (_, span)) in spans.iter().enumerate() {
            units.extend(span.locate()?.into_iter().map(|it| (it.id, Unit::Record(index, it))));
        }
        units.sort_by_key(|(id, _)| *id);
        Ok(Self { spans, units })
    }

    pub fn of_letters(letters: impl IntoIterator<Item = (InputId, Arc<Returned>)>) -> Self {
        let units = letters.into_iter().map(|(id, letter)| (id, Unit::Letter(letter)));
        Self { spans: Vec::new(), units: units.collect() }
    }

    pub fn len(&self) -> usize {
        self.units.len()
    }

    pub fn id(&self, index: usize) -> InputId {
        self.units[index].0
    }

    pub fn index_of(&self, id: InputId) -> Option<usize> {
        self.units.binary_search_by_key(&id, |(id, _)| *id).ok()
    }

    /// A record's slot and offset.
    pub fn place(&self, index: usize) -> Option<(usize, i64)> {
        let Unit::Record(span, record) = &self.units[index].1 else { return None };
        Some((self.spans[*span].0, record.offset))
    }

    /// A pass that takes the units with these indexes, and closes.
    pub fn pass(
        &self,
        chosen: impl Iterator<Item = usize>,
        (intake, shards): (&Intake, &Shards),
        times: Times,
    ) -> Pass {
        let (job, mut pass) = (shards.job(), Pass::closing(times));
        let is_here = |shard: &u32| shards.iter().any(|here| here.index == *shard);
        let first_lane = shards.iter().next().map_or(0, |shard| shard.index);
        let (mut parts, mut watermarks) = (BTreeMap::<usize, Vec<Span>>::new(), None);
        for (id, unit) in chosen.map(|index| &self.units[index]) {
            match unit {
                Unit::Record(span, record) => {
                    let runs = parts.entry(*span).or_default();
                    if !runs.last_mut().is_some_and(|run| run.extend(record)) {
                        runs.push(self.spans[*span].1.only(record));
                    }
                }
                Unit::Letter(letter) => {
                    let held = letter.held.as_ref().filter(|held| held.point != Point::Shuffle);
                    let lane = held.map(|held| held.shard(job.shards)).filter(is_here);
                    let input =
                        letter.origin.as_ref().and_then(|(topic, ..)| job.input_index(topic));
                    let watermarks =
                        watermarks.get_or_insert_with(|| intake.watermarks.of_inputs());
                    let watermark_ms = input.map_or(i64::MIN, |input| watermarks[input]);
                    let task = pass.tasks.entry(lane.unwrap_or(first_lane) as usize).or_default();
                    task.returned.push((*id, letter.clone(), watermark_ms));
                }
            }
        }
        for (span, runs) in parts {
            let slot = self.spans[span].0;
            let Slot { source, shard, .. } = intake.layout.slots[slot];
            let lane = if job.wave_of(source) > 0 { shard } else { first_lane };
            let task = pass.tasks.entry(lane as usize).or_default();
            task.watermarks.extend(intake.watermarks.get(slot).map(|ms| (slot, ms)));
            task.spans.extend(runs.into_iter().map(|run| (slot, source, run)));
        }
        pass
    }
}
