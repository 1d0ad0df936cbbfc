//! Input that has been fetched and has not joined a round yet.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::Duration;

use semel_client::{Consumer, FetchedBatch, Offsets, TopicPartition};

use crate::Error;
use crate::job::unreadable;

enum Entry {
    /// A batch, and the position of its first record that is still here.
    Records(FetchedBatch, usize),
    /// The consumer got this far in a partition, past markers and aborted records.
    Position(TopicPartition, i64),
}

/// It is refilled only when it holds less than a pass, so it never exceeds a pass and a fetch.
#[derive(Default)]
pub(super) struct Backlog {
    entries: VecDeque<Entry>,
    bytes: usize,
    /// Where each partition stands after the last entry.
    ends: Offsets,
}

impl Backlog {
    pub fn starting_at(positions: Offsets) -> Self {
        Self { ends: positions, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }

    /// Cancel-safe, as `poll_batches` is.
    pub async fn fetch(
        &mut self,
        consumer: &mut Consumer,
        max_wait: Duration,
    ) -> Result<(), semel_client::Error> {
        for batch in consumer.poll_batches(max_wait).await? {
            let start = batch.start();
            self.bytes += batch.end() - start;
            self.entries.push_back(Entry::Records(batch, start));
        }
        for (partition, offset) in consumer.positions().iter() {
            if self.ends.get(partition) != Some(offset) {
                self.ends.insert(partition.clone(), offset);
                self.entries.push_back(Entry::Position(partition.clone(), offset));
            }
        }
        Ok(())
    }

    /// Takes records from the front until they have `budget` bytes, and moves `positions` past them.
    pub fn take(
        &mut self,
        mut budget: usize,
        positions: &mut Offsets,
    ) -> Result<Vec<(FetchedBatch, Range<usize>)>, Error> {
        let mut taken = Vec::new();
        while let Some(entry) = self.entries.pop_front() {
            match entry {
                Entry::Position(partition, offset) => positions.insert(partition, offset),
                Entry::Records(..) if budget == 0 => {
                    self.entries.push_front(entry);
                    break;
                }
                Entry::Records(batch, start) => {
                    let (end, next_offset) = boundary(&batch, start, budget)?;
                    positions.insert(batch.partition().clone(), next_offset);
                    budget = budget.saturating_sub(end - start);
                    self.bytes -= end - start;
                    if end < batch.end() {
                        self.entries.push_front(Entry::Records(batch.clone(), end));
                    }
                    taken.push((batch, start..end));
                }
            }
        }
        Ok(taken)
    }
}

/// The position and offset of the first record that lies `bytes` or more after `start`.
fn boundary(batch: &FetchedBatch, start: usize, bytes: usize) -> Result<(usize, i64), Error> {
    if start + bytes < batch.end() {
        for record in batch.records_from(start) {
            let record = record.map_err(|error| unreadable(batch.partition(), error))?;
            if record.position >= start + bytes {
                return Ok((record.position, record.offset));
            }
        }
    }
    Ok((batch.end(), batch.next_offset()))
}
