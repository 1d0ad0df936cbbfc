//! A shard's side of shuffles that go through topics.

use std::ops::Range;

use semel_client::RecordBuffer;
use semel_operators::OnError;
use semel_operators::engine::{
    self, Cause, Engine, Failure, Held, InputId, Inputs, Io, Meta, Parcel, Reach, Survived,
};

use super::{CHUNK_RECORDS, Input, RoundInputs, Setback, Span, Writes};
use crate::Error;
use crate::job::Deployment;
use crate::job::cluster::Marks;
use crate::job::cluster::repartition::{Forwarded, Pair, Record};
use crate::job::letter::{decode_held, encode_held};
use crate::job::topics::{MAX_SHUFFLED_BYTES, unreadable};

/// Runs a stretch of a repartition topic, and returns the watermarks that were in it.
pub(super) fn receive(
    (job, engine): (&Deployment, &mut Engine),
    span: &Span,
    inputs: &RoundInputs,
    io: &mut Io<'_>,
) -> Result<Vec<Marks>, Setback> {
    let (mut marks, mut chunk, mut records) = (Vec::new(), Vec::new(), span.records().peekable());
    let foreign = || unreadable(span.partition(), "it holds a record that this job did not write");
    let setback = |failure| Setback::in_step(job, inputs, failure);
    let ends =
        job.superseded().iter().map(|it| (it.end_in(span.partition(), job.repartitions()), it));
    let superseded = Vec::from_iter(ends.filter(|(end, _)| Some(span.first_offset()) < *end));
    let is_superseded = |shuffle, id| {
        superseded.iter().any(|(end, it)| {
            it.shuffles.contains(&shuffle)
                && matches!(inputs.get(id), Some(Input::Shuffled(record)) if Some(record.offset) < *end)
        })
    };
    while records.peek().is_some() {
        chunk.clear();
        for record in records.by_ref().take(CHUNK_RECORDS) {
            let record = record.map_err(|error| unreadable(span.partition(), error))?;
            match record.value.and_then(Record::decode).ok_or_else(foreign)? {
                Record::Marks(more) => marks.push(more),
                Record::Pair(pair) if is_superseded(pair.shuffle, record.id) => {}
                Record::Pair(Pair { shuffle, timestamp_ms, watermark_ms, value, .. }) => {
                    let step = job.plan.shuffles().get(shuffle).ok_or_else(foreign)?.step;
                    let meta = Meta { input: record.id, timestamp_ms, watermark_ms };
                    chunk.push((step, meta, [record.key.unwrap_or_default(), value]));
                }
                Record::Letter(Forwarded { held, .. }) => {
                    let held =
                        decode_held(job, held).map_err(|it| unreadable(span.partition(), it))?;
                    engine.receive(&std::mem::take(&mut chunk), io).map_err(setback)?;
                    engine.take_back(&held, record.id, io).map_err(setback)?;
                }
            }
        }
        engine.receive(&chunk, io).map_err(setback)?;
    }
    Ok(marks)
}

/// Sends what a dead letter holds to the shard of its key, which another instance has.
pub(super) fn forward(
    job: &Deployment,
    (held, input): (&Held, InputId),
    inputs: &RoundInputs,
    now_ms: i64,
) -> Result<Writes, Error> {
    let (topic, encoded) = (&job.repartitions()[0], encode_held(job, held.clone()));
    let (record, mut buffer) =
        (Forwarded { origin: inputs.origin(input), held: &encoded }.encode(), topic.new_buffer());
    buffer.push(now_ms, None, Some(&record), &inputs.headers(input))?;
    Ok(vec![(topic.partitions[held.shard(job.shards) as usize].clone(), buffer)])
}

/// An encoded pair, as places in one buffer.
struct Encoded {
    meta: Meta,
    step: usize,
    key: Range<usize>,
    value: Range<usize>,
}

/// Encodes parcels as records. Those for one partition go in the order of their inputs, whatever their shuffles.
pub(super) fn send(
    job: &Deployment,
    mut parcels: Vec<Parcel>,
    (inputs, now_ms): (&RoundInputs, i64),
    survived: &mut Vec<Survived>,
) -> Result<Writes, Setback> {
    let mut report = |failure: Failure| match engine::cause(&failure.error) {
        Cause::Record if job.plan.on_error(failure.step) == OnError::DeadLetter => {
            survived.push(Survived { failure, reach: Reach::Stateful });
            Ok(())
        }
        _ => Err(Setback::in_step(job, inputs, failure)),
    };
    let place = |parcel: &Parcel| (job.plan.wave_of(parcel), parcel.shard as usize);
    let meets_table = |step| job.plan.shuffle_at(step).is_some_and(|it| it.meets_table);
    parcels.sort_by_key(|parcel| (place(parcel), !meets_table(parcel.step)));
    let (mut writes, mut bytes, mut pairs, mut record) =
        (Writes::new(), Vec::new(), Vec::new(), Vec::new());
    for together in parcels.chunk_by(|a, b| place(a) == place(b)) {
        bytes.clear();
        for parcel in together {
            let mut write = |meta, key: &[u8], value: &[u8]| {
                let [key, value] = [key, value].map(|part| {
                    bytes.extend_from_slice(part);
                    bytes.len() - part.len()..bytes.len()
                });
                pairs.push(Encoded { meta, step: parcel.step, key, value });
            };
            parcel.encode(&mut write).or_else(&mut report)?;
        }
        pairs.sort_by_key(|pair| pair.meta.order());

        let (wave, shard) = place(&together[0]);
        let topic = &job.repartitions()[wave - 1];
        let mut buffer = RecordBuffer::new(topic.max_batch_bytes.min(MAX_SHUFFLED_BYTES));
        for Encoded { meta, step, key, value } in pairs.drain(..) {
            let Meta { input, timestamp_ms, watermark_ms } = meta;
            let (shuffle, origin) =
                (job.plan.shuffles().partition_point(|it| it.step < step), inputs.origin(input));
            Pair { shuffle, timestamp_ms, watermark_ms, origin, value: &bytes[value] }
                .encode(&mut record);
            // Kafka refuses a timestamp that is far ahead, so the true one is in the value.
            let (stamp_ms, headers) = (timestamp_ms.clamp(0, now_ms), inputs.headers(input));
            (buffer.push(stamp_ms, Some(&bytes[key]), Some(&record), &headers)).or_else(
                |error| report(Failure { step, input: Some(input), error: error.into() }),
            )?;
        }
        writes.push((topic.partitions[shard].clone(), buffer));
    }
    Ok(writes)
}
