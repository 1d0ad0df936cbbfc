//! Keeps what a source has committed out of sight until rounds have read all that it committed before.
//!
//! To the rest of the driver it is as if the log ended at the [limit](crate::job::arrivals), so a round that
//! has nothing left to read ends between two of the source's transactions.

use std::collections::VecDeque;

use semel_client::{FetchedBatch, Offsets};

use super::{Backlog, Queue};
use crate::Error;

/// How much of a round one record is taken to fill, when small transactions are let through together.
const BYTES_FOR_A_RECORD: usize = 1 << 10;

/// The part of a queue that lies beyond its limit.
#[derive(Default)]
pub(super) struct Beyond {
    limit: i64,
    batches: VecDeque<FetchedBatch>,
    pub bytes: usize,
    /// Where the consumer stands.
    pub fetched: i64,
}

impl Beyond {
    pub fn push(&mut self, batch: FetchedBatch) {
        self.bytes += batch.end() - batch.start();
        self.batches.push_back(batch);
    }

    /// Forgets what has been fetched. The consumer is to go on from this offset.
    pub fn go_back(&mut self, offset: i64) {
        *self = Self { limit: self.limit, fetched: offset, ..Self::default() };
    }
}

impl Queue {
    /// Moves the records before the limit into the queue.
    pub(super) fn release(&mut self, arrival: &mut u64) -> Result<(), Error> {
        while let Some(beyond) = &mut self.beyond {
            let limit = beyond.limit;
            let Some(batch) = beyond.batches.pop_front_if(|it| it.first_offset() < limit) else {
                self.fetched =
                    beyond.batches.front().map_or(beyond.fetched, |it| it.first_offset());
                self.more_in_log = self.fetched < limit;
                break;
            };
            let (batch, rest) = batch.split_at(limit)?;
            beyond.bytes -= batch.end() - batch.start();
            rest.into_iter().for_each(|rest| beyond.batches.push_front(rest));
            self.push(batch, arrival);
        }
        Ok(())
    }
}

impl Backlog {
    /// Gives a limit to the partitions that sources have begun to write to.
    pub(super) fn find_limits(&mut self) {
        let Some(known) = &mut self.limited_topics else { return };
        let topics = self.job.arrivals.topics();
        if std::mem::replace(known, topics) == topics {
            return;
        }
        for (queue, slot) in self.queues.iter_mut().zip(&self.layout.slots) {
            if let (None, Some(limit)) = (&queue.beyond, self.job.arrivals.limit(&slot.partition)) {
                queue.beyond = Some(Beyond { limit, fetched: queue.fetched, ..Beyond::default() });
                queue.more_in_log = queue.fetched < limit;
            }
        }
    }

    /// Whether rounds have read no part of a source's transaction without the rest.
    pub fn is_between_transactions(&self) -> bool {
        self.queues.iter().all(|queue| {
            queue
                .beyond
                .as_ref()
                .is_none_or(|it| queue.batches.is_empty() && queue.taken >= it.limit)
        })
    }

    /// Whether rounds have read up to the limits, or only closed slots have records left. Those could be waiting
    /// for what lies beyond.
    pub fn may_advance_limits(&self, open: impl FnOnce() -> Vec<bool>) -> bool {
        if self.is_between_transactions() {
            return self.queues.iter().any(|queue| queue.beyond.is_some());
        }
        let open = open();
        !self.has_work(&open) && self.open_queues(&open).any(|queue| queue.beyond.is_some())
    }

    /// Whether the merged slots of sources have nothing left but beyond their limits. That may be older than the
    /// other merged slots' records.
    pub fn merge_waits_for_limit(&self) -> bool {
        let limited =
            || self.queues.iter().filter(|it| it.merging.is_some() && it.beyond.is_some());
        limited().all(|queue| queue.batches.is_empty() && !queue.more_in_log)
            && limited().any(|queue| queue.fetched < queue.known_end)
    }

    /// Lets rounds read the next transactions.
    pub fn advance_limits(&mut self) -> Result<(), Error> {
        let slots = self.queues.iter().zip(&self.layout.slots);
        let fetched = slots
            .filter_map(|(it, slot)| Some((slot.partition.clone(), it.beyond.as_ref()?.fetched)));
        let records = self.job.settings.max_round_bytes / BYTES_FOR_A_RECORD;
        self.job.arrivals.advance(&Offsets::from_iter(fetched), records as i64);
        for (queue, slot) in self.queues.iter_mut().zip(&self.layout.slots) {
            if let Some(beyond) = &mut queue.beyond {
                beyond.limit = self.job.arrivals.limit(&slot.partition).unwrap_or(0);
                self.has_unchecked |= queue.merging.is_some() && !beyond.batches.is_empty();
                queue.release(&mut self.batches_fetched)?;
            }
        }
        Ok(())
    }
}
