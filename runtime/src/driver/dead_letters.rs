//! Turns a round's survivable failures into records of the dead-letter topic.

use std::collections::HashSet;

use semel_client::{RecordBuffer, TopicPartition};
use semel_operators::Origin;
use semel_operators::engine::{Failure, Inputs};

use crate::Error;
use crate::job::Deployment;
use crate::shard::RoundInputs;
use crate::topics::read_batch_at;

/// An error's text can quote its record, so it is cut to this.
const MAX_ERROR_BYTES: usize = 1024;

/// A dead letter is the input record as it was, with headers that say where it came from and why.
pub(super) async fn encode(
    job: &Deployment,
    inputs: &mut RoundInputs,
    mut failures: Vec<Failure>,
) -> Result<Option<(TopicPartition, RecordBuffer)>, Error> {
    let Some(topic) = job.dead_letters.as_ref().filter(|_| !failures.is_empty()) else {
        return Ok(None);
    };
    // Several values from one record may fail, in several steps. The record is set aside once.
    failures.sort_by_key(|failure| (failure.input, failure.step));
    let mut seen = HashSet::new();
    failures.retain(|failure| {
        let origin = failure.input.and_then(|id| inputs.origin(id));
        origin.is_none_or(|at| seen.insert((at.topic, at.partition, at.offset)))
    });

    let mut buffer = topic.new_buffer();
    for Failure { step, input, error } in &failures {
        let (step, error) = (job.plan.step_name(*step), error.to_string());
        let error = &error[..error.floor_char_boundary(MAX_ERROR_BYTES)];
        let mut id = input.expect("only the failure of a record is survivable");
        if let Some(Origin { topic, partition, offset, .. }) = inputs.origin(id)
            && inputs.original(id).is_none()
            && let Some(batch) =
                read_batch_at(&job.client, &TopicPartition::new(topic, partition), offset).await?
        {
            id = inputs.add_first(batch);
        }
        let (Some(origin), Some(record)) = (inputs.origin(id), inputs.original(id)) else {
            let why = match inputs.origin(id) {
                Some(_) => "its topic no longer has the record",
                None => "no input record is behind this",
            };
            let cause = format!("{error}; {why}, so it cannot be a dead letter");
            return Err(Error::in_step(step, inputs.origin(id), cause));
        };
        if buffer.is_empty() {
            let (count, to) = (failures.len(), topic.name());
            tracing::warn!(count, to, step, %origin, error, "setting records aside as dead letters; the first");
        }

        let (partition, offset) = (origin.partition.to_string(), origin.offset.to_string());
        let added = [
            ("semel.topic", origin.topic),
            ("semel.partition", &partition),
            ("semel.offset", &offset),
            ("semel.step", step),
            ("semel.error", error),
        ];
        let mut headers = inputs.headers(id);
        headers.extend(added.map(|(name, value)| (name, Some(value.as_bytes()))));
        buffer.push(record.timestamp, record.key, record.value, &headers).map_err(|refusal| {
            let cause = format!("{error}; and it cannot become a dead letter: {refusal}");
            Error::in_step(step, Some(origin), cause)
        })?;
    }
    Ok(Some((topic.partitions[0].clone(), buffer)))
}
