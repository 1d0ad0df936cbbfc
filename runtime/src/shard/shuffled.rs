//! A shard's side of shuffles that go through topics.

use std::ops::Range;

use semel_operators::engine::{Engine, Failure, InputId, InputRecord, Inputs, Io, Parcel};

use super::{CHUNK_RECORDS, RoundInputs, Setback, Span, Writes};
use crate::Error;
use crate::cluster::repartition::{Pair, Record};
use crate::cluster::{Cluster, Marks};
use crate::job::Deployment;
use crate::topics::unreadable;

/// Runs a stretch of a repartition topic, and returns the watermarks that were in it.
pub(super) fn receive(
    (job, engine): (&Deployment, &mut Engine),
    span: &Span,
    inputs: &RoundInputs,
    io: &mut Io<'_>,
) -> Result<Vec<Marks>, Setback> {
    let (mut marks, mut chunk, mut records) = (Vec::new(), Vec::new(), span.records().peekable());
    let foreign = || unreadable(span.partition(), "it holds a record that this job did not write");
    while records.peek().is_some() {
        chunk.clear();
        for record in records.by_ref().take(CHUNK_RECORDS) {
            let record = record.map_err(|error| unreadable(span.partition(), error))?;
            match record.value.and_then(Record::decode).ok_or_else(foreign)? {
                Record::Marks(more) => marks.push(more),
                Record::Pair(Pair { shuffle, timestamp_ms, value, .. }) => {
                    let step = job.plan.shuffles().get(shuffle).ok_or_else(foreign)?.step;
                    chunk.push((step, InputRecord { timestamp_ms, value: Some(value), ..record }));
                }
            }
        }
        engine.receive(&chunk, io).map_err(|failure| Setback::in_step(job, inputs, failure))?;
    }
    Ok(marks)
}

/// An encoded pair, as places in one buffer.
struct Encoded {
    input: InputId,
    step: usize,
    timestamp_ms: i64,
    key: Range<usize>,
    value: Range<usize>,
}

/// Encodes parcels as records. Those for one partition go in the order of their inputs, whatever their shuffles.
pub(super) fn send(
    (job, cluster): (&Deployment, &Cluster),
    mut parcels: Vec<Parcel>,
    inputs: &RoundInputs,
    now_ms: i64,
) -> Result<Writes, Setback> {
    let place = |parcel: &Parcel| (job.plan.wave_of(parcel), parcel.shard as usize);
    parcels.sort_by_key(place);
    let (mut writes, mut bytes, mut pairs, mut record) =
        (Writes::new(), Vec::new(), Vec::new(), Vec::new());
    for together in parcels.chunk_by(|a, b| place(a) == place(b)) {
        bytes.clear();
        for parcel in together {
            let mut write = |input, timestamp_ms, key: &[u8], value: &[u8]| {
                let [key, value] = [key, value].map(|part| {
                    bytes.extend_from_slice(part);
                    bytes.len() - part.len()..bytes.len()
                });
                pairs.push(Encoded { input, step: parcel.step, timestamp_ms, key, value });
            };
            parcel
                .encode(&mut write)
                .map_err(|failure: Failure| Setback::in_step(job, inputs, failure))?;
        }
        pairs.sort_by_key(|pair| pair.input);

        let (wave, shard) = place(&together[0]);
        let topic = &cluster.repartitions[wave - 1];
        let mut buffer = topic.new_buffer();
        for Encoded { input, step, timestamp_ms, key, value } in pairs.drain(..) {
            let (shuffle, origin) =
                (job.plan.shuffles().partition_point(|it| it.step < step), inputs.origin(input));
            Pair { shuffle, timestamp_ms, origin, value: &bytes[value] }.encode(&mut record);
            // Kafka refuses a timestamp that is far ahead, so the true one is in the value.
            (buffer.push(
                timestamp_ms.clamp(0, now_ms),
                Some(&bytes[key]),
                Some(&record),
                &inputs.headers(input),
            ))
            .map_err(|error| Error::in_step(job.plan.step_name(step), origin, error))?;
        }
        writes.push((topic.partitions[shard].clone(), buffer));
    }
    Ok(writes)
}
