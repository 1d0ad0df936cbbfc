//! Encodes a task's output records straight into batches, or stages them to be interleaved.

use std::collections::BTreeMap;
use std::sync::Arc;

use semel_client::RecordBuffer;
use semel_operators::StepError;
use semel_operators::engine::{EncodedRecord, Exchange, Meta, Outputs, Times};

use super::interleave::{Staged, order_of};
use crate::job::Deployment;
use crate::job::routing::{Destinations, Unrouted};
use crate::job::topics::JobTopic;

/// The index of one of a pass's [`Destinations`], and that of a partition.
pub(crate) type Target = (usize, usize);

/// What a task has for one partition: staged records if its topic is interleaved, and else a buffer.
pub(crate) struct Written {
    pub target: Target,
    pub buffer: RecordBuffer,
    pub staged: Option<Staged>,
}

pub(super) struct OutputBuffers {
    job: Arc<Deployment>,
    topics: Arc<Destinations>,
    unrouted: Unrouted,
    exchange: Exchange,
    latest_ms: i64,
    written: Vec<Written>,
    /// For each output topic and partition, its place in `written`.
    places: Vec<Vec<Option<u32>>>,
    /// The records and bytes that the last task to stage any had for each partition.
    last_staged: BTreeMap<Target, (usize, usize)>,
}

impl OutputBuffers {
    pub fn new(job: Arc<Deployment>) -> Self {
        let (topics, unrouted, exchange, written, places, last_staged) = Default::default();
        Self { job, topics, unrouted, exchange, latest_ms: i64::MAX, written, places, last_staged }
    }

    /// Gets ready for a task. It must be empty.
    pub fn begin(&mut self, topics: &Arc<Destinations>, times: &Times) {
        if !Arc::ptr_eq(topics, &self.topics) {
            self.places = topics.iter().map(|topic| vec![None; topic.partitions.len()]).collect();
            self.topics = topics.clone();
        }
        (self.exchange, self.latest_ms) =
            (times.exchange, self.job.latest_timestamp_ms(times.now_ms));
    }

    pub fn take(&mut self) -> (Vec<Written>, Unrouted) {
        for &Written { target: (topic, partition), .. } in &self.written {
            self.places[topic][partition] = None;
        }
        let size =
            |it: &Written| Some((it.target, it.staged.as_ref().map(|it| (it.count(), it.size()))?));
        if self.written.iter().any(|it| it.staged.is_some()) {
            self.last_staged = self.written.iter().filter_map(size).collect();
        }
        (std::mem::take(&mut self.written), std::mem::take(&mut self.unrouted))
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
        let partition = match (record.key(), record.partition()) {
            (Some(key), None) => topic.partition_of(key),
            (None, _) if topic.compacted => return Err("a compacted topic needs keys".into()),
            (None, None) => (lane % topic.partitions.len() as u32) as usize,
            (_, Some(chosen)) if (chosen as usize) < topic.partitions.len() => chosen as usize,
            (_, Some(chosen)) => return Err(no_such_partition(topic, chosen)),
        };
        let place = *self.places[index][partition].get_or_insert_with(|| {
            let expected = self.last_staged.get(&(index, partition)).copied().unwrap_or_default();
            let staged = self.topics.is_interleaved(index).then(|| Staged::expecting(expected));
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

    fn partitions(&self, index: usize) -> u32 {
        self.topics[index].partitions.len() as u32
    }

    fn route(&mut self, route: usize, name: &str, meta: &Meta) -> Result<Option<usize>, StepError> {
        let index = self.topics.find(&self.job.plan, route, name)?;
        if index.is_none() {
            self.unrouted.add(name, meta.order(), route);
        }
        Ok(index)
    }

    fn postpone(&mut self, cause: &StepError) {
        self.unrouted.postponed.get_or_insert_with(|| cause.to_string());
    }
}

#[cold]
fn no_such_partition(topic: &JobTopic, chosen: u32) -> StepError {
    let (name, count) = (topic.name(), topic.partitions.len());
    format!(
        "topic {name} has no partition {chosen}: choose one below `Outgoing::partitions`, which is \
         {count}, or add partitions"
    )
    .into()
}
