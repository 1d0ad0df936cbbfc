//! Encodes a task's output records straight into batches.

use std::sync::Arc;

use semel_operators::StepError;
use semel_operators::engine::{EncodedRecord, Outputs};

use super::Writes;
use crate::job::Deployment;

pub(super) struct OutputBuffers {
    job: Arc<Deployment>,
    /// Kafka refuses a timestamp that is far ahead, as that of a window closed early can be.
    pub latest_ms: i64,
    writes: Writes,
    /// For each output topic and partition, its place in `writes`.
    places: Vec<Vec<Option<u32>>>,
    /// The topic and partition of each of `writes`, so that `take` need not visit the others.
    used: Vec<(usize, usize)>,
}

impl OutputBuffers {
    pub fn new(job: Arc<Deployment>) -> Self {
        let places = job.outputs.iter().map(|topic| vec![None; topic.partitions.len()]).collect();
        Self { job, latest_ms: i64::MAX, writes: Vec::new(), places, used: Vec::new() }
    }

    pub fn take(&mut self) -> Writes {
        for (topic, partition) in self.used.drain(..) {
            self.places[topic][partition] = None;
        }
        self.writes.retain(|(_, buffer)| !buffer.is_empty());
        std::mem::take(&mut self.writes)
    }
}

impl Outputs for OutputBuffers {
    fn write(
        &mut self,
        index: usize,
        lane: u32,
        timestamp_ms: i64,
        record: &EncodedRecord,
    ) -> Result<(), StepError> {
        let topic = &self.job.outputs[index];
        let partition = match record.key() {
            Some(key) => topic.partition_of(key),
            None if topic.compacted => return Err("a compacted topic needs keys".into()),
            None => (lane % topic.partitions.len() as u32) as usize,
        };
        let place = *self.places[index][partition].get_or_insert_with(|| {
            self.used.push((index, partition));
            self.writes.push((topic.partitions[partition].clone(), topic.new_buffer()));
            self.writes.len() as u32 - 1
        });
        let buffer = &mut self.writes[place as usize].1;
        Ok(buffer.push(
            timestamp_ms.min(self.latest_ms),
            record.key(),
            record.value(),
            &record.headers(),
        )?)
    }
}
