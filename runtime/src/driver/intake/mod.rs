//! The job's place in its input: what has been read, what to read next, and what time that makes it.

pub(crate) mod backlog;
pub(crate) mod barrier;
pub(crate) mod clock;
pub(crate) mod exchange;
pub(crate) mod firing;
mod matches;
pub(crate) mod overtaken;
pub(crate) mod ticks;
pub(crate) mod watermarks;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use semel_client::{Consumer, Offsets};
use semel_operators::engine::{Alarms, Known, Times};

use super::intake::backlog::Backlog;
use super::intake::exchange::Shuffles;
use super::intake::ticks::Ticks;
use super::intake::watermarks::Watermarks;
use crate::Error;
use crate::job::topics::committed_from_start;
use crate::job::{Deployment, Layout};
use crate::source::fed_topics;

pub(super) struct Intake {
    pub(super) job: Arc<Deployment>,
    pub layout: Arc<Layout>,
    consumer: Consumer,
    pub backlog: Backlog,
    pub watermarks: Watermarks,
    pub shuffles: Shuffles,
    /// The slots whose position or watermark the open round has changed.
    pub moved: BTreeSet<usize>,
    /// Where the committed rounds have left each of our partitions, with its watermarks.
    committed: Offsets,
    pub ticks: Ticks,
    following: matches::Following,
    /// Set until a round has passed on the rest of a change to a table.
    pub waits_for_joins: bool,
    /// Set while the last round has ended inside a source's transaction. The one that gets to its end stops there.
    pub is_torn: bool,
    started_ms: i64,
}

/// The clocks as they were before a segment.
pub(super) struct Checkpoint {
    watermarks: Vec<i64>,
    shuffles: Shuffles,
    pub wall_ms: i64,
}

impl Intake {
    /// It reads nothing until it is [assigned](Self::assign) something.
    pub async fn new(job: Arc<Deployment>) -> Result<Self, Error> {
        let (layout, committed) = (Arc::<Layout>::default(), Offsets::new());
        Ok(Self {
            consumer: job.client.consumer(committed_from_start()).await?,
            started_ms: job.client.now_ms(),
            backlog: Backlog::starting_at(job.clone(), layout.clone(), &committed, false),
            waits_for_joins: false,
            is_torn: false,
            watermarks: Watermarks::of(job.clone(), layout.clone(), &committed),
            shuffles: Shuffles::new(job.clone(), &layout, &committed, false),
            moved: BTreeSet::new(),
            following: Default::default(),
            ticks: Ticks::new(&job).await?,
            layout,
            committed,
            job,
        })
    }

    /// Forgets where the job stands, so that the next assignment learns it from the log.
    pub fn forget(&mut self) {
        (self.committed, self.layout, self.following) = Default::default();
    }

    /// Reads from now on what these shards read, or everything. A partition whose position is not known
    /// starts at its beginning. It must [rewind](Self::rewind) next.
    pub async fn assign(&mut self, shards: Option<&BTreeSet<u32>>) -> Result<(), Error> {
        let mut layout = Layout::describe(&self.job).await?;
        shards.into_iter().for_each(|shards| layout.restrict_to(shards));
        let partitions = layout.own_partitions();
        // If this fails half-way, it must be done again.
        self.layout = Arc::default();
        self.leave_topics(&layout).await?;
        self.consumer.assign(&partitions).await?;
        let known = std::mem::replace(&mut self.committed, self.consumer.positions());
        for partition in &partitions {
            if let Some((offset, metadata)) = known.get(partition).zip(known.metadata(partition)) {
                self.committed.insert_with_metadata(partition.clone(), offset, metadata);
            }
        }
        if self.job.has_patterns() {
            self.join_topics(&layout, shards.is_none_or(|own| own.contains(&0))).await?;
            self.ticks.partitions_seen = layout.slots.len();
        }
        self.layout = Arc::new(layout);
        Ok(())
    }

    /// Whether what it reads is just what these shards read. With a pattern, only the broker can tell.
    pub fn is_assigned(&self, shards: Option<&BTreeSet<u32>>) -> bool {
        let is_right = |slot: &crate::job::Slot| {
            slot.is_own == shards.is_none_or(|own| own.contains(&slot.shard))
        };
        !self.layout.slots.is_empty()
            && !self.job.has_patterns()
            && !self.has_new_partitions()
            && self.layout.slots.iter().all(is_right)
    }

    pub fn has_new_partitions(&self) -> bool {
        self.following.has_changed
            || (self.ticks.partitions_seen > self.layout.slots.len()
                && !self.layout.slots.is_empty())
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

    /// Learns where the sources' topics end, when it comes to read them alone. It may stand anywhere before that.
    pub async fn find_sources(&self) -> Result<(), Error> {
        if !self.backlog.has_limits() {
            self.job.expect_arrivals(&fed_topics(&self.job.client, &self.job.id).await?).await?;
            self.job.arrivals.advance_fully();
        }
        Ok(())
    }

    /// An abort does not move a consumer, so each partition is sought back and the backlog dropped.
    pub fn rewind(&mut self, has_all_shards: bool) -> Result<(), Error> {
        let (job, layout) = (&self.job, &self.layout);
        self.backlog =
            Backlog::starting_at(job.clone(), layout.clone(), &self.committed, has_all_shards);
        self.watermarks = Watermarks::of(job.clone(), layout.clone(), &self.committed);
        self.watermarks.start_from(&self.following.floors);
        self.shuffles = Shuffles::new(job.clone(), layout, &self.committed, has_all_shards);
        self.moved = self.following.unrecorded.drain(..).collect();
        self.ticks.rewind();
        self.consumer.resume(&layout.own_partitions())?;
        for slot in layout.own_indexes() {
            self.consumer.seek(&layout.slots[slot].partition, self.backlog.position(slot))?;
        }
        Ok(())
    }

    pub fn checkpoint(&mut self) -> Checkpoint {
        let (watermarks, shuffles) = (self.watermarks.checkpoint(), self.shuffles.clone());
        Checkpoint { watermarks, shuffles, wall_ms: self.ticks.wall_ms }
    }

    /// Sets the watermarks back, and returns what they had been raised to without records.
    pub fn go_back(&mut self, checkpoint: Checkpoint) -> Vec<(usize, i64)> {
        self.shuffles.go_back(checkpoint.shuffles);
        self.watermarks.go_back(&checkpoint.watermarks)
    }

    /// Has a later round read a partition again from an offset that the open one has taken.
    pub fn give_back(&mut self, slot: usize, offset: i64) -> Result<(), Error> {
        self.backlog.give_back(slot, offset);
        self.ticks.rewind();
        Ok(self.consumer.seek(&self.layout.slots[slot].partition, offset)?)
    }

    /// Whether a rebuild has left changes that must be passed on before those of any input.
    fn has_rebuilt_rows(&self) -> bool {
        self.ticks
            .rebuilt_ends
            .as_ref()
            .is_some_and(|it| self.backlog.short_of(it).next().is_some())
    }

    /// The slot that dead letters come back through, if it is ours and has some.
    pub fn returned_slot(&self) -> Option<usize> {
        let slot = self.layout.of_source(self.job.returned_source()?).next()?;
        self.backlog.has_fetched(slot).then_some(slot)
    }

    pub async fn check_ends(&mut self) -> Result<(), Error> {
        self.backlog.check_ends(&self.consumer).await
    }

    /// Lets the job go on to its sources' next transactions, if it is ready for them.
    pub fn advance_limits(&mut self, is_blocked: impl Fn(usize) -> bool) -> Result<(), Error> {
        let must_commit = self.is_torn && self.backlog.is_between_transactions();
        if !(must_commit || self.waits_for_joins)
            && self.backlog.may_advance_limits(|| self.open_slots(is_blocked))
        {
            self.backlog.advance_limits()?;
        }
        Ok(())
    }

    /// Which slots the next pass may read.
    pub fn open_slots(&self, is_blocked: impl Fn(usize) -> bool) -> Vec<bool> {
        let (job, slots) = (&self.job, &self.layout.slots);
        if self.waits_for_joins {
            return vec![false; slots.len()];
        }
        if self.shuffles.is_draining() {
            // No call ends once it retires, so none can be waited for.
            let is_open = |source| {
                job.wave_of(source) > 0 && (self.shuffles.is_halted() || !is_blocked(source))
            };
            return slots.iter().map(|slot| slot.is_own && is_open(slot.source)).collect();
        }
        let is_first = |source| job.plan.is_read_first(source);
        let is_loading = self.ticks.is_loading()
            || (0..slots.len())
                .any(|slot| is_first(slots[slot].source) && self.backlog.has_unread(slot));
        // No merged input may overtake another.
        let is_merged = |source| job.plan.merging(source).is_some();
        let is_merge_blocked = (0..job.inputs.len()).any(|it| is_merged(it) && is_blocked(it))
            || self.backlog.merge_waits_for_limit();
        let has_rebuilt_rows = self.has_rebuilt_rows();
        let is_open = |source| {
            !(is_blocked(source) || (is_merge_blocked && is_merged(source)))
                && Some(source) != job.returned_source()
                && (job.wave_of(source) > 0
                    || (is_first(source) == is_loading && !has_rebuilt_rows))
        };
        let mut open: Vec<_> =
            slots.iter().map(|slot| slot.is_own && is_open(slot.source)).collect();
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
        self.backlog.fetch(&mut self.consumer, (open, budget), max_wait).await
    }

    /// The offsets and watermarks that the open round commits.
    pub fn close_round(&mut self) -> Offsets {
        let moved = std::mem::take(&mut self.moved);
        let mut offsets = self.watermarks.offsets(&moved, &self.backlog);
        for (slot, metadata) in
            moved.into_iter().filter_map(|it| Some((it, self.shuffles.metadata(it)?)))
        {
            let partition = self.layout.slots[slot].partition.clone();
            offsets.insert_with_metadata(partition, self.backlog.position(slot), metadata);
        }
        offsets
    }

    /// The clocks for a pass that starts now.
    pub fn times(&self, alarms: &[Alarms], held: Vec<usize>) -> Times {
        let watermarks = match alarms {
            [] => Vec::new(),
            _ => self.with_known(alarms, |known| self.job.plan.watermarks(known)),
        };
        let sole_watermark = |input| match self.layout.of_source(input) {
            slots if slots.len() == 1 => self.watermarks.get(slots.start),
            _ => None,
        };
        let exchange = self.shuffles.exchange();
        let in_order = self.job.plan.in_order(exchange, sole_watermark);
        let (now_ms, wall_ms) = (self.job.client.now_ms(), self.ticks.wall_ms);
        let steps = self.job.plan.waiting_steps().iter().copied();
        let prompt = steps.filter(|&step| self.job.plan.is_prompt(step)).collect();
        let fan_out_bytes = self.job.settings.max_dirty_bytes() / 2;
        let rest = Times { fan_out_bytes, ..Times::default() };
        Times { now_ms, wall_ms, watermarks, held, prompt, in_order, exchange, ..rest }
    }

    /// Whether the stores still have entries that expired while the job was down, or rows that a join has yet to
    /// bring up to date.
    pub fn has_outdated_entries(&self, alarms: impl FnOnce() -> Vec<Alarms>) -> bool {
        let (plan, steps) = (&self.job.plan, self.job.plan.waiting_steps());
        // The clock may have been set back since.
        let before_ms = self.started_ms.min(self.job.client.now_ms());
        steps.iter().any(|&step| plan.is_prompt(step))
            && (steps.iter().zip(alarms()))
                .any(|(&step, alarms)| plan.is_prompt(step) && alarms.wall_ms < before_ms)
    }

    /// What our shards can promise of each of the plan's shuffles.
    pub fn outgoing_watermarks(&self, alarms: &[Alarms]) -> Vec<i64> {
        let plan = &self.job.plan;
        self.with_known(alarms, |known| {
            let promise = |shuffle| plan.outgoing_watermark(shuffle, known);
            plan.shuffles()
                .iter()
                .map(|s| if s.is_timed() { promise(s) } else { i64::MIN })
                .collect()
        })
    }

    fn with_known<R>(&self, alarms: &[Alarms], work: impl FnOnce(&Known<'_>) -> R) -> R {
        let shuffles = self.shuffles.watermarks();
        work(&Known { inputs: &self.watermarks.of_inputs(), shuffles: shuffles.as_deref(), alarms })
    }

    /// Takes the inputs of the first `stages` as complete, unless some input is known to be unread. Says
    /// whether it did.
    pub fn finish(&mut self, stages: u32) -> bool {
        let slots = &self.layout.slots;
        let complete = self
            .layout
            .own_indexes()
            .filter(|&slot| self.job.is_finished(slots[slot].source, stages));
        let complete: Vec<_> =
            complete.filter(|&slot| self.watermarks.get(slot) < Some(i64::MAX)).collect();
        if complete.iter().any(|&slot| self.backlog.has_unread(slot)) {
            return false;
        }
        self.moved
            .extend(complete.into_iter().filter(|&slot| self.watermarks.raise(slot, i64::MAX)));
        self.watermarks.finish_floors(stages);
        true
    }
}
