//! What a source of the user's own writes to.

use std::fmt;

use semel_operators::Topic;
use semel_operators::engine::{EncodedRecord, Preparation, TopicSpec};

use super::TRANSACTION_BYTES;
use super::outbox::Outbox;
use crate::job::topics::{Writes, encode, now_ms};
use crate::{Error, ErrorKind};

const MAX_BATCH_BYTES: usize = 64 << 20;

/// The topics that a [`Source`](super::Source) writes to.
pub struct SourceTopics(pub(super) Vec<(TopicSpec, Preparation)>);

impl SourceTopics {
    /// Adds a topic, which is created if it is missing.
    pub fn add<K: 'static, V: 'static>(&mut self, topic: &Topic<K, V>) {
        if self.0.iter().all(|(spec, _)| *spec.name != *topic.name()) {
            self.0.push((topic.spec().clone(), topic.preparation(true)));
        }
    }
}

impl fmt::Debug for SourceTopics {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_list().entries(self.0.iter().map(|(spec, _)| &spec.name)).finish()
    }
}

/// The records of one transaction of a [`Source`](super::Source).
pub struct SourceBatch<K, V> {
    topic: Topic<K, V>,
    records: Records,
}

struct Records {
    outbox: Outbox,
    timestamp_ms: Option<i64>,
    encoded: EncodedRecord,
}

impl<K: 'static, V: 'static> SourceBatch<K, V> {
    pub(super) fn new(topic: &Topic<K, V>, outbox: Outbox) -> Self {
        let records = Records { outbox, timestamp_ms: None, encoded: EncodedRecord::default() };
        Self { topic: topic.clone(), records }
    }

    /// Adds a record. Those with the same key, or with null keys, keep their order.
    ///
    /// # Errors
    /// The codec fails, the record is too large for the topic, or the batch holds 64 MiB.
    pub fn push(&mut self, key: &K, value: &V) -> Result<(), Error> {
        self.records.add(&self.topic, key, Some(value))
    }

    /// As [`push`](Self::push), to any of the source's [topics](super::Source::topics).
    pub fn push_to<L: 'static, W: 'static>(
        &mut self,
        topic: &Topic<L, W>,
        key: &L,
        value: &W,
    ) -> Result<(), Error> {
        self.records.add(topic, key, Some(value))
    }

    /// Adds a record with a null value, which deletes its key from a table.
    pub fn delete_from<L: 'static, W: 'static>(
        &mut self,
        topic: &Topic<L, W>,
        key: &L,
    ) -> Result<(), Error> {
        self.records.add(topic, key, None)
    }

    /// Gives the batch's further records this time, in milliseconds since the Unix epoch. Otherwise each has
    /// the time at which it is added.
    pub fn set_timestamp(&mut self, timestamp_ms: i64) {
        self.records.timestamp_ms = Some(timestamp_ms);
    }

    /// Whether the batch is large enough to be worth committing.
    pub fn is_full(&self) -> bool {
        self.records.outbox.bytes() >= TRANSACTION_BYTES
    }

    /// Leaves it as new.
    pub(super) fn take(&mut self) -> Writes {
        self.records.timestamp_ms = None;
        self.records.outbox.take()
    }
}

impl Records {
    fn add<K: 'static, V: 'static>(
        &mut self,
        topic: &Topic<K, V>,
        key: &K,
        value: Option<&V>,
    ) -> Result<(), Error> {
        if self.outbox.bytes() >= MAX_BATCH_BYTES {
            return Err(Error::new(ErrorKind::Source, "a batch holds 64 MiB; stop at `is_full`"));
        }
        let index = self.outbox.index_of(topic.name()).ok_or_else(|| {
            let message = format!("add topic {} in `Source::topics` to write to it", topic.name());
            Error::new(ErrorKind::Source, message)
        })?;
        encode(topic, key, value, &mut self.encoded)?;
        let (record, timestamp_ms) = (&self.encoded, self.timestamp_ms.unwrap_or_else(now_ms));
        self.outbox.push(index, timestamp_ms, (record.key(), record.value()), &record.headers())
    }
}

impl<K, V> fmt::Debug for SourceBatch<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceBatch").field("topic", &self.topic).finish_non_exhaustive()
    }
}
