//! The input of a simulation, and the process that writes it.

use std::time::Duration;

use semel_client::{Producer, ProducerRecord};
use semel_operators::Topic;
use semel_operators::engine::EncodedRecord;

use super::history::Content;
use super::operator::Operation;
use crate::Error;
use crate::job::topics::encode;
use crate::testing::Input;

/// Where the simulated clock starts.
const START_MS: i64 = 1_700_000_000_000;

/// The feeder's transactional id, its group, and the topic whose offset counts the records that it has fed.
pub(super) const FEEDER: &str = "semel-simulation-feeder";

#[derive(Default)]
pub(super) struct Script {
    pub records: Vec<ScriptedRecord>,
    pub steps: Vec<Step>,
    /// The time that all steps together let pass.
    pub duration: Duration,
}

pub(super) struct ScriptedRecord {
    pub topic: String,
    partition: Option<u32>,
    timestamp_ms: i64,
    content: Content,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

pub(super) enum Step {
    FeedUpTo(usize),
    Advance(Duration),
    Operate(Operation),
    /// The job does all that it can.
    Drain,
    Finish,
}

impl Script {
    pub fn send<K: 'static, V: 'static>(
        &mut self,
        topic: &Topic<K, V>,
        records: impl Iterator<Item = Input<K, V>>,
    ) -> Result<(), Error> {
        let now_ms = START_MS + self.duration.as_millis() as i64;
        let mut encoded = EncodedRecord::default();
        for Input { key, value, partition, timestamp_ms, headers } in records {
            encode(topic, &key, value.as_ref(), &mut encoded)?;
            let of_codecs = encoded.headers().into_iter();
            let of_codecs = of_codecs.map(|(name, value)| (name.into(), value.map(Vec::from)));
            self.records.push(ScriptedRecord {
                topic: topic.name().into(),
                // A producer would spread these by how its batches happen to fall.
                partition: partition.or(encoded.key().is_none().then_some(0)),
                timestamp_ms: timestamp_ms.unwrap_or(now_ms),
                content: Content::new(encoded.key(), encoded.value()),
                headers: of_codecs.chain(headers).collect(),
            });
        }
        self.steps.extend([Step::FeedUpTo(self.records.len()), Step::Drain]);
        Ok(())
    }

    pub fn interleave(&mut self) {
        assert!(self.duration.is_zero() && self.operations().next().is_none(), "only input");
        self.records.sort_by_key(|record| record.timestamp_ms);
        self.steps = vec![Step::FeedUpTo(self.records.len()), Step::Drain];
    }

    pub fn hurry(&mut self) {
        self.steps.pop_if(|step| matches!(step, Step::Drain));
    }

    pub fn operate(&mut self, operation: Operation) {
        self.steps.extend([Step::Operate(operation), Step::Drain]);
    }

    pub fn operations(&self) -> impl Iterator<Item = &Operation> {
        self.steps.iter().filter_map(|step| match step {
            Step::Operate(operation) => Some(operation),
            _ => None,
        })
    }

    pub fn advance(&mut self, time: Duration) {
        self.duration += time;
        self.steps.extend([Step::Advance(time), Step::Drain]);
    }

    pub fn finish(&mut self) {
        self.steps.push(Step::Finish);
    }

    pub fn bytes(&self) -> usize {
        let size = |Content { key, value }: &Content| {
            [key, value].into_iter().flatten().map(|bytes| bytes.len()).sum::<usize>()
        };
        self.records.iter().map(|record| 8 + size(&record.content)).sum()
    }
}

impl ScriptedRecord {
    pub async fn send(&self, producer: &Producer) -> Result<(), Error> {
        let mut record = ProducerRecord::new(&self.topic).timestamp_ms(self.timestamp_ms);
        if let Some(partition) = self.partition {
            record = record.partition(partition);
        }
        if let Some(key) = &self.content.key {
            record = record.key(key);
        }
        if let Some(value) = &self.content.value {
            record = record.value(value);
        }
        let record = self.headers.iter().fold(record, |record, (name, value)| match value {
            Some(value) => record.header(name, value),
            None => record.null_header(name),
        });
        producer.send(record).await?;
        Ok(())
    }
}
