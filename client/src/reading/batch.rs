use std::ops::Range;

use semel_storage::batch::{BatchError, RecordBatch, RecordIter, RecordRef, Records};

use super::record::{ConsumerRecord, Header};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::TopicPartition;

/// The most that one batch may decompress to.
const MAX_DECODED_BYTES: usize = 256 << 20;

/// A batch ready to read: verified, decompressed, and neither a marker nor hidden as aborted.
/// Cheap to clone.
#[derive(Clone, Debug)]
pub struct FetchedBatch {
    partition: TopicPartition,
    records: Records,
    start: usize,
    first_offset: i64,
    next_offset: i64,
    producer_id: i64,
}

impl FetchedBatch {
    /// Decodes the records from `offset` on, or gives `None` if there are none.
    pub(crate) fn decode(
        partition: &TopicPartition,
        batch: &RecordBatch,
        offset: i64,
    ) -> Result<Option<Self>> {
        let offsets = batch.header().base_offset..batch.header().next_offset();
        let records = batch.decode(MAX_DECODED_BYTES);
        let records = records.map_err(|error| corrupt(partition, offsets.start, error))?;
        let producer_id = batch.header().producer_id;
        Self { producer_id, ..Self::whole(partition.clone(), records, offsets) }.starting_at(offset)
    }

    pub(crate) fn whole(partition: TopicPartition, records: Records, offsets: Range<i64>) -> Self {
        let (first_offset, next_offset) = (offsets.start, offsets.end);
        Self { partition, records, start: 0, first_offset, next_offset, producer_id: -1 }
    }

    /// Who wrote it, or -1. Only a broker in this process says.
    #[doc(hidden)]
    pub fn producer_id(&self) -> i64 {
        self.producer_id
    }

    /// Its records from `offset` on, or `None` if there are none.
    pub(crate) fn starting_at(self, offset: i64) -> Result<Option<Self>> {
        let mut records = self.records_from(self.start);
        let first = records.find(|record| !matches!(record, Ok(r) if r.offset < offset));
        let first = first.transpose()?.map(|first| (first.position, first.offset));
        Ok(first.map(|(start, first_offset)| Self { start, first_offset, ..self }))
    }

    /// Its records before `offset`, which must be after the first, and any others.
    #[doc(hidden)]
    pub fn split_at(self, offset: i64) -> Result<(Self, Option<Self>)> {
        let rest = if offset < self.next_offset { self.clone().starting_at(offset)? } else { None };
        let Some(rest) = rest else { return Ok((self, None)) };
        let (records, next_offset) = (self.records.before(rest.start), rest.first_offset);
        Ok((Self { records, next_offset, ..self }, Some(rest)))
    }

    /// The partition that it came from.
    #[inline]
    pub fn partition(&self) -> &TopicPartition {
        &self.partition
    }

    /// The byte position of the first record at or after the consumer's position.
    #[inline]
    pub fn start(&self) -> usize {
        self.start
    }

    /// The byte position after the last record.
    #[inline]
    pub fn end(&self) -> usize {
        self.records.end()
    }

    /// The offset of the record at [`start`](Self::start).
    #[inline]
    pub fn first_offset(&self) -> i64 {
        self.first_offset
    }

    /// The offset after the batch. The consumer's position may be further, past markers.
    #[inline]
    pub fn next_offset(&self) -> i64 {
        self.next_offset
    }

    /// The records from a byte position: [`start`](Self::start), or that of one of its records.
    #[inline]
    pub fn records_from(&self, position: usize) -> FetchedRecords<'_> {
        FetchedRecords { batch: self, records: self.records.iter_from(position) }
    }

    /// The bytes that positions count.
    #[doc(hidden)]
    #[inline]
    pub fn bytes(&self) -> &[u8] {
        self.records.bytes()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.start >= self.end()
    }

    /// Takes the record at `start`. An error leaves it there.
    pub(crate) fn pop(&mut self) -> Result<Option<ConsumerRecord>> {
        let corrupt = |error| corrupt(&self.partition, self.first_offset, error);
        let share = |bytes| self.records.bytes().slice_ref(bytes);
        let mut records = self.records.iter_from(self.start);
        let Some(record) = records.next().transpose().map_err(corrupt)? else { return Ok(None) };
        let headers = record.headers().map(|header| {
            let (name, value) = header.map_err(corrupt)?;
            Ok(Header { name: name.into(), value: value.map(share) })
        });
        let record = ConsumerRecord {
            partition: self.partition.clone(),
            offset: record.offset,
            timestamp_ms: record.timestamp,
            key: record.key.map(share),
            value: record.value.map(share),
            headers: headers.collect::<Result<_>>()?,
        };
        self.start = RecordIter::position(&records);
        self.first_offset = match records.next() {
            Some(Ok(next)) => next.offset,
            _ => record.offset.saturating_add(1),
        };
        Ok(Some(record))
    }
}

/// Iterates over the records of a [`FetchedBatch`]. It ends after the first error.
#[derive(Clone, Debug)]
pub struct FetchedRecords<'a> {
    batch: &'a FetchedBatch,
    records: RecordIter<'a>,
}

impl FetchedRecords<'_> {
    /// The byte position of the next record, or the batch's end.
    #[inline]
    pub fn next_position(&self) -> usize {
        self.records.position()
    }
}

impl<'a> Iterator for FetchedRecords<'a> {
    type Item = Result<RecordRef<'a>>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        let batch = self.batch;
        Some(self.records.next()?.map_err(|e| corrupt(&batch.partition, batch.first_offset, e)))
    }
}

#[cold]
fn corrupt(partition: &TopicPartition, offset: i64, error: BatchError) -> Error {
    let cause = format!("cannot read {partition} from offset {offset}: {error}; seek past it");
    Error::new(ErrorKind::Corrupt, cause)
}
