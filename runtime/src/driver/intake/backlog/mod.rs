//! Input that has been fetched and has not joined a round yet.

mod limit;
mod merge;

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use semel_client::{Consumer, FetchedBatch, Offsets};

use semel_operators::engine::Merging;

use self::limit::Beyond;
use crate::Error;
use crate::job::topics::unreadable;
use crate::job::{Deployment, Layout};

/// Smaller pieces keep to their size.
const MIN_UNCUT_BYTES: usize = 64 << 10;

/// A queue for each of a [`Layout`]'s slots.
///
/// A partition is fetched only while its queue is short, so each holds at most a pass and a fetch.
pub(crate) struct Backlog {
    job: Arc<Deployment>,
    layout: Arc<Layout>,
    queues: Vec<Queue>,
    batches_fetched: u64,
    /// Whether batches have come that must not overtake others, since the ends of those were looked up.
    has_unchecked: bool,
    /// How many topics of sources have their limits. An instance without every shard sets none.
    limited_topics: Option<usize>,
}

#[derive(Default)]
struct Queue {
    batches: VecDeque<Waiting>,
    bytes: usize,
    /// How far rounds have read.
    taken: i64,
    /// Where the partition stands after the last batch, and any markers and aborted records behind it.
    fetched: i64,
    more_in_log: bool,
    /// Set if it is ours, and its records are merged with others by their timestamps.
    merging: Option<Merging>,
    /// For such a partition or one that is read first, where it was last seen to end.
    known_end: i64,
    paused: bool,
    /// The timestamp of the batch that was last at the front.
    last_timestamp: i64,
    /// Set if a source writes to it. The other fields then know nothing of what is here.
    beyond: Option<Beyond>,
}

struct Waiting {
    batch: FetchedBatch,
    /// The position of its first record that is still here.
    start: usize,
    arrival: u64,
}

/// Consecutive records of one batch.
pub(crate) struct Piece {
    pub slot: usize,
    pub batch: FetchedBatch,
    pub bytes: Range<usize>,
}

impl Queue {
    fn is_starved(&self) -> bool {
        self.batches.is_empty() && self.more_in_log
    }

    fn push(&mut self, batch: FetchedBatch, arrival: &mut u64) {
        let start = batch.start();
        *arrival += 1;
        self.bytes += batch.end() - start;
        self.batches.push_back(Waiting { batch, start, arrival: *arrival });
    }

    /// Takes the first batch's records up to a position, after which the partition stands at `next_offset`.
    fn take_until(&mut self, slot: usize, (end, next_offset): (usize, i64)) -> Piece {
        let Waiting { batch, start, .. } = self.batches.front_mut().expect("it has records");
        let piece = Piece { slot, batch: batch.clone(), bytes: *start..end };
        (*start, self.taken, self.bytes) = (end, next_offset, self.bytes - piece.bytes.len());
        if end == batch.end() {
            self.batches.pop_front();
        }
        piece
    }
}

impl Backlog {
    pub fn starting_at(
        job: Arc<Deployment>,
        layout: Arc<Layout>,
        positions: &Offsets,
        has_all_shards: bool,
    ) -> Self {
        let queues = layout.slots.iter().map(|slot| {
            let position = positions.get(&slot.partition).unwrap_or(0);
            // Another instance's partition is never fetched.
            let (paused, merging) =
                (!slot.is_own, job.plan.merging(slot.source).filter(|_| slot.is_own));
            Queue { taken: position, fetched: position, paused, merging, ..Queue::default() }
        });
        let (queues, limited_topics) = (queues.collect(), has_all_shards.then_some(0));
        let mut backlog =
            Self { queues, job, layout, batches_fetched: 0, has_unchecked: false, limited_topics };
        backlog.find_limits();
        backlog
    }

    pub fn has_limits(&self) -> bool {
        self.limited_topics.is_some()
    }

    /// The offset of the next record that a round would read.
    pub fn position(&self, slot: usize) -> i64 {
        self.queues[slot].taken
    }

    /// Whether records wait here or, as of the last fetch, in the log.
    pub fn has_unread(&self, slot: usize) -> bool {
        !self.queues[slot].batches.is_empty() || self.queues[slot].more_in_log
    }

    /// How much waits here, if the log had no more at the last fetch.
    pub fn unread_bytes(&self, slot: usize) -> Option<usize> {
        (!self.queues[slot].more_in_log).then_some(self.queues[slot].bytes)
    }

    /// Whether records wait here.
    pub fn has_fetched(&self, slot: usize) -> bool {
        !self.queues[slot].batches.is_empty()
    }

    /// Takes all that waits here of a partition.
    pub fn take_all(&mut self, slot: usize) -> Vec<FetchedBatch> {
        let queue = &mut self.queues[slot];
        (queue.taken, queue.bytes) = (queue.fetched, 0);
        queue.batches.drain(..).map(|waiting| waiting.batch).collect()
    }

    /// Takes a partition back to an offset. The consumer must be sought there too.
    pub fn give_back(&mut self, slot: usize, offset: i64) {
        self.take_all(slot);
        let queue = &mut self.queues[slot];
        (queue.taken, queue.fetched, queue.more_in_log) = (offset, offset, true);
        queue.beyond.iter_mut().for_each(|beyond| beyond.go_back(offset));
    }

    /// Our slots that rounds have not read up to these ends.
    pub fn short_of(&self, ends: &Offsets) -> impl Iterator<Item = usize> {
        let is_short = |&slot: &usize| {
            Some(self.position(slot)) < ends.get(&self.layout.slots[slot].partition)
        };
        self.layout.own_indexes().filter(is_short)
    }

    /// Whether a pass over the open slots would find records or move a position.
    pub fn has_work(&self, open: &[bool]) -> bool {
        self.queues.iter().enumerate().any(|(slot, queue)| {
            (open[slot] && self.has_unread(slot))
                || (queue.batches.is_empty() && queue.taken != queue.fetched)
        })
    }

    pub fn bytes(&self, open: &[bool]) -> usize {
        self.open_queues(open).map(|queue| queue.bytes).sum()
    }

    /// Whether the log has more that the next pass could use.
    pub fn wants_fetch(&self, open: &[bool], budget: usize) -> bool {
        if self.bytes(open) < budget {
            return self.open_queues(open).any(|queue| queue.more_in_log);
        }
        let by_time = self.has_several_topics();
        self.open_queues(open)
            .any(|queue| queue.is_starved() && (by_time || queue.merging.is_some()))
    }

    /// Cancel-safe, as `poll_batches` is.
    pub async fn fetch(
        &mut self,
        consumer: &mut Consumer,
        (open, budget): (&[bool], usize),
        max_wait: Duration,
    ) -> Result<(), Error> {
        for ((queue, slot), &is_open) in self.queues.iter_mut().zip(&self.layout.slots).zip(open) {
            let bytes = queue.bytes + queue.beyond.as_ref().map_or(0, |it| it.bytes);
            let is_full = !slot.is_own || (bytes > 0 && (!is_open || bytes >= budget));
            let partition = std::slice::from_ref(&slot.partition);
            match (std::mem::replace(&mut queue.paused, is_full), is_full) {
                (false, true) => consumer.pause(partition)?,
                (true, false) => consumer.resume(partition)?,
                _ => {}
            }
        }
        if self.queues.iter().all(|queue| queue.paused) {
            tokio::time::sleep(max_wait).await;
            return Ok(());
        }
        let batches = consumer.poll_batches(max_wait).await?;
        self.find_limits();
        for batch in batches {
            let source = self.job.source_index(batch.partition());
            let slot = source.and_then(|source| self.layout.slot_of(source, batch.partition()));
            let slot = slot.expect("only sources are fetched");
            let (queue, plan) = (&mut self.queues[slot], &self.job.plan);
            let comes_second =
                plan.reads_some_first() && !plan.is_read_first(self.layout.slots[slot].source);
            self.has_unchecked |= queue.merging.is_some() || comes_second;
            match &mut queue.beyond {
                Some(beyond) => beyond.push(batch),
                None => queue.push(batch, &mut self.batches_fetched),
            }
        }
        for (queue, slot) in self.queues.iter_mut().zip(&self.layout.slots) {
            if let Some(beyond) = &mut queue.beyond {
                beyond.fetched = consumer.position(&slot.partition).unwrap_or(beyond.fetched);
                queue.release(&mut self.batches_fetched)?;
                continue;
            }
            queue.fetched = consumer.position(&slot.partition).unwrap_or(queue.fetched);
            queue.more_in_log =
                consumer.has_backlog_in(&slot.partition) || queue.fetched < queue.known_end;
        }
        Ok(())
    }

    /// Takes about `budget` bytes from the open slots that are not merged, in pieces of about `piece_bytes`, and
    /// notes the slots whose positions move.
    ///
    /// The partitions of one topic are taken as they arrived. With several topics the batch with the
    /// oldest timestamp goes first, so that none falls far behind.
    pub fn take(
        &mut self,
        mut budget: usize,
        piece_bytes: usize,
        open: &[bool],
        moved: &mut BTreeSet<usize>,
    ) -> Result<Vec<Piece>, Error> {
        let is_candidate = |&slot: &usize| {
            open[slot] && self.queues[slot].merging.is_none() && self.has_unread(slot)
        };
        let candidates = Vec::from_iter((0..self.queues.len()).filter(is_candidate));
        // Partitions with watermarks advance together, or the one ahead would pile up open windows.
        let timed_share = budget.div_ceil(candidates.len().max(1));
        let mut next = BinaryHeap::new();
        for slot in candidates {
            let is_timed = self.job.plan.is_timed(self.layout.slots[slot].source);
            let share = if is_timed { timed_share } else { usize::MAX };
            next.extend(self.rank(slot).map(|rank| Reverse((rank, slot, share))));
        }

        let mut pieces = Vec::new();
        while budget > 0
            && let Some(Reverse((_, slot, share))) = next.pop()
        {
            let queue = &mut self.queues[slot];
            // The oldest partition has more in the log, so the others wait for the next fetch.
            let Some(Waiting { batch, start, .. }) = queue.batches.front() else { break };
            // To cut a batch means to walk its records, while the threads wait.
            let is_uncut = piece_bytes >= MIN_UNCUT_BYTES && batch.end() - start <= 2 * piece_bytes;
            let bytes = if is_uncut { batch.end() } else { budget.min(share).min(piece_bytes) };
            let piece = queue.take_until(slot, boundary(batch, *start, bytes)?);
            let size = piece.bytes.len();
            pieces.push(piece);
            moved.insert(slot);
            budget = budget.saturating_sub(size);
            if size < share {
                next.extend(self.rank(slot).map(|rank| Reverse((rank, slot, share - size))));
            }
        }
        for (slot, queue) in self.queues.iter_mut().enumerate() {
            if queue.batches.is_empty() && queue.taken != queue.fetched {
                queue.taken = queue.fetched;
                moved.insert(slot);
            }
        }
        Ok(pieces)
    }

    fn rank(&mut self, slot: usize) -> Option<(i64, u64)> {
        let (by_time, queue) = (self.has_several_topics(), &mut self.queues[slot]);
        let Some(Waiting { batch, start, arrival }) = queue.batches.front() else {
            return (by_time && queue.more_in_log).then_some((queue.last_timestamp, u64::MAX));
        };
        if by_time && let Some(Ok(first)) = batch.records_from(*start).next() {
            queue.last_timestamp = first.timestamp;
        }
        Some((queue.last_timestamp, *arrival))
    }

    fn has_several_topics(&self) -> bool {
        self.job.has_patterns() || self.job.sources().count() - self.job.returned.iter().len() > 1
    }

    fn open_queues(&self, open: &[bool]) -> impl Iterator<Item = &Queue> {
        self.queues.iter().zip(open).filter(|(_, open)| **open).map(|(queue, _)| queue)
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
