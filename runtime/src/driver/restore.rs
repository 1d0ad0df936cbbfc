//! Rebuilds the stores from their local copies and their changelogs.

use std::time::Duration;

use tokio::time::Instant;

use super::shards::Shards;
use crate::job::{Deployment, committed_from_start};
use crate::shard::Setback;

pub(super) async fn restore(job: &Deployment, shards: &mut Shards) -> Result<(), Setback> {
    let started = Instant::now();
    shards.reset();
    let partitions: Vec<_> =
        job.changelogs.iter().flat_map(|topic| topic.partitions.clone()).collect();
    if partitions.is_empty() {
        return Ok(());
    }
    let mut consumer = job.client.consumer(committed_from_start()).await?;
    let starts = consumer.start_offsets(&partitions).await?;
    // The job's producer has been fenced, so no transaction is open and these are the true ends.
    let ends = consumer.end_offsets(&partitions).await?;
    consumer.assign(partitions).await?;

    if let Some(local) = shards.local().filter(|local| local.exists()) {
        let ends = ends.clone();
        let adopted =
            shards.run_on(|_| true, move |shard| shard.adopt_copies(&local, &starts, &ends));
        for (partition, offset) in adopted.await?.into_iter().flatten() {
            consumer.seek(&partition, offset)?;
        }
    }

    let mut records = 0;
    loop {
        let positions = consumer.positions();
        if ends.iter().all(|(partition, end)| positions.get(partition) >= Some(end)) {
            break;
        }
        let mut tasks = vec![None::<Vec<_>>; job.shards as usize];
        for batch in consumer.poll_batches(Duration::from_secs(1)).await? {
            tasks[batch.partition().partition() as usize].get_or_insert_default().push(batch);
        }
        let restored = shards.run(tasks, |shard, batches| shard.restore(&batches)).await?;
        records += restored.into_iter().sum::<u64>();
        shards.fit_memory().await?;
    }
    tracing::info!(records, elapsed = ?started.elapsed(), "restored state");
    shards.flush_local().await
}
