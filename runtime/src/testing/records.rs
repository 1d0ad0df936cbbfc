//! The records that go into a test and come out of it.

use semel_operators::engine::{InputRecord, Inputs};
use semel_operators::{StepError, Topic};

use crate::job::letter::{Story, behind_ms};

/// A record to send, with a chosen partition, timestamp or headers. A pair of key and value converts
/// into one.
#[derive(Clone, Debug)]
#[must_use = "send it with `send_all`"]
pub struct Input<K, V> {
    pub(super) key: K,
    pub(super) value: Option<V>,
    pub(super) partition: Option<u32>,
    pub(super) timestamp_ms: Option<i64>,
    pub(super) headers: Vec<(String, Option<Vec<u8>>)>,
}

impl<K, V> Input<K, V> {
    /// A record for the partition of its key, stamped with the test's clock.
    pub fn new(key: K, value: V) -> Self {
        Self { value: Some(value), ..Self::tombstone(key) }
    }

    /// A record with a null value.
    pub fn tombstone(key: K) -> Self {
        Self { key, value: None, partition: None, timestamp_ms: None, headers: Vec::new() }
    }

    /// Chooses its partition.
    pub fn partition(self, partition: u32) -> Self {
        Self { partition: Some(partition), ..self }
    }

    /// Chooses its timestamp, in milliseconds since the Unix epoch.
    pub fn timestamp_ms(self, timestamp_ms: i64) -> Self {
        Self { timestamp_ms: Some(timestamp_ms), ..self }
    }

    /// Adds a header.
    pub fn header(mut self, name: impl Into<String>, value: impl Into<Vec<u8>>) -> Self {
        self.headers.push((name.into(), Some(value.into())));
        self
    }

    /// Adds a header with a null value.
    pub fn null_header(mut self, name: impl Into<String>) -> Self {
        self.headers.push((name.into(), None));
        self
    }
}

impl<K, V> From<(K, V)> for Input<K, V> {
    fn from((key, value): (K, V)) -> Self {
        Self::new(key, value)
    }
}

/// A record that the job has committed.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Output<K, V> {
    /// Its key.
    pub key: K,
    /// Its value, unless it is a tombstone.
    pub value: Option<V>,
    /// Its partition.
    pub partition: u32,
    /// Its timestamp, in milliseconds since the Unix epoch.
    pub timestamp_ms: i64,
    /// Its headers, in order.
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl<K: 'static, V: 'static> Output<K, V> {
    pub(super) fn decode(
        topic: &Topic<K, V>,
        record: &InputRecord<'_>,
        inputs: &dyn Inputs,
    ) -> Result<Self, StepError> {
        let (key, value) = topic.decode_change(record, inputs)?;
        let headers = inputs.headers(record.id).into_iter();
        Ok(Self {
            key,
            value,
            partition: inputs.origin(record.id).map_or(0, |origin| origin.partition),
            timestamp_ms: record.timestamp_ms,
            headers: headers.map(|(name, value)| (name.into(), value.map(Vec::from))).collect(),
        })
    }
}

/// An input record that a step failed on. For what a timer made, it has the key as text and the value as
/// JSON, an empty topic, and the offset -1.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeadLetter {
    /// The record's key, as it was.
    pub key: Option<Vec<u8>>,
    /// The record's value, as it was.
    pub value: Option<Vec<u8>>,
    /// The topic that it came from.
    pub topic: String,
    /// Its partition there.
    pub partition: u32,
    /// Its offset there.
    pub offset: i64,
    /// The step that failed.
    pub step: String,
    /// The step's error.
    pub error: String,
}

impl DeadLetter {
    pub(super) fn decode(record: &InputRecord<'_>, inputs: &dyn Inputs) -> Result<Self, StepError> {
        let story = Story::split_off(&mut inputs.headers(record.id)).ok_or("no job wrote it")?;
        let (topic, partition, offset) = story.origin.unwrap_or((String::new(), 0, -1));
        let (key, value) = (record.key.map(Vec::from), record.value.map(Vec::from));
        Ok(Self { key, value, topic, partition, offset, step: story.step, error: story.error })
    }
}

/// An input record that came too late for a step.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LateRecord {
    /// The record's key, as it was.
    pub key: Option<Vec<u8>>,
    /// The record's value, as it was.
    pub value: Option<Vec<u8>>,
    /// The topic that it came from; empty for what a timer made.
    pub topic: String,
    /// Its partition there.
    pub partition: u32,
    /// Its offset there.
    pub offset: i64,
    /// The step whose results lack it.
    pub step: String,
    /// How far it was behind the watermark; `None` if the input had been finished.
    pub behind_ms: Option<u64>,
}

impl LateRecord {
    pub(super) fn decode(record: &InputRecord<'_>, inputs: &dyn Inputs) -> Result<Self, StepError> {
        let DeadLetter { key, value, topic, partition, offset, step, .. } =
            DeadLetter::decode(record, inputs)?;
        let behind_ms = behind_ms(inputs.headers(record.id));
        Ok(Self { key, value, topic, partition, offset, step, behind_ms })
    }
}
