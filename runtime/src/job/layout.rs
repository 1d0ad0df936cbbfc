//! The partitions that a job reads, and which of them this instance does.

use std::collections::BTreeSet;
use std::ops::Range;

use semel_client::TopicPartition;

use super::Deployment;
use super::guards::deleted;
use super::routing::Match;
use crate::Error;
use crate::job::topics::JobTopic;

/// The driver knows each partition by its index in `slots`.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Layout {
    /// In the order of the job's sources, then of their partitions.
    pub slots: Vec<Slot>,
    /// The topics of the sources that are patterns.
    pub matches: Vec<Match>,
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
        Self::with_matches(job, job.find_matches().await?).await
    }

    /// The same, as if the patterns matched these topics.
    pub async fn with_matches(job: &Deployment, matches: Vec<Match>) -> Result<Self, Error> {
        let mut slots = Vec::new();
        for (source, topic) in job.numbered_sources().enumerate() {
            let partitions = match topic {
                Some(topic) if source < job.inputs.len() => present_partitions(job, topic).await?,
                Some(topic) => topic.partitions.clone(),
                None => (matches.iter().filter(|it| it.input == source))
                    .flat_map(|it| it.topic.partitions.clone())
                    .collect(),
            };
            let spread = job
                .cluster
                .as_ref()
                .map_or(1, |cluster| *cluster.spreads.get(source).unwrap_or(&job.shards));
            slots.extend(partitions.into_iter().map(|partition| Slot {
                source,
                shard: match topic {
                    Some(_) => partition.partition() % spread,
                    None => Match::shard_of(&partition, spread),
                },
                partition,
                is_own: true,
            }));
        }
        Ok(Self { slots, matches })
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

    /// The slot of one of a source's partitions.
    pub fn slot_of(&self, source: usize, partition: &TopicPartition) -> Option<usize> {
        self.slots.binary_search_by(|it| (it.source, &it.partition).cmp(&(source, partition))).ok()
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
