//! A job that stands by on a replica, and keeps the local copies of its state close to the owner's.

use std::sync::Arc;

use semel_client::{Client, DirectoryConfig, Offsets, Standby};
use semel_operators::engine::Plan;

use crate::driver::{Shards, restore};
use crate::job::Deployment;
use crate::job::topics::true_ends;
use crate::settings::Settings;
use crate::shard::Setback;
use crate::{Error, Monitor};

/// Returns when the jobs may open their directory.
pub(super) async fn stand_by(
    directory: &DirectoryConfig,
    jobs: &[(&str, &Arc<Plan>, &Settings, &Monitor)],
) -> Result<(), Error> {
    let mut standby = Standby::new(directory.clone()).await.map_err(Error::of_settings)?;
    jobs.iter().for_each(|(.., monitor)| monitor.stand_by(Some(&standby)));
    let mut told = vec![(None, false); jobs.len()];
    while let Some(ends) = standby.follow(true).await? {
        let client = Client::open_with(directory.clone().without_replica().dry_run()).await?;
        for (&(id, plan, settings, monitor), (last_failure, is_warm)) in jobs.iter().zip(&mut told)
        {
            // It copies the shards that the owner has. Only a takeover changes their number.
            let settings = Settings { shards: None, ..settings.clone() };
            let job = Deployment::prepare(id.into(), plan.clone(), settings, client.clone());
            let warmed =
                async { warm(Arc::new(job.await?), &ends).await.map_err(Setback::into_error) };
            // The copies are a cache, and the start that follows a takeover deals with whatever is wrong.
            let warmed = warmed.await;
            if matches!(warmed, Ok(true)) && !std::mem::replace(is_warm, true) {
                tracing::info!(job = id, "the standby's copy of the state has caught up");
            }
            let failure = warmed.err().map(|error| error.to_string());
            if let Some(cause) = failure.as_ref().filter(|_| failure != *last_failure) {
                tracing::warn!(
                    job = id,
                    cause,
                    "the standby cannot keep the job's state up to date"
                );
            }
            monitor.standby_fails(failure.clone());
            *last_failure = failure;
        }
        client.close().await?;
    }
    jobs.iter().for_each(|(.., monitor)| monitor.stand_by(None));
    Ok(())
}

/// Says whether the copies are up to date.
async fn warm(job: Arc<Deployment>, settled_ends: &Offsets) -> Result<bool, Setback> {
    let partitions = Vec::from_iter(job.changelogs.iter().flat_map(|it| it.partitions.clone()));
    if partitions.is_empty() || job.unfilled.is_some() {
        return Ok(partitions.is_empty());
    }
    // A dry run may end a transaction, or write, in memory. A copy must hold only what the real log does.
    let ends = true_ends(&job.client, &partitions).await?;
    if ends.iter().any(|(partition, end)| settled_ends.get(partition) != Some(end)) {
        return Ok(false);
    }
    let (mut shards, all) = (Shards::new(job.clone())?, (0..job.shards).collect());
    match restore(&mut shards, (&job.changelogs, &all), job.meter.restoring()).await {
        Ok(()) => shards.flush_local().await.map(|()| true),
        Err(Setback::LocalCopy(error)) => {
            shards.discard_local().await?;
            Err(Setback::LocalCopy(error))
        }
        Err(setback) => Err(setback),
    }
}

#[tokio::test]
async fn no_copy_is_made_of_a_log_that_ends_elsewhere_than_the_real_one() {
    use crate::{Job, Text, Topic};

    let job = Job::new("counter");
    _ = job.read(&Topic::<(), Text>::text("in")).key_by(Text::clone).count("counts");
    let (plan, client) = (Arc::new(Plan::new(&job).unwrap()), Client::in_memory());
    let settings = Settings { shards: Some(1), threads: 0, ..Settings::default() };
    let job = Arc::new(Deployment::prepare(job.name(), plan, settings, client).await.unwrap());
    let ends = |end| Offsets::from_iter([(job.changelogs[0].partitions[0].clone(), end)]);
    assert!(warm(job.clone(), &ends(0)).await.unwrap());
    assert!(!warm(job.clone(), &ends(1)).await.unwrap());
    assert!(!warm(job.clone(), &Offsets::new()).await.unwrap());
}
