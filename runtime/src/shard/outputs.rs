//! Encodes a task's output records straight into batches, or stages them to be interleaved.

use std::sync::Arc;

use semel_client::RecordBuffer;
use semel_operators::StepError;
use semel_operators::engine::{EncodedRecord, Exchange, Meta, Outputs, Times};

use super::interleave::{Staged, order_of};
use crate::job::Deployment;
use crate::job::topics::JobTopic;

/// The index of one of the plan's outputs, and that of a partition.
pub(crate) type Target = (usize, usize);

/// What a task has for one partition: staged records if its topic is interleaved, and else a buffer.
pub(crate) struct Written {
    pub target: Target,
    pub buffer: RecordBuffer,
    pub staged: Option<Staged>,
}

pub(super) struct OutputBuffers {
    job: Arc<Deployment>,
    topics: Arc<[JobTopic]>,
    exchange: Exchange,
    latest_ms: i64,
    written: Vec<Written>,
    /// For each output topic and partition, its place in `written`.
    places: Vec<Vec<Option<u32>>>,
}

impl OutputBuffers {
    pub fn new(job: Arc<Deployment>) -> Self {
        let (topics, exchange, written, places) = Default::default();
        Self { job, topics, exchange, latest_ms: i64::MAX, written, places }
    }

    /// Gets ready for a task. It must be empty.
    pub fn begin(&mut self, topics: &Arc<[JobTopic]>, times: &Times) {
        if !Arc::ptr_eq(topics, &self.topics) {
            self.places = topics.iter().map(|topic| vec![None; topic.partitions.len()]).collect();
            self.topics = topics.clone();
        }
        (self.exchange, self.latest_ms) =
            (times.exchange, self.job.latest_timestamp_ms(times.now_ms));
    }

    pub fn take(&mut self) -> Vec<Written> {
        for &Written { target: (topic, partition), .. } in &self.written {
            self.places[topic][partition] = None;
        }
        std::mem::take(&mut self.written)
    }
}

impl Outputs for OutputBuffers {
    fn write(
        &mut self,
        index: usize,
        lane: u32,
        meta: &Meta,
        record: &EncodedRecord,
    ) -> Result<(), StepError> {
        let topic = &self.topics[index];
        let partition = match record.key() {
            Some(key) => topic.partition_of(key),
            None if topic.compacted => return Err("a compacted topic needs keys".into()),
            None => (lane % topic.partitions.len() as u32) as usize,
        };
        let place = *self.places[index][partition].get_or_insert_with(|| {
            let staged = self.job.plan.is_interleaved(index).then(Staged::default);
            self.written.push(Written {
                target: (index, partition),
                buffer: topic.new_buffer(),
                staged,
            });
            self.written.len() as u32 - 1
        });
        let Written { buffer, staged, .. } = &mut self.written[place as usize];
        let (timestamp_ms, headers) = (meta.timestamp_ms.min(self.latest_ms), record.headers());
        let Some(staged) = staged else {
            return Ok(buffer.push(timestamp_ms, record.key(), record.value(), &headers)?);
        };
        buffer.size_alone(record.key(), record.value(), &headers)?;
        staged.push(order_of(meta, self.exchange), timestamp_ms, record);
        Ok(())
    }
}
