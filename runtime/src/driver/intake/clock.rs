//! Moves the clocks of the intake on, and looks around for what has changed.

use std::collections::BTreeSet;
use std::time::Duration;

use semel_client::Offsets;
use semel_operators::engine::{Alarms, Exchange};
use tokio::time::Instant;

use super::Intake;
use super::barrier::Barrier;
use super::ticks::UPKEEP_INTERVAL;
use crate::Error;
use crate::job::cluster::{Cluster, Status};
use crate::job::topics::{stored_watermark, true_ends};
use crate::job::{Layout, progress};

/// The machine's clock may be set meanwhile, so a wait for it is never longer than this.
const LONGEST_WALL_WAIT_MS: i64 = 10_000;

impl Intake {
    /// Now and then looks for new partitions, and trims the job's own topics.
    pub async fn upkeep(&mut self) -> Result<(), Error> {
        let now = Instant::now();
        self.ticks.next_at = None;
        // A new topic joins before later records of the others can make its own late.
        let version = self.job.client.topics_version().filter(|_| self.job.has_changing_topics());
        if now >= self.ticks.upkeep_at || version != self.ticks.topics_version {
            let (layout, ()) =
                tokio::try_join!(biased; Layout::describe(&self.job), self.job.refresh_outputs())?;
            self.ticks.partitions_seen = layout.slots.len();
            self.following.has_changed = layout.matches != self.layout.matches;
            self.ticks.topics_version = version;
            self.trim();
            self.ticks.upkeep_at = next_look(now, UPKEEP_INTERVAL);
        }
        if self.job.has_patterns() {
            self.ticks.wake_at(self.ticks.upkeep_at);
        }
        Ok(())
    }

    /// Does all that the passing of time allows.
    pub async fn tick(&mut self, alarms: &[Alarms]) -> Result<(), Error> {
        let exchange = self.shuffles.exchange();
        if let Some(ends) = &self.ticks.first_ends {
            let new = || Barrier::at(&self.job, exchange, ends.clone());
            if self.ticks.first_barrier.get_or_insert_with(new).is_passed(&self.backlog)? {
                (self.ticks.first_ends, self.ticks.first_barrier) = (None, None);
            }
        }
        if self.returned_slot().is_some() && !self.ticks.letters_are_due {
            self.tick_letters().await?;
        }
        if !alarms.is_empty() {
            self.tick_wall(alarms).await?;
        }
        if exchange == Exchange::Memory {
            return self.tick_idle(alarms).await;
        }
        if self.ticks.is_loading()
            || self.ticks.holds_timers()
            || self.ticks.letters_barrier.is_some()
        {
            self.ticks.wake_at(Instant::now() + progress::POLL_INTERVAL);
        }
        Ok(())
    }

    async fn tick_letters(&mut self) -> Result<(), Error> {
        if self.has_rebuilt_rows() {
            self.ticks.letters_are_due = true;
            return Ok(());
        }
        let mut barrier = match self.ticks.letters_barrier.take() {
            Some(barrier) => barrier,
            None => Barrier::at(&self.job, self.shuffles.exchange(), self.input_ends().await?),
        };
        self.ticks.letters_are_due = barrier.is_passed(&self.backlog)?;
        self.ticks.letters_barrier = (!self.ticks.letters_are_due).then_some(barrier);
        Ok(())
    }

    async fn tick_wall(&mut self, alarms: &[Alarms]) -> Result<(), Error> {
        let first_ms = first_wall_ms(alarms);
        let now_ms = self.job.client.now_ms();
        loop {
            if let Some((at_ms, barrier)) = &mut self.ticks.wall_barrier {
                if !barrier.is_passed(&self.backlog)? {
                    return Ok(());
                }
                (self.ticks.wall_ms, self.ticks.wall_barrier) = (*at_ms, None);
            }
            if first_ms < self.ticks.wall_ms || first_ms == i64::MAX {
                return Ok(());
            }
            if first_ms > now_ms {
                let wait_ms = (first_ms - now_ms).min(LONGEST_WALL_WAIT_MS);
                self.ticks.wake_at(Instant::now() + Duration::from_millis(wait_ms as u64));
                return Ok(());
            }
            let ends = self.input_ends().await?;
            self.ticks.wall_barrier =
                Some((now_ms + 1, Barrier::at(&self.job, self.shuffles.exchange(), ends)));
        }
    }

    async fn tick_idle(&mut self, alarms: &[Alarms]) -> Result<(), Error> {
        let mut idleness = self.watermarks.idleness(alarms, &self.backlog, Instant::now());
        idleness.raises.retain(|&(slot, _)| self.layout.slots[slot].is_own);
        if !idleness.raises.is_empty() {
            let ends = self.input_ends().await?;
            let unread: BTreeSet<_> = self.backlog.short_of(&ends).collect();
            if idleness.raises.iter().any(|(slot, _)| unread.contains(slot)) {
                unread.into_iter().for_each(|slot| self.watermarks.heard_from(slot));
            } else {
                let raised =
                    idleness.raises.iter().filter(|&&(slot, ms)| self.watermarks.raise(slot, ms));
                self.moved.extend(raised.map(|(slot, _)| slot));
            }
            idleness = self.watermarks.idleness(alarms, &self.backlog, Instant::now());
        }
        self.ticks.wake_at(idleness.next_at);
        Ok(())
    }

    /// Learns the others' watermarks and timers, which our idle partitions may be holding up.
    pub async fn tick_peers(&mut self, cluster: &Cluster, alarms: &[Alarms]) -> Result<(), Error> {
        let (group, ends) = (progress::group_offsets(&self.job).await?, self.input_ends().await?);
        for (index, slot) in self.layout.slots.iter().enumerate().filter(|(_, slot)| !slot.is_own) {
            let (offset, end) =
                (group.get(&slot.partition).unwrap_or(0), ends.get(&slot.partition));
            let watermark = stored_watermark(&group, &slot.partition).unwrap_or(i64::MIN);
            self.watermarks.observe(index, watermark, offset, Some(offset) < end);
        }
        let mut everywhere = alarms.to_vec();
        for status in Status::of_shards(cluster, &group).into_iter().flatten() {
            for (alarms, timer_ms) in everywhere.iter_mut().zip(status.timers_ms) {
                alarms.event_ms = alarms.event_ms.min(timer_ms);
            }
        }
        self.tick_idle(&everywhere).await
    }

    /// How far every instance's input partitions reach, past transactions that are open.
    async fn input_ends(&self) -> Result<Offsets, Error> {
        true_ends(
            &self.job.client,
            &self.layout.partitions(|source| source < self.job.inputs.len()),
        )
        .await
    }

    /// Deletes what has been read of repartition topics and returned dead letters, in the background.
    fn trim(&mut self) {
        while self.ticks.trims.try_join_next().is_some() {}
        let read =
            self.layout.own().filter(|slot| slot.source >= self.job.inputs.len()).filter_map(
                |slot| {
                    let offset = self.committed().get(&slot.partition)?;
                    (self.ticks.trimmed.get(&slot.partition).unwrap_or(0) < offset)
                        .then(|| (slot.partition.clone(), offset))
                },
            );
        let read: Vec<_> = read.collect();
        if read.is_empty() || !self.ticks.trims.is_empty() {
            return;
        }
        self.ticks.trimmed.extend(read.iter().cloned());
        let admin = self.job.client.admin();
        self.ticks.trims.spawn(async move {
            for (partition, offset) in read {
                if let Err(error) = admin.delete_records(&partition, Some(offset)).await {
                    return tracing::warn!(%partition, %error, "cannot delete records that have been read");
                }
            }
        });
    }
}

/// When to ask the broker again. No round runs meanwhile, so a slow broker is asked less often.
pub(crate) fn next_look(began: Instant, interval: Duration) -> Instant {
    Instant::now() + (began.elapsed() * 4).min(UPKEEP_INTERVAL).max(interval)
}

pub(crate) fn first_wall_ms(alarms: &[Alarms]) -> i64 {
    alarms.iter().map(|alarms| alarms.wall_ms).min().unwrap_or(i64::MAX)
}
