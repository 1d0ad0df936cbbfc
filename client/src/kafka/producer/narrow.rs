//! Writing to a narrow topic: one whose `max.message.bytes` is below the producer's `batch.size`.
//!
//! librdkafka cuts the batches of all topics at one size. So for a partition of a narrow topic it is never
//! given more records at a time than fit in one of that topic's batches.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use semel_storage::batch::{BatchBuilder, BatchError, RecordRef};
use tokio::sync::Semaphore;

use super::outbox::{Outbox, Parcel, corrupt, outgoing};
use crate::kafka::fault::{Code, Fault};
use crate::topic::TopicPartition;

/// For records that are sent one by one: a permit for each byte that a partition may still be given.
#[derive(Default)]
pub(super) struct Windows(Mutex<BTreeMap<TopicPartition, (usize, Arc<Semaphore>)>>);

impl Windows {
    pub fn of(&self, partition: &TopicPartition, limit: usize) -> Arc<Semaphore> {
        let mut windows = self.0.lock();
        if let Some((_, window)) = windows.get(partition).filter(|(known, _)| *known == limit) {
            return window.clone();
        }
        let window = Arc::new(Semaphore::new(limit));
        windows.insert(partition.clone(), (limit, window.clone()));
        window
    }
}

/// What is left of a parcel.
struct Rest<'a, I: Iterator> {
    ticket: usize,
    partition: &'a TopicPartition,
    limit: usize,
    records: Peekable<I>,
    unsent: usize,
}

impl Outbox {
    pub fn is_narrow(&self, max_batch_bytes: usize) -> bool {
        max_batch_bytes < self.settings.batch_bytes
    }

    /// All of a partition's parcels go the same way, which keeps their order.
    pub fn take_narrow(&self, parcels: &mut Vec<Parcel>) -> Vec<Parcel> {
        let narrow = parcels.iter().filter(|it| self.is_narrow(it.records.max_batch_bytes()));
        let narrow = Vec::from_iter(narrow.map(|it| it.partition.clone()));
        parcels.extract_if(.., |it| narrow.contains(&it.partition)).collect()
    }

    /// Gives every partition a batch, waits for all of them, and so on. It blocks until the last is reported.
    pub fn post_in_turns(&self, parcels: Vec<Parcel>) {
        let opened = parcels.into_iter().map(|Parcel { ticket, partition, records }| {
            let (limit, count) = (records.max_batch_bytes(), records.len());
            let batches = Vec::from_iter(records.into_batches().map(|it| it.into_records(0)));
            (ticket, partition, limit, count, batches)
        });
        let opened = Vec::from_iter(opened);
        let rests = opened.iter().map(|(ticket, partition, limit, count, batches)| Rest {
            ticket: *ticket,
            partition,
            limit: *limit,
            records: batches.iter().flat_map(|batch| batch.iter()).peekable(),
            unsent: *count,
        });
        let mut rests = Vec::from_iter(rests);
        while !rests.is_empty() {
            let mut given = BTreeMap::new();
            for rest in &mut rests {
                if let Err(fault) = self.give(rest, given.entry(rest.partition).or_insert(0)) {
                    self.refuse(rest.ticket, std::mem::take(&mut rest.unsent), fault);
                }
            }
            for rest in &rests {
                while self.deliveries.ledger.lock().unreported(rest.ticket) > rest.unsent {
                    self.client.flush(Duration::from_millis(10));
                }
            }
            rests.retain(|rest| rest.unsent > 0);
        }
    }

    /// `given` counts the bytes that the partition has had in this turn.
    fn give<'a>(
        &self,
        rest: &mut Rest<'_, impl Iterator<Item = Result<RecordRef<'a>, BatchError>>>,
        given: &mut usize,
    ) -> Result<(), Fault> {
        // Otherwise each further turn could wait for the whole delivery timeout.
        if self.deliveries.ledger.lock().is_failing(rest.ticket) {
            return Err(Fault::new(Code::PurgeQueue, "an earlier record has failed"));
        }
        let (topic, mut headers) = (self.topic(rest.partition)?, Vec::new());
        while let Some(record) = rest.records.peek().cloned() {
            let record =
                outgoing(record.map_err(corrupt)?, rest.partition.partition(), &mut headers)?;
            // That is more than it adds to any batch, whatever its offset and timestamp there.
            let size = BatchBuilder::size_alone(record.key, record.value, record.headers);
            if *given > 0 && given.saturating_add(size) > rest.limit {
                // No record of a later parcel may overtake it.
                *given = usize::MAX;
                break;
            }
            topic.produce(&record, rest.ticket)?;
            rest.records.next();
            (*given, rest.unsent) = (*given + size, rest.unsent - 1);
        }
        Ok(())
    }
}
