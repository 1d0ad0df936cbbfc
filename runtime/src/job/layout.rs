//! The partitions that a job reads, and which of them this instance does.

use std::collections::BTreeSet;
use std::ops::Range;

use semel_client::TopicPartition;

use super::Deployment;
use super::guards::deleted;
use crate::Error;
use crate::job::topics::JobTopic;

/// The driver knows each partition by its index in `slots`.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Layout {
    /// In the order of the job's [sources](Deployment::sources), then of their partitions.
    pub slots: Vec<Slot>,
}

#[derive(Clone, PartialEq)]
pub(crate) struct Slot {
    pub source: usize,
    pub partition: TopicPartition,
    /// The shard whose owner reads it. With one process it is 0 for all.
    pub shard: u32,
    pub is_own: bool,
}

impl Layout {
    /// The partitions that the sources have now, all taken as this instance's.
    pub async fn describe(job: &Deployment) -> Result<Self, Error> {
        let mut slots = Vec::new();
        for (source, topic) in job.sources().enumerate() {
            let partitions = match source < job.inputs.len() {
                true => present_partitions(job, topic).await?,
                false => topic.partitions.clone(),
            };
            let spread = job
                .cluster
                .as_ref()
                .map_or(1, |cluster| *cluster.spreads.get(source).unwrap_or(&job.shards));
            slots.extend(partitions.into_iter().map(|partition| Slot {
                source,
                shard: partition.partition() % spread,
                partition,
                is_own: true,
            }));
        }
        Ok(Self { slots })
    }

    pub fn restrict_to(&mut self, shards: &BTreeSet<u32>) {
        self.slots.iter_mut().for_each(|slot| slot.is_own = shards.contains(&slot.shard));
    }

    pub fn own(&self) -> impl Iterator<Item = &Slot> {
        self.slots.iter().filter(|slot| slot.is_own)
    }

    pub fn own_indexes(&self) -> impl Iterator<Item = usize> {
        (0..self.slots.len()).filter(|&slot| self.slots[slot].is_own)
    }

    pub fn own_partitions(&self) -> Vec<TopicPartition> {
        self.own().map(|slot| slot.partition.clone()).collect()
    }

    /// Every instance's partitions of the sources that `choose` picks.
    pub fn partitions(&self, choose: impl Fn(usize) -> bool) -> Vec<TopicPartition> {
        self.slots
            .iter()
            .filter(|slot| choose(slot.source))
            .map(|slot| slot.partition.clone())
            .collect()
    }

    pub fn of_source(&self, source: usize) -> Range<usize> {
        let before = |source| self.slots.partition_point(|slot| slot.source < source);
        before(source)..before(source + 1)
    }
}

async fn present_partitions(
    job: &Deployment,
    input: &JobTopic,
) -> Result<Vec<TopicPartition>, Error> {
    match JobTopic::find(&job.client, input.name()).await? {
        Some(now) if now.incarnation == input.incarnation => Ok(now.partitions),
        _ => Err(deleted(input)),
    }
}
