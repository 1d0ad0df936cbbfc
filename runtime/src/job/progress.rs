//! Follows the progress of all instances, through their group's offsets.

use std::time::Duration;

use semel_client::{Offsets, ProducerConfig, ProducerRecord};

use crate::Error;
use crate::job::cluster::{Cluster, Status};
use crate::job::routing::Places;
use crate::job::topics::{read_to_end, stored_watermark, true_ends};
use crate::job::{Deployment, Layout};

pub(crate) const POLL_INTERVAL: Duration = Duration::from_millis(20);

pub(crate) async fn group_offsets(job: &Deployment) -> Result<Offsets, Error> {
    Ok(job.client.admin().group_offsets(&job.id).await?)
}

fn covers(group: &Offsets, ends: &Offsets) -> bool {
    ends.iter().all(|(partition, end)| group.get(partition).unwrap_or(0) >= end)
}

/// Waits until the input up to `ends` has gone through every shuffle, and returns the group's offsets then.
pub(crate) async fn processed(job: &Deployment, mut ends: Offsets) -> Result<Offsets, Error> {
    let mut waves = job.repartitions().iter();
    loop {
        let group = group_offsets(job).await?;
        if !covers(&group, &ends) {
            tokio::time::sleep(POLL_INTERVAL).await;
        } else if let Some(wave) = waves.next() {
            // What that input made is in this wave's topic by now, though perhaps not yet readable.
            ends = true_ends(&job.client, &wave.partitions).await?;
        } else {
            return Ok(group);
        }
    }
}

/// Waits until every instance has stopped taking input, and nothing is left between them.
pub(crate) async fn retired(job: &Deployment, cluster: &Cluster) -> Result<(), Error> {
    let all_retire = |group: &Offsets| {
        Status::of_shards(cluster, group)
            .iter()
            .all(|it| it.as_ref().is_some_and(|it| it.is_retiring))
    };
    while !(all_retire(&group_offsets(job).await?)
        && all_retire(&processed(job, Offsets::new()).await?))
    {
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(())
}

/// Waits until no instance has anything to do, and the inputs of the first `finished` stages are finished.
pub(crate) async fn at_rest(
    job: &Deployment,
    cluster: &Cluster,
    finished: u32,
) -> Result<(), Error> {
    let (layout, now_ms) = (Layout::describe(job).await?, job.client.now_ms());
    let partitions: Vec<_> = layout.slots.iter().map(|slot| slot.partition.clone()).collect();
    let mut places = Places::default();
    // No offset of the group shows that a pattern without topics is finished.
    for &input in job.plan.patterns().keys() {
        while layout.of_source(input).is_empty()
            && job.is_finished(input, finished)
            && places.floor_ms(&job.plan.inputs()[input].name) < i64::MAX
        {
            tokio::time::sleep(POLL_INTERVAL).await;
            places.catch_up(job).await?;
        }
    }
    loop {
        let ends = true_ends(&job.client, &partitions).await?;
        let group = group_offsets(job).await?;
        let is_finished = layout
            .slots
            .iter()
            .filter(|slot| job.is_finished(slot.source, finished))
            .all(|slot| stored_watermark(&group, &slot.partition) == Some(i64::MAX));
        let rests = |status: &Option<Status>| {
            status.as_ref().is_some_and(|status| !status.is_busy && status.wall_ms > now_ms)
        };
        if is_finished
            && covers(&group, &ends)
            && Status::of_shards(cluster, &group).iter().all(rests)
            && true_ends(&job.client, &partitions).await? == ends
        {
            return Ok(());
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

/// Tells every instance, also those yet to start, that the inputs of the first `stages` are complete.
pub(crate) async fn announce_finish(
    job: &Deployment,
    cluster: &Cluster,
    stages: u32,
) -> Result<(), Error> {
    let (producer, stages) =
        (job.client.producer(ProducerConfig::new()).await?, stages.to_string());
    let key = format!("finish {stages}");
    let record = ProducerRecord::new(cluster.shards.name()).partition(0).key(&key).value(&stages);
    producer.send(record).await?.await?;
    Ok(producer.close().await?)
}

/// What [`announce_finish`] has told.
#[derive(Default)]
pub(crate) struct Finish {
    pub stages: u32,
    read_up_to: Option<Offsets>,
}

impl Finish {
    pub async fn refresh(&mut self, job: &Deployment, cluster: &Cluster) -> Result<(), Error> {
        let ends = true_ends(&job.client, &cluster.shards.partitions[..1]).await?;
        if self.read_up_to.as_ref() != Some(&ends) && ends.iter().any(|(_, end)| end > 0) {
            read_to_end(&job.client, &cluster.shards, |record| {
                let stages = record.value.and_then(|text| str::from_utf8(text).ok()?.parse().ok());
                self.stages = self.stages.max(stages.unwrap_or(0));
                Ok(())
            })
            .await?;
        }
        self.read_up_to = Some(ends);
        Ok(())
    }
}
