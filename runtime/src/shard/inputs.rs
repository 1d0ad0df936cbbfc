//! The input batches of the open round.

use std::ops::Range;

use semel_client::{FetchedBatch, RecordRef, TopicPartition};
use semel_operators::engine::{InputId, InputRecord, Inputs};
use semel_operators::{Header, Origin};

/// Consecutive records of one of a round's batches.
pub(crate) struct Span {
    batch: usize,
    /// Byte positions in the batch's records.
    bytes: Range<usize>,
}

/// An [`InputId`] is the index of a batch here, and below it the position of a record in that batch.
#[derive(Clone, Default)]
pub(crate) struct RoundInputs(Vec<FetchedBatch>);

impl RoundInputs {
    pub fn add(&mut self, batch: FetchedBatch, bytes: Range<usize>) -> Span {
        self.0.push(batch);
        Span { batch: self.0.len() - 1, bytes }
    }

    pub fn partition(&self, span: &Span) -> &TopicPartition {
        self.0[span.batch].partition()
    }

    #[inline]
    pub fn records(
        &self,
        span: &Span,
    ) -> impl Iterator<Item = Result<InputRecord<'_>, impl std::fmt::Display + use<>>> {
        let (batch, end) = (span.batch, span.bytes.end);
        let records = self.0[batch].records_from(span.bytes.start);
        records.take_while(move |record| !record.as_ref().is_ok_and(|r| r.position >= end)).map(
            move |record| {
                record.map(|RecordRef { position, timestamp, key, value, .. }| InputRecord {
                    id: InputId((batch as u64) << 32 | position as u64),
                    timestamp_ms: timestamp,
                    key,
                    value,
                })
            },
        )
    }

    pub fn record(&self, id: InputId) -> (&TopicPartition, RecordRef<'_>) {
        let batch = &self.0[(id.0 >> 32) as usize];
        let record = batch.records_from(id.0 as u32 as usize).next().and_then(Result::ok);
        (batch.partition(), record.expect("an id is made from a record that was read"))
    }
}

impl Inputs for RoundInputs {
    fn origin(&self, id: InputId) -> Origin<'_> {
        let (partition, record) = self.record(id);
        Origin::new(partition.topic(), partition.partition(), record.offset)
    }

    fn headers(&self, id: InputId) -> Vec<Header<'_>> {
        // The broker validates the headers of batches that come from outside the process.
        self.record(id).1.headers().map_while(Result::ok).collect()
    }
}
