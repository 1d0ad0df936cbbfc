//! How values cross the shuffles: in memory while every shard is here, and else through topics.
//!
//! To change to memory, the repartition topics are first drained: they are read to their ends while nothing
//! new enters the pipeline. Changing back needs no step, since each round in memory has left its watermarks
//! with the topics' positions, as if they had come through them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use semel_client::Offsets;
use semel_operators::engine::{Alarms, Exchange};
use tokio::time::Instant;

use super::Intake;
use crate::Error;
use crate::job::cluster::{Marks, Received};
use crate::job::topics::{Writes, true_ends};
use crate::job::{Deployment, Layout, POLL_INTERVAL};

/// What is known of the shuffles since the shards last changed or a round was lost.
#[derive(Clone)]
pub(crate) struct Shuffles {
    job: Arc<Deployment>,
    has_all_shards: bool,
    /// Whether, with every shard here, the topics have been read to their ends.
    is_drained: bool,
    /// Whether the topics are to be drained for another version of the job.
    pub is_retiring: bool,
    /// Whether they are to be drained for a savepoint.
    pub is_paused: bool,
    /// For each of our repartition slots, its wave and the watermarks that have come through it.
    received: BTreeMap<usize, (usize, Received)>,
    /// For each of the plan's shuffles, the watermark that our shards have promised.
    promised: Vec<i64>,
}

impl Shuffles {
    pub fn new(
        job: Arc<Deployment>,
        layout: &Layout,
        committed: &Offsets,
        has_all_shards: bool,
    ) -> Self {
        let received = layout.own_indexes().filter_map(|index| {
            let slot = &layout.slots[index];
            let (wave, metadata) = (job.wave_of(slot.source), committed.metadata(&slot.partition));
            (wave > 0).then(|| {
                (index, (wave, Received::decode(metadata.unwrap_or_default(), job.shards)))
            })
        });
        let received = BTreeMap::from_iter(received);
        let (is_drained, promised) =
            (received.is_empty(), vec![i64::MIN; job.plan.shuffles().len()]);
        Self {
            job,
            has_all_shards,
            is_drained,
            is_retiring: false,
            is_paused: false,
            received,
            promised,
        }
    }

    pub fn exchange(&self) -> Exchange {
        if self.has_all_shards && self.is_drained { Exchange::Memory } else { Exchange::Topics }
    }

    /// Whether only the repartition topics are read, and no timer fires.
    pub fn is_draining(&self) -> bool {
        self.is_halted() || (self.has_all_shards && !self.is_drained)
    }

    /// Whether it takes no results of calls either.
    pub fn is_halted(&self) -> bool {
        self.is_retiring || self.is_paused
    }

    pub fn receive(&mut self, slot: usize, marks: &Marks) {
        self.received.get_mut(&slot).into_iter().for_each(|it| it.1.add(marks, self.job.shards));
    }

    /// Forgets the watermarks that have come since `earlier`.
    pub fn go_back(&mut self, earlier: Self) {
        self.received = earlier.received;
    }

    /// What a repartition slot commits with its offset.
    pub fn metadata(&self, slot: usize) -> Option<String> {
        self.received.get(&slot).map(|(_, received)| received.encode())
    }

    /// For each shuffle, the least watermark that has come through it, unless it is in memory.
    pub fn watermarks(&self) -> Option<Vec<i64>> {
        let least = |(index, shuffle): (usize, &semel_operators::engine::ShuffleSpec)| {
            let number = self.job.promise_number(index);
            let received = self.received.values().filter(|(wave, _)| *wave == shuffle.wave);
            received.map(|(_, received)| received.watermark(number)).min().unwrap_or(i64::MIN)
        };
        let all = self.job.plan.shuffles().iter().enumerate().map(least);
        (self.exchange() == Exchange::Topics).then(|| all.collect())
    }
}

impl Intake {
    /// Changes to memory if the topics are drained, which shows only while no round is under way.
    pub async fn check_drained(&mut self, is_settled: bool) -> Result<(), Error> {
        if !self.shuffles.has_all_shards || self.shuffles.is_drained || !is_settled {
            return Ok(());
        }
        let partitions = self.layout.partitions(|source| self.job.wave_of(source) > 0);
        let ends = true_ends(&self.job.client, &partitions).await?;
        self.shuffles.is_drained = self.backlog.short_of(&ends).next().is_none();
        match self.shuffles.is_drained {
            true => tracing::debug!("every shard is here, so shuffles stay in memory"),
            false => self.ticks.wake_at(Instant::now() + POLL_INTERVAL),
        }
        Ok(())
    }

    /// Passes on the watermarks that have risen in the closing round. Between instances that takes a record
    /// for every partition of their wave.
    pub fn promise(&mut self, shards: &BTreeSet<u32>, alarms: &[Alarms]) -> Result<Writes, Error> {
        let (job, mut writes) = (self.job.clone(), Writes::new());
        if self.shuffles.is_draining() || self.shuffles.received.is_empty() {
            return Ok(writes);
        }
        let outgoing = self.outgoing_watermarks(alarms);
        for (wave, topic) in (1..).zip(job.repartitions()) {
            let promised = &mut self.shuffles.promised;
            let mut marks =
                Marks { shards: shards.iter().copied().collect(), watermarks: Vec::new() };
            for (index, shuffle) in job.plan.shuffles().iter().enumerate() {
                if shuffle.wave == wave && outgoing[index] > promised[index] {
                    promised[index] = outgoing[index];
                    marks.watermarks.push((job.promise_number(index), outgoing[index]));
                }
            }
            if marks.watermarks.is_empty() {
                continue;
            }
            if self.shuffles.exchange() == Exchange::Memory {
                let slots = self.shuffles.received.iter_mut().filter(|(_, it)| it.0 == wave);
                for (&slot, (_, received)) in slots {
                    received.add(&marks, job.shards);
                    self.moved.insert(slot);
                }
                continue;
            }
            let value = marks.encode();
            for partition in &topic.partitions {
                let mut buffer = topic.new_buffer();
                buffer.push(job.client.now_ms(), None, Some(&value), &[])?;
                writes.push((partition.clone(), buffer));
            }
        }
        Ok(writes)
    }
}
