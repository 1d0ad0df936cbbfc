//! A record as it was fetched, which can be decoded again or set aside.

use std::sync::Arc;

use semel_client::{FetchedBatch, RecordRef};
use semel_operators::engine::{InputId, InputRecord, Inputs};
use semel_operators::{Header, Origin};

#[derive(Clone)]
pub(super) struct Raw {
    batch: Arc<FetchedBatch>,
    position: usize,
    offset: i64,
}

impl Raw {
    pub fn new(batch: &Arc<FetchedBatch>, record: &RecordRef<'_>) -> Self {
        Self { batch: batch.clone(), position: record.position, offset: record.offset }
    }

    /// Its partition and offset.
    pub fn place(&self) -> (u32, i64) {
        (self.batch.partition().partition(), self.offset)
    }

    pub fn source(&self) -> Origin<'_> {
        let at = self.batch.partition();
        Origin::new(at.topic(), at.partition(), self.offset)
    }

    pub fn record(&self) -> RecordRef<'_> {
        let record = self.batch.records_from(self.position).next().and_then(Result::ok);
        record.expect("it has been read from these bytes before")
    }

    pub fn decode<T>(&self, decode: impl FnOnce(&InputRecord<'_>, &dyn Inputs) -> T) -> T {
        let RecordRef { timestamp: timestamp_ms, key, value, .. } = self.record();
        decode(&InputRecord { id: InputId::new(1, 0), timestamp_ms, key, value }, self)
    }
}

impl Inputs for Raw {
    fn origin(&self, _: InputId) -> Option<Origin<'_>> {
        Some(self.source())
    }

    fn headers(&self, _: InputId) -> Vec<Header<'_>> {
        self.record().headers().map_while(Result::ok).collect()
    }
}
