//! The input batches of the open round.

use std::ops::Range;

use semel_client::{FetchedBatch, RecordRef, TopicPartition};
use semel_operators::engine::{CallOrigin, InputId, InputRecord, Inputs};
use semel_operators::{Header, Origin};

/// Consecutive records of one of a round's batches.
pub(crate) struct Span {
    batch: FetchedBatch,
    /// The id of a record at position 0.
    base: u64,
    /// Byte positions in the batch's records.
    bytes: Range<usize>,
}

impl Span {
    #[inline]
    pub fn records(
        &self,
    ) -> impl Iterator<Item = Result<InputRecord<'_>, impl std::fmt::Display + use<>>> {
        let (base, end) = (self.base, self.bytes.end);
        let records = self.batch.records_from(self.bytes.start);
        records.take_while(move |record| !record.as_ref().is_ok_and(|r| r.position >= end)).map(
            move |record| {
                record.map(|RecordRef { position, timestamp, key, value, .. }| InputRecord {
                    id: InputId(base | position as u64),
                    timestamp_ms: timestamp,
                    key,
                    value,
                })
            },
        )
    }
}

#[derive(Clone)]
enum Source {
    Batch(FetchedBatch),
    /// The partition and offset of a record that an earlier round read.
    Recalled(TopicPartition, i64),
}

/// An [`InputId`] is the number of a source here, counted from 1, and below it the position of a record
/// in that batch.
#[derive(Clone, Default)]
pub(crate) struct RoundInputs(Vec<Source>);

impl RoundInputs {
    pub fn add(&mut self, batch: FetchedBatch, bytes: Range<usize>) -> Span {
        Span { base: self.push(Source::Batch(batch.clone())), batch, bytes }
    }

    /// Adds a batch for the sake of its first record.
    pub fn add_first(&mut self, batch: FetchedBatch) -> InputId {
        InputId(batch.start() as u64 | self.push(Source::Batch(batch)))
    }

    /// An id for the record behind a call.
    pub fn recall(&mut self, origin: Option<CallOrigin>) -> InputId {
        origin.map_or(InputId::NONE, |(topic, partition, offset)| {
            InputId(self.push(Source::Recalled(TopicPartition::new(topic, partition), offset)))
        })
    }

    /// Where to find a record that the round does not hold.
    pub fn recalled(&self, id: InputId) -> Option<(&TopicPartition, i64)> {
        match self.source(id)? {
            Source::Recalled(partition, offset) => Some((partition, *offset)),
            Source::Batch(_) => None,
        }
    }

    pub fn record(&self, id: InputId) -> Option<RecordRef<'_>> {
        let Source::Batch(batch) = self.source(id)? else { return None };
        batch.records_from(id.0 as u32 as usize).next()?.ok()
    }

    fn push(&mut self, source: Source) -> u64 {
        self.0.push(source);
        (self.0.len() as u64) << 32
    }

    fn source(&self, id: InputId) -> Option<&Source> {
        self.0.get(((id.0 >> 32) as usize).checked_sub(1)?)
    }
}

impl Inputs for RoundInputs {
    fn origin(&self, id: InputId) -> Option<Origin<'_>> {
        let (partition, offset) = match self.source(id)? {
            Source::Batch(batch) => (batch.partition(), self.record(id)?.offset),
            Source::Recalled(partition, offset) => (partition, *offset),
        };
        Some(Origin::new(partition.topic(), partition.partition(), offset))
    }

    fn headers(&self, id: InputId) -> Vec<Header<'_>> {
        // The broker validates the headers of batches that come from outside the process.
        self.record(id).iter().flat_map(|record| record.headers().map_while(Result::ok)).collect()
    }
}
