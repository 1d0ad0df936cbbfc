//! The records that a job sets aside: dead letters, and records that came too late.
//!
//! Each is an input record as it was, followed by headers that tell its [`Story`].

mod held;
mod resent;
mod unsunk;

use semel_client::{RecordBuffer, RecordRef};
use semel_operators::Header;
use semel_operators::engine::{Shown, StoredOrigin};
use serde::{Deserialize, Serialize};

use crate::job::topics::TimeLimits;

pub(crate) use held::{decode_held, encode_held};
pub use resent::Resent;
pub(crate) use resent::first_waiting;
pub(crate) use unsunk::Unsunk;

const TOPIC: &str = "semel.topic";
const PARTITION: &str = "semel.partition";
const OFFSET: &str = "semel.offset";
const STEP: &str = "semel.step";
const ERROR: &str = "semel.error";
/// The record's own, if the topic that it is set aside in would refuse, replace or soon delete it.
const TIMESTAMP: &str = "semel.timestamp";
const HELD: &str = "semel.held";
/// Comes before a late record's story. It is null if the input had been finished.
pub(crate) const BEHIND: &str = "semel.behind-ms";

/// An error's text can quote its record, so it is cut to this.
const MAX_ERROR_BYTES: usize = 1024;

/// A record that outlives its batch. An export stores it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct OwnedRecord {
    pub timestamp_ms: i64,
    pub key: Option<Vec<u8>>,
    pub value: Option<Vec<u8>>,
    pub headers: Vec<(String, Option<Vec<u8>>)>,
}

impl OwnedRecord {
    pub fn of(record: &RecordRef<'_>) -> Self {
        let headers = record.headers().map_while(Result::ok);
        Self {
            timestamp_ms: record.timestamp,
            key: record.key.map(Vec::from),
            value: record.value.map(Vec::from),
            headers: headers.map(|(name, value)| (name.into(), value.map(Vec::from))).collect(),
        }
    }

    /// Stands in for an input record where there is none, or none any more.
    pub fn showing(Shown { key, value }: Shown, timestamp_ms: i64) -> Self {
        Self { timestamp_ms, key: Some(key.into()), value, headers: Vec::new() }
    }

    /// Notes how far a late record was behind the watermark.
    pub fn mark_late(&mut self, behind_ms: Option<u64>) {
        self.headers.push((BEHIND.into(), behind_ms.map(|ms| ms.to_string().into())));
    }

    pub fn headers(&self) -> Vec<Header<'_>> {
        self.headers.iter().map(|(name, value)| (&**name, value.as_deref())).collect()
    }
}

/// Reads what [`OwnedRecord::mark_late`] noted.
pub(crate) fn behind_ms<'a>(headers: impl IntoIterator<Item = Header<'a>>) -> Option<u64> {
    let (_, value) = headers.into_iter().filter(|(name, _)| *name == BEHIND).last()?;
    str::from_utf8(value?).ok()?.parse().ok()
}

/// What a job adds to a record that it sets aside, as its last headers. A record's own headers of the same
/// names count for nothing.
#[derive(Clone, Debug)]
pub struct Story {
    /// Where the record was read. What a timer made has no origin.
    pub origin: Option<StoredOrigin>,
    /// The step that failed on it, or that it was too late for.
    pub step: String,
    /// Why it was set aside.
    pub error: String,
    /// For a dead letter that goes on from within the pipeline, what it holds.
    pub held: Option<Vec<u8>>,
}

impl Story {
    /// Takes the story off the end of a record's headers; `None` if no job wrote the record.
    pub fn split_off(headers: &mut Vec<Header<'_>>) -> Option<Self> {
        let held = headers.pop_if(|(name, _)| *name == HELD).and_then(|(_, held)| held);
        headers.pop_if(|(name, _)| *name == TIMESTAMP);
        let mut text = |name: &str| str::from_utf8(headers.pop_if(|it| it.0 == name)?.1?).ok();
        let (error, step) = (text(ERROR)?.into(), text(STEP)?.into());
        let (offset, partition) = (text(OFFSET)?.parse().ok()?, text(PARTITION)?.parse().ok()?);
        let origin = Some(text(TOPIC)?).filter(|topic| !topic.is_empty());
        let origin = origin.map(|topic| (topic.into(), partition, offset));
        Some(Self { origin, step, error, held: held.map(Vec::from) })
    }

    /// The timestamp that a record had before it was set aside, if it has been given another.
    pub fn first_timestamp_ms(headers: &[Header<'_>]) -> Option<i64> {
        let (name, value) = headers.iter().rfind(|(name, _)| *name != HELD)?;
        str::from_utf8(value.filter(|_| *name == TIMESTAMP)?).ok()?.parse().ok()
    }

    /// Adds a record with this story to a buffer for a topic with these limits.
    pub(crate) fn push(
        &self,
        record: &OwnedRecord,
        (times, now_ms): (TimeLimits, i64),
        buffer: &mut RecordBuffer,
    ) -> Result<(), semel_client::Error> {
        let (topic, partition, offset) = self.origin.clone().unwrap_or((String::new(), 0, -1));
        let (partition, offset) = (partition.to_string(), offset.to_string());
        let error = &self.error[..self.error.floor_char_boundary(MAX_ERROR_BYTES)];
        let told = [
            (TOPIC, &*topic),
            (PARTITION, &partition),
            (OFFSET, &offset),
            (STEP, &self.step),
            (ERROR, error),
        ];
        let (stamp_ms, first_ms) = match times.suits(record.timestamp_ms, now_ms) {
            true => (record.timestamp_ms, None),
            false => (now_ms, Some(record.timestamp_ms.to_string())),
        };
        let mut headers = record.headers();
        headers.extend(told.map(|(name, value)| (name, Some(value.as_bytes()))));
        headers.extend(first_ms.as_ref().map(|ms| (TIMESTAMP, Some(ms.as_bytes()))));
        headers.extend(self.held.as_deref().map(|held| (HELD, Some(held))));
        buffer.push(stamp_ms, record.key.as_deref(), record.value.as_deref(), &headers)
    }
}
