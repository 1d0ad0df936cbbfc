//! The input batches of the open round.

use std::ops::Range;

use semel_client::{FetchedBatch, RecordRef, TopicPartition};
use semel_operators::engine::{CallOrigin, InputId, InputRecord, Inputs};
use semel_operators::{Header, Origin};

use crate::cluster::repartition::Record;

/// Consecutive records of one of a round's batches.
pub(crate) struct Span {
    batch: FetchedBatch,
    /// The id of a record at position 0.
    base: u64,
    /// Byte positions in the batch's records.
    bytes: Range<usize>,
}

impl Span {
    pub fn partition(&self) -> &TopicPartition {
        self.batch.partition()
    }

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
    /// Of an input topic.
    Input(FetchedBatch),
    /// Of a repartition topic, whose records name their origins.
    Shuffled(FetchedBatch),
    /// Stands for the record behind a call, which an earlier round read, if there is one.
    Recalled(Option<CallOrigin>),
}

/// An [`InputId`] is the number of a source here, counted from 1, and below it the position of a record
/// in that batch.
#[derive(Clone, Default)]
pub(crate) struct RoundInputs(Vec<Source>);

impl RoundInputs {
    pub fn add(&mut self, batch: FetchedBatch, bytes: Range<usize>, is_shuffled: bool) -> Span {
        let source = if is_shuffled { Source::Shuffled } else { Source::Input };
        Span { base: self.push(source(batch.clone())), batch, bytes }
    }

    /// Adds a batch of an input topic for the sake of its first record.
    pub fn add_first(&mut self, batch: FetchedBatch) -> InputId {
        InputId(batch.start() as u64 | self.push(Source::Input(batch)))
    }

    /// An id for a call's result. It keeps results in their order, even those without an origin.
    pub fn recall(&mut self, origin: Option<CallOrigin>) -> InputId {
        InputId(self.push(Source::Recalled(origin)))
    }

    /// The input record itself, if the round holds it.
    pub fn original(&self, id: InputId) -> Option<RecordRef<'_>> {
        self.record(id).filter(|_| matches!(self.source(id), Some(Source::Input(_))))
    }

    fn record(&self, id: InputId) -> Option<RecordRef<'_>> {
        let (Source::Input(batch) | Source::Shuffled(batch)) = self.source(id)? else {
            return None;
        };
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
        match self.source(id)? {
            Source::Input(batch) => Some(Origin::new(
                batch.partition().topic(),
                batch.partition().partition(),
                self.record(id)?.offset,
            )),
            Source::Shuffled(_) => match Record::decode(self.record(id)?.value?)? {
                Record::Pair(pair) => pair.origin,
                Record::Marks(_) => None,
            },
            Source::Recalled(origin) => origin
                .as_ref()
                .map(|(topic, partition, offset)| Origin::new(topic, *partition, *offset)),
        }
    }

    fn headers(&self, id: InputId) -> Vec<Header<'_>> {
        // The broker validates the headers of batches that come from outside the process.
        self.record(id).iter().flat_map(|record| record.headers().map_while(Result::ok)).collect()
    }
}
