//! Rebuilds the stores from local state and their changelogs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use super::shards::Shards;
use crate::job::{Deployment, POLL_INTERVAL};
use crate::meter::Restoring;
use crate::shard::Setback;
use crate::topics::{JobTopic, committed_from_start, true_ends};

/// How much of the local copies is read before the first round. The rest follows between rounds.
const LOAD_AT_START_BYTES: usize = 16 << 20;

/// Replaces `shards` with the wanted ones, and fills the stores that have these changelogs.
pub(crate) async fn restore(
    job: &Deployment,
    shards: &mut Shards,
    (changelogs, wanted): (&[JobTopic], &BTreeSet<u32>),
    mut progress: Restoring<'_>,
) -> Result<(), Setback> {
    shards.reset(wanted);
    let partitions = changelogs.iter().flat_map(|topic| &topic.partitions);
    let partitions: Vec<_> =
        partitions.filter(|at| wanted.contains(&at.partition())).cloned().collect();
    if partitions.is_empty() {
        return Ok(());
    }
    let mut consumer = job.client.consumer(committed_from_start()).await?;
    let mut starts = consumer.start_offsets(&partitions).await?;
    let gone = job.hold_tombstones(&mut starts).await?;
    // A transaction that some earlier owner left open hides committed records behind it until it is aborted.
    let written = true_ends(&job.client, &partitions).await?;
    // Unlike those ends, the readable ones never lie within a transaction.
    let ends = loop {
        let ends = consumer.end_offsets(&partitions).await?;
        if shards.is_unwanted()
            || written.iter().all(|(partition, end)| ends.get(partition) >= Some(end))
        {
            break Arc::new(ends);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    };
    consumer.assign(partitions).await?;

    if let Some(local) = shards.local().filter(|local| local.exists()) {
        let ends = ends.clone();
        let adopted =
            shards.run_on(|_| true, move |shard| shard.adopt_local(&local, &starts, &ends));
        for (partition, offset) in adopted.await?.into_iter().flatten() {
            consumer.seek(&partition, offset)?;
        }
    }

    let mut records = 0;
    while !shards.is_unwanted() {
        let positions = consumer.positions();
        progress.reached(&positions, &ends);
        if ends.iter().all(|(partition, end)| positions.get(partition) >= Some(end)) {
            break;
        }
        let mut tasks = vec![None::<Vec<_>>; job.shards as usize];
        for batch in consumer.poll_batches(Duration::from_secs(1)).await? {
            tasks[batch.partition().partition() as usize].get_or_insert_default().push(batch);
        }
        let ends = ends.clone();
        let restored =
            shards.run(tasks, move |shard, batches| shard.restore(&batches, &ends)).await?;
        records += restored.into_iter().sum::<u64>();
        shards.fit_memory().await?;
    }
    if !job.release_tombstones(&gone).await? {
        // Local state may have taken in what was read.
        let cause = "compaction removed tombstones while the state was restored";
        return Err(Setback::LocalCopy(crate::Error::new(crate::ErrorKind::Broker, cause)));
    }
    shards.load_copies(LOAD_AT_START_BYTES).await?;
    shards.upkeep.look_again();
    progress.finished(wanted.len(), records);
    Ok(())
}
