//! Turns what a closed round has set aside into records: dead letters, and late records.

use std::collections::BTreeSet;

use semel_operators::Origin;
use semel_operators::engine::{Failure, Held, InputId, Inputs, Late, LateRecord, Point};

use super::originals::Originals;
use super::returns::{Refused, makes_value_at};
use crate::job::Deployment;
use crate::job::cluster::repartition::Record;
use crate::job::letter::{OwnedRecord, Story, decode_held, encode_held};
use crate::job::topics::{JobTopic, Writes};
use crate::shard::{Input, RoundInputs};
use crate::support::words::exact_span;
use crate::{Error, Stats};

/// A record to write, and whether it only stands in for the input record at its origin.
struct Draft {
    record: OwnedRecord,
    story: Story,
    is_stand_in: bool,
    /// Set for a late record.
    behind_ms: Option<Option<u64>>,
}

pub(crate) struct SetAside<'a> {
    pub job: &'a Deployment,
    pub inputs: &'a RoundInputs,
    pub originals: &'a mut Originals,
    pub stats: &'a mut Stats,
}

impl SetAside<'_> {
    pub async fn dead_letters(
        &mut self,
        mut failures: Vec<Failure>,
        refused: Vec<Refused>,
    ) -> Result<Writes, Error> {
        let Some(topic) = &self.job.dead_letters else { return Ok(Writes::new()) };
        failures.sort_by_key(|failure| failure.input);
        let refused = refused.into_iter().map(|(record, story)| {
            Ok(Draft { record, story, is_stand_in: false, behind_ms: None })
        });
        let drafts = failures.into_iter().map(|failure| self.dead_letter(failure)).chain(refused);
        let drafts = drafts.collect::<Result<Vec<_>, Error>>()?;
        if let Some(Story { origin, step, error, .. }) = drafts.first().map(|draft| &draft.story) {
            let (count, to) = (drafts.len(), topic.name());
            let origin =
                origin.as_ref().map_or("a timer".into(), |it| Origin::from(it).to_string());
            let error = &error[..error.floor_char_boundary(1024)];
            tracing::warn!(
                count,
                to,
                step,
                origin,
                error,
                "setting records aside as dead letters; the first"
            );
        }
        self.stats.dead_letters = drafts.len() as u64;
        self.write(topic, drafts).await
    }

    fn dead_letter(&self, Failure { step, input, error }: Failure) -> Result<Draft, Error> {
        let (job, id) = (self.job, input.expect("what is set aside has an id"));
        let (step, origin) = (job.plan.step_name(step), self.inputs.origin(id));
        let unfit = |why| {
            Error::in_step(
                step,
                origin,
                format!("{error}; and it cannot become a dead letter: {why}"),
            )
        };
        let (original, held) = (self.original(id), self.held(id).map_err(unfit)?);
        let is_stand_in = original.is_none();
        let record = original.or_else(|| {
            let timestamp_ms = held.as_ref()?.timestamp_ms.clamp(0, job.client.now_ms());
            Some(OwnedRecord::showing(job.plan.show(held.as_ref()?), timestamp_ms))
        });
        let record = record.ok_or_else(|| unfit("its record cannot be read".into()))?;
        let (origin, held) = (origin.map(Into::into), held.map(|held| encode_held(job, held)));
        let story = Story { origin, step: step.into(), error: error.to_string(), held };
        Ok(Draft { record, story, is_stand_in, behind_ms: None })
    }

    fn original(&self, id: InputId) -> Option<OwnedRecord> {
        match self.inputs.get(id)? {
            Input::Record(_, record) => Some(OwnedRecord::of(&record)),
            Input::Returned(letter) => Some(letter.record.clone()),
            Input::Shuffled(_) | Input::Call(_) => None,
        }
    }

    /// What a dead letter must hold, if earlier steps have committed what its record did.
    fn held(&self, id: InputId) -> Result<Option<Held>, String> {
        let record = match self.inputs.get(id) {
            Some(Input::Shuffled(record)) => record,
            Some(Input::Call(request)) => return Ok(Some(request.held())),
            Some(Input::Returned(letter)) => return Ok(letter.held.clone()),
            Some(Input::Record(..)) | None => return Ok(None),
        };
        match record.value.and_then(Record::decode) {
            Some(Record::Pair(pair)) => Ok(Some(Held {
                step: self.job.plan.shuffles()[pair.shuffle].step,
                point: Point::Shuffle,
                key: record.key.unwrap_or_default().into(),
                value: pair.value.into(),
                timestamp_ms: pair.timestamp_ms,
                watermark_ms: pair.watermark_ms,
            })),
            Some(Record::Letter(letter)) => decode_held(self.job, letter.held).map(Some),
            _ => Ok(None),
        }
    }

    /// A record is kept once for each step that it came too late for.
    pub async fn late_records(&mut self, late: Vec<Late>) -> Result<Writes, Error> {
        let (job, mut drafts, mut seen) = (self.job, Vec::new(), BTreeSet::new());
        for Late { step, behind_ms, record } in late {
            let (origin, record, is_stand_in) = match record {
                LateRecord::AtHand(id) => {
                    let record = job.plan.keeps_late(step).then(|| self.original(id)).flatten();
                    (self.inputs.origin(id).map(Into::into), record, false)
                }
                LateRecord::Elsewhere { origin, timestamp_ms, shown } => {
                    let timestamp_ms = timestamp_ms.clamp(0, job.client.now_ms());
                    (origin, Some(OwnedRecord::showing(shown, timestamp_ms)), true)
                }
            };
            // Two topics of one name have the same offsets.
            let is_ambiguous = origin.as_ref().is_some_and(|it| job.has_namesake(&it.0));
            let time = record.as_ref().filter(|_| is_ambiguous).map(|it| it.timestamp_ms);
            if origin.as_ref().is_some_and(|origin| !seen.insert((step, origin.clone(), time))) {
                continue;
            }
            let Some(record) = record.filter(|_| job.plan.keeps_late(step)) else {
                self.stats.late_records_dropped += 1;
                continue;
            };
            self.stats.count_late(behind_ms);
            let error = match behind_ms {
                Some(ms) => format!("it came {} behind the watermark", exact_span(ms)),
                None => "it came after the input was finished".into(),
            };
            let story = Story { origin, step: job.plan.step_name(step).into(), error, held: None };
            drafts.push(Draft { record, story, is_stand_in, behind_ms: Some(behind_ms) });
        }
        drafts.sort_by(|a, b| a.story.origin.cmp(&b.story.origin));
        let Some(topic) = &job.late_records else { return Ok(Writes::new()) };
        self.write(topic, drafts).await
    }

    async fn write(&mut self, topic: &JobTopic, drafts: Vec<Draft>) -> Result<Writes, Error> {
        let stand_ins = drafts.iter().filter(|draft| draft.is_stand_in);
        let origins = Vec::from_iter(stand_ins.filter_map(|draft| draft.story.origin.as_ref()));
        let (originals, mut buffer) =
            (self.originals.read(self.job, origins).await?, topic.new_buffer());
        for Draft { record, story, is_stand_in, behind_ms } in drafts {
            let origin = story.origin.as_ref().filter(|_| is_stand_in);
            let found = origin.and_then(|it| originals.get_key_value(it)).filter(|&found| {
                !self.job.has_namesake(&found.0.0)
                    || makes_value_at(self.job, found, record.timestamp_ms)
            });
            let original = found.map(|(_, original)| original);
            let bare = OwnedRecord { key: None, value: None, headers: Vec::new(), ..record };
            let mut push = |mut record: OwnedRecord| {
                behind_ms.into_iter().for_each(|behind_ms| record.mark_late(behind_ms));
                story.push(&record, (topic.times, self.job.client.now_ms()), &mut buffer)
            };
            let pushed = push(original.cloned().unwrap_or(record)).or_else(|refusal| {
                // What it holds is enough to go on with.
                if story.held.is_some() || is_stand_in { push(bare) } else { Err(refusal) }
            });
            pushed.map_err(|refusal| {
                let cause = format!(
                    "{}; and it cannot be kept in {}: {refusal}",
                    story.error,
                    topic.name()
                );
                Error::in_step(&story.step, story.origin.as_ref().map(Origin::from), cause)
            })?;
        }
        Ok(Vec::from_iter((!buffer.is_empty()).then(|| (topic.partitions[0].clone(), buffer))))
    }
}
