//! A consumer's positions and what it has fetched beyond them. No I/O.

use std::collections::{BTreeMap, VecDeque};

use crate::backend::Fetched;
use crate::error::Result;
use crate::offsets::Offsets;
use crate::reading::{ConsumerRecord, FetchedBatch};
use crate::topic::TopicPartition;

#[derive(Default)]
pub(super) struct Cursors {
    cursors: BTreeMap<TopicPartition, Cursor>,
    buffered: VecDeque<Buffered>,
    /// The index of the partition that has first claim on the next fetch.
    first: usize,
}

struct Cursor {
    /// Its position when it was assigned.
    origin: i64,
    /// Everything before this has been handed out or skipped.
    position: i64,
    /// How far the last fetch said that the partition could be read.
    end: i64,
    paused: bool,
}

struct Buffered {
    batch: FetchedBatch,
    /// The position once the batch is handed out: past any markers and aborted data after it.
    resume_at: i64,
}

impl Cursors {
    pub fn add(&mut self, positions: &Offsets) {
        let cursor = |position| Cursor { origin: position, position, end: position, paused: false };
        self.cursors
            .extend(positions.iter().map(|(partition, at)| (partition.clone(), cursor(at))));
    }

    pub fn remove(&mut self, partitions: &[TopicPartition]) {
        for partition in partitions {
            self.cursors.remove(partition);
        }
        self.buffered.retain(|buffered| self.cursors.contains_key(buffered.batch.partition()));
    }

    /// Moves each partition to its offset here, or else to where it began.
    pub fn rewind(&mut self, committed: &Offsets) {
        self.buffered.clear();
        for (partition, cursor) in &mut self.cursors {
            cursor.position = committed.get(partition).unwrap_or(cursor.origin);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.cursors.is_empty()
    }

    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        self.cursors.get(partition).map(|cursor| cursor.position)
    }

    pub fn positions(&self) -> impl Iterator<Item = (TopicPartition, i64)> {
        self.cursors.iter().map(|(partition, cursor)| (partition.clone(), cursor.position))
    }

    pub fn has_buffered(&self) -> bool {
        !self.buffered.is_empty()
    }

    pub fn has_backlog(&self) -> bool {
        self.cursors.values().any(|cursor| !cursor.paused && cursor.position < cursor.end)
    }

    pub fn is_before(&self, ends: &Offsets) -> bool {
        ends.iter().any(|(partition, end)| {
            self.cursors.get(partition).is_some_and(|it| !it.paused && it.position < end)
        })
    }

    pub fn has_backlog_in(&self, partition: &TopicPartition) -> bool {
        self.cursors.get(partition).is_some_and(|cursor| cursor.position < cursor.end)
    }

    pub fn seek(&mut self, partition: &TopicPartition, offset: i64) {
        self.buffered.retain(|buffered| buffered.batch.partition() != partition);
        self.advance(partition, offset);
    }

    /// Pausing drops what was fetched, which lies past the position and so comes again.
    pub fn set_paused(&mut self, partition: &TopicPartition, paused: bool) {
        if paused {
            self.buffered.retain(|buffered| buffered.batch.partition() != partition);
        }
        if let Some(cursor) = self.cursors.get_mut(partition) {
            cursor.paused = paused;
        }
    }

    /// Where to fetch from, in order of priority. Nothing may be buffered.
    pub fn plan(&self) -> Vec<(TopicPartition, i64)> {
        let active = self.cursors.iter().filter(|(_, cursor)| !cursor.paused);
        let mut plan: Vec<_> = active.map(|(at, cursor)| (at.clone(), cursor.position)).collect();
        let first = self.first % plan.len().max(1);
        plan.rotate_left(first);
        plan
    }

    /// Takes the answer to the current plan, and says whether it brought anything.
    pub fn accept(&mut self, fetched: Vec<Fetched>) -> bool {
        let (mut progress, mut passed_over) = (false, None);
        let plan = self.plan();
        for (index, ((partition, from), fetched)) in plan.iter().zip(fetched).enumerate() {
            if fetched.next_offset > *from {
                progress = true;
            } else if fetched.end_offset > *from {
                passed_over.get_or_insert(index);
            }
            let mut batches = fetched.batches.into_iter().peekable();
            let upcoming = |batch: Option<&FetchedBatch>| {
                batch.map_or(fetched.next_offset, FetchedBatch::first_offset)
            };
            if let Some(cursor) = self.cursors.get_mut(partition) {
                (cursor.position, cursor.end) = (upcoming(batches.peek()), fetched.end_offset);
            }
            while let Some(batch) = batches.next() {
                self.buffered.push_back(Buffered { batch, resume_at: upcoming(batches.peek()) });
            }
        }
        // A partition that had data but got none goes first next time, so none can starve.
        self.first = (self.first + passed_over.unwrap_or(1)) % plan.len().max(1);
        progress
    }

    pub fn pop_record(&mut self) -> Result<Option<ConsumerRecord>> {
        let Some(Buffered { batch, resume_at }) = self.buffered.front_mut() else {
            return Ok(None);
        };
        let record = batch.pop()?;
        let finished = batch.is_empty();
        if let Some(cursor) = self.cursors.get_mut(batch.partition()) {
            cursor.position = if finished { *resume_at } else { batch.first_offset() };
        }
        if finished {
            self.buffered.pop_front();
        }
        Ok(record)
    }

    pub fn take_batches(&mut self) -> Vec<FetchedBatch> {
        let mut batches = Vec::with_capacity(self.buffered.len());
        while let Some(Buffered { batch, resume_at }) = self.buffered.pop_front() {
            self.advance(batch.partition(), resume_at);
            batches.push(batch);
        }
        batches
    }

    fn advance(&mut self, partition: &TopicPartition, offset: i64) {
        if let Some(cursor) = self.cursors.get_mut(partition) {
            cursor.position = offset;
        }
    }
}
