//! Takes the records of several partitions in the order of their timestamps: always the oldest of those that
//! are next in theirs. That order depends on the log alone, wherever passes end or the job restarts.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use semel_client::Consumer;

use super::{Backlog, Piece, Queue, Waiting};
use crate::Error;
use crate::job::topics::unreadable;

#[derive(Default)]
pub(in crate::driver) struct Merged {
    pub pieces: Vec<Piece>,
    /// For each record, the index of its piece and its position there.
    pub order: Vec<(u32, u32)>,
}

/// A partition's next record. The least goes first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Head {
    timestamp_ms: i64,
    is_stream: bool,
    slot: usize,
    position: usize,
    /// The position and the offset after it.
    end: (usize, i64),
}

impl Queue {
    /// The record at a position of the first batch, or else at its start.
    fn head(&self, slot: usize, position: Option<usize>) -> Result<Option<Head>, Error> {
        let Some(Waiting { batch, start, .. }) = self.batches.front() else { return Ok(None) };
        let mut records = batch.records_from(position.unwrap_or(*start));
        let record = records.next().transpose().map_err(|it| unreadable(batch.partition(), it))?;
        let (end, is_stream) =
            (records.next_position(), self.merging.is_some_and(|it| !it.is_table));
        Ok(record.map(|record| Head {
            timestamp_ms: record.timestamp,
            is_stream,
            slot,
            position: record.position,
            end: (end, if end == batch.end() { batch.next_offset() } else { record.offset + 1 }),
        }))
    }
}

impl Backlog {
    pub fn is_merged(&self, slot: usize) -> bool {
        self.queues[slot].merging.is_some()
    }

    fn merged_slots(&self) -> impl Iterator<Item = usize> {
        (0..self.queues.len()).filter(|&slot| self.is_merged(slot))
    }

    /// Learns how far the partitions reach that are merged or read first, if records have been fetched since it
    /// last did. A fetch may leave out a partition that had an older record by then.
    pub async fn check_ends(&mut self, consumer: &Consumer) -> Result<(), Error> {
        if self.has_unchecked {
            let is_first =
                |slot: usize| self.job.plan.is_read_first(self.layout.slots[slot].source);
            let slots =
                self.layout.own_indexes().filter(|&slot| self.is_merged(slot) || is_first(slot));
            let partitions = slots.map(|slot| self.layout.slots[slot].partition.clone());
            let ends = consumer.end_offsets(&Vec::from_iter(partitions)).await?;
            for (queue, slot) in self.queues.iter_mut().zip(&self.layout.slots) {
                queue.known_end = ends.get(&slot.partition).unwrap_or(0);
                queue.more_in_log |= queue.fetched < queue.known_end && queue.beyond.is_none();
            }
            self.has_unchecked = false;
        }
        Ok(())
    }

    /// Takes about `budget` bytes of the merged slots. It stops where one of them has more in the log than
    /// here, since its next record may be the oldest.
    pub fn take_merged(
        &mut self,
        mut budget: usize,
        open: &[bool],
        moved: &mut BTreeSet<usize>,
    ) -> Result<Merged, Error> {
        let (mut merged, mut heads) = (Merged::default(), BinaryHeap::new());
        for slot in self.merged_slots() {
            if !open[slot] || self.queues[slot].is_starved() {
                return Ok(merged);
            }
            heads.extend(self.queues[slot].head(slot, None)?.map(Reverse));
        }
        // For each slot, the piece that is being taken from its first batch, and how far that has got.
        let mut taking = vec![None; self.queues.len()];
        let mut pieces = Vec::new();
        while budget > 0
            && let Some(Reverse(Head { slot, position, end, .. })) = heads.pop()
        {
            let index = taking[slot].map_or(pieces.len(), |(index, _)| index);
            if index == pieces.len() {
                pieces.push(None);
            }
            taking[slot] = Some((index, end));
            merged.order.push((index as u32, position as u32));
            budget = budget.saturating_sub(end.0 - position);

            let queue = &mut self.queues[slot];
            let mut next = queue.head(slot, Some(end.0))?;
            if next.is_none() {
                (pieces[index], taking[slot]) = (Some(queue.take_until(slot, end)), None);
                next = queue.head(slot, None)?;
            }
            if queue.is_starved() || (next.is_none() && self.merge_waits_for_limit()) {
                break;
            }
            heads.extend(next.map(Reverse));
        }
        for (slot, taken) in taking.into_iter().enumerate() {
            if let Some((index, end)) = taken {
                pieces[index] = Some(self.queues[slot].take_until(slot, end));
            }
        }
        merged.pieces = pieces.into_iter().flatten().collect();
        moved.extend(merged.pieces.iter().map(|piece| piece.slot));
        Ok(merged)
    }
}
