//! The job's place in its input: what has been read, what to read next, and what time that makes it.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use semel_client::{Consumer, ConsumerConfig, Isolation, Offsets};
use semel_operators::engine::{Alarms, Times};
use tokio::time::Instant;

use super::backlog::Backlog;
use super::watermarks::Watermarks;
use crate::Error;
use crate::job::Deployment;

/// The machine's clock may be set meanwhile, so a wait for it is never longer than this.
const LONGEST_WALL_WAIT_MS: i64 = 10_000;

pub(super) struct Intake {
    job: Arc<Deployment>,
    consumer: Consumer,
    /// Sees to the true end of a partition, past transactions that are open.
    probe: Consumer,
    pub backlog: Backlog,
    pub watermarks: Watermarks,
    /// The slots whose position or watermark the open round has changed.
    pub moved: BTreeSet<usize>,
    /// Where the committed rounds have left each partition, with its watermark.
    committed: Offsets,
    /// How far the inputs that are read first reached when the job started.
    first_ends: Offsets,
    /// All input that was in the log before this time has been read.
    wall_ms: i64,
    /// A later time, and how far the input reached then.
    barrier: Option<(i64, Offsets)>,
    /// When a clock will next allow something, if no input comes first.
    pub next_tick: Option<Instant>,
}

impl Intake {
    /// It must [`load`](Self::load) before it is used.
    pub async fn new(job: Arc<Deployment>) -> Result<Self, Error> {
        let (nothing, uncommitted) = (Offsets::new(), Isolation::ReadUncommitted);
        Ok(Self {
            consumer: job.group_consumer().await?,
            probe: job.client.consumer(ConsumerConfig::new().isolation(uncommitted)).await?,
            backlog: Backlog::starting_at(job.clone(), &nothing),
            watermarks: Watermarks::of(job.clone(), &nothing),
            moved: BTreeSet::new(),
            committed: Offsets::new(),
            first_ends: nothing,
            wall_ms: i64::MIN,
            barrier: None,
            next_tick: None,
            job,
        })
    }

    /// Learns from the log where the job stands.
    pub async fn load(&mut self) -> Result<(), Error> {
        let mut partitions = self.job.input_partitions();
        self.consumer.assign(&partitions).await?;
        self.committed = self.consumer.positions();
        let with_watermarks = self.consumer.committed(&partitions).await?;
        self.confirm(&with_watermarks);
        let is_first = |input| self.job.plan.is_read_first(input);
        partitions.retain(|partition| self.job.input_index(partition).is_some_and(is_first));
        if !partitions.is_empty() {
            self.first_ends = self.consumer.end_offsets(&partitions).await?;
        }
        self.rewind()
    }

    pub fn committed(&self) -> &Offsets {
        &self.committed
    }

    pub fn confirm(&mut self, offsets: &Offsets) {
        for (partition, offset) in offsets.iter() {
            let metadata = offsets.metadata(partition).unwrap_or_default();
            self.committed.insert_with_metadata(partition.clone(), offset, metadata);
        }
    }

    /// An abort does not move a consumer, so each partition is sought back and the backlog dropped.
    pub fn rewind(&mut self) -> Result<(), Error> {
        self.backlog = Backlog::starting_at(self.job.clone(), &self.committed);
        self.watermarks = Watermarks::of(self.job.clone(), &self.committed);
        (self.moved, self.wall_ms, self.barrier) = (BTreeSet::new(), i64::MIN, None);
        self.consumer.resume(&self.job.input_partitions())?;
        for (partition, offset) in self.committed.iter() {
            self.consumer.seek(partition, offset)?;
        }
        Ok(())
    }

    /// Whether the inputs that are read first still have some of what they held at the start.
    pub fn is_preloading(&self) -> bool {
        self.first_ends.iter().next().is_some()
            && self.unread_slots(&self.first_ends).next().is_some()
    }

    /// Which slots the next pass may read.
    pub fn open_slots(&self, is_blocked: impl Fn(usize) -> bool) -> Vec<bool> {
        let slots = || self.job.slots.iter().enumerate();
        let is_first = |input| self.job.plan.is_read_first(input);
        let is_loading = self.is_preloading()
            || slots().any(|(index, slot)| is_first(slot.input) && self.backlog.has_unread(index));
        let is_open = |input| !is_blocked(input) && is_first(input) == is_loading;
        let mut open: Vec<_> = slots().map(|(_, slot)| is_open(slot.input)).collect();
        self.watermarks.close_those_ahead(&mut open, &self.backlog);
        open
    }

    /// Cancel-safe.
    pub async fn fetch(
        &mut self,
        open: &[bool],
        budget: usize,
        max_wait: Duration,
    ) -> Result<(), Error> {
        Ok(self.backlog.fetch(&mut self.consumer, (open, budget), max_wait).await?)
    }

    /// The offsets and watermarks that the open round commits.
    pub fn close_round(&mut self) -> Offsets {
        self.watermarks.offsets(&std::mem::take(&mut self.moved), &self.backlog)
    }

    /// The clocks for a pass that starts now.
    pub fn times(&self, alarms: &[Alarms]) -> Times {
        let watermarks = match alarms {
            [] => Vec::new(),
            _ => self.job.plan.watermarks(&self.watermarks.of_inputs(), alarms),
        };
        Times { now_ms: self.job.client.now_ms(), wall_ms: self.wall_ms, watermarks }
    }

    /// Whether a wall-clock timer is due but for input that has to be read first.
    pub fn holds_timers(&self) -> bool {
        self.barrier.is_some()
    }

    /// Takes the input as complete, unless some is known to be unread. Says whether it did.
    pub fn finish(&mut self) -> bool {
        let slots = 0..self.job.slots.len();
        if slots.clone().any(|slot| self.backlog.has_unread(slot)) {
            return false;
        }
        self.moved.extend(slots.filter(|&slot| self.watermarks.raise(slot, i64::MAX)));
        true
    }

    /// Moves both clocks as far as the passing of time allows.
    pub async fn tick(&mut self, alarms: &[Alarms]) -> Result<(), Error> {
        let wall_tick = self.tick_wall(alarms).await?;
        let mut idleness = self.watermarks.idleness(alarms, &self.backlog, Instant::now());
        if !idleness.raises.is_empty() {
            let ends = self.true_ends().await?;
            let unread: Vec<_> = self.unread_slots(&ends).collect();
            if idleness.raises.iter().any(|(slot, _)| unread.contains(slot)) {
                unread.into_iter().for_each(|slot| self.watermarks.heard_from(slot));
            } else {
                let raised =
                    idleness.raises.iter().filter(|&&(slot, ms)| self.watermarks.raise(slot, ms));
                self.moved.extend(raised.map(|(slot, _)| slot));
            }
            idleness = self.watermarks.idleness(alarms, &self.backlog, Instant::now());
        }
        self.next_tick = wall_tick.into_iter().chain(idleness.next_at).min();
        Ok(())
    }

    /// Returns when the first wall-clock timer comes due, if that is still ahead.
    async fn tick_wall(&mut self, alarms: &[Alarms]) -> Result<Option<Instant>, Error> {
        let first_ms = alarms.iter().map(|alarms| alarms.wall_ms).min().unwrap_or(i64::MAX);
        let now_ms = self.job.client.now_ms();
        loop {
            if let Some((at_ms, ends)) = &self.barrier {
                if self.unread_slots(ends).next().is_some() {
                    return Ok(None);
                }
                (self.wall_ms, self.barrier) = (*at_ms, None);
            }
            if first_ms < self.wall_ms || first_ms == i64::MAX {
                return Ok(None);
            }
            if first_ms > now_ms {
                let wait_ms = (first_ms - now_ms).min(LONGEST_WALL_WAIT_MS);
                return Ok(Some(Instant::now() + Duration::from_millis(wait_ms as u64)));
            }
            self.barrier = Some((now_ms + 1, self.true_ends().await?));
        }
    }

    async fn true_ends(&self) -> Result<Offsets, Error> {
        Ok(self.probe.end_offsets(&self.job.input_partitions()).await?)
    }

    fn unread_slots(&self, ends: &Offsets) -> impl Iterator<Item = usize> {
        let is_unread = |&slot: &usize| {
            Some(self.backlog.position(slot)) < ends.get(&self.job.slots[slot].partition)
        };
        (0..self.job.slots.len()).filter(is_unread)
    }
}
