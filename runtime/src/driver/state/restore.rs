//! Rebuilds the stores from local state and their changelogs.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use semel_client::{Consumer, FetchedBatch, Offsets, TopicPartition};

use crate::driver::shards::Shards;
use crate::job::topics::{FETCH_WAIT, JobTopic, committed_from_start, true_ends};
use crate::job::{Deployment, POLL_INTERVAL};
use crate::monitor::meter::Restoring;
use crate::shard::Setback;
use crate::{Error, ErrorKind};

/// How much of the local copies is read before the first round. The rest follows between rounds.
const LOAD_AT_START_BYTES: usize = 16 << 20;

/// Replaces `shards` with the wanted ones, and fills the stores that have these changelogs.
pub(crate) async fn restore(
    shards: &mut Shards,
    wanted: (&[JobTopic], &BTreeSet<u32>),
    progress: Restoring<'_>,
) -> Result<(), Setback> {
    match Restore::begin(shards, wanted).await? {
        Some(restore) => restore.read_to_ends(shards, progress).await,
        None => Ok(()),
    }
}

/// The reading of some changelogs into shards.
pub(crate) struct Restore {
    consumer: Consumer,
    ends: Arc<Offsets>,
    /// How far tombstones were gone when it began.
    gone: Offsets,
    /// When it was last known to be reading.
    heard_ms: i64,
}

impl Restore {
    /// Takes up the local copies. `None` if there is nothing to restore, or the shards have become unwanted.
    pub async fn begin(
        shards: &mut Shards,
        (changelogs, wanted): (&[JobTopic], &BTreeSet<u32>),
    ) -> Result<Option<Self>, Setback> {
        shards.reset(wanted);
        let (job, partitions) =
            (shards.job().clone(), changelogs.iter().flat_map(|it| &it.partitions));
        let partitions =
            Vec::from_iter(partitions.filter(|at| wanted.contains(&at.partition())).cloned());
        if partitions.is_empty() {
            return Ok(None);
        }
        let mut consumer = job.client.consumer(committed_from_start()).await?;
        let mut starts = consumer.start_offsets(&partitions).await?;
        let gone = job.hold_tombstones(&mut starts).await?;
        let Some(ends) = settled_ends(&consumer, &partitions, shards).await? else {
            return Ok(None);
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
        Ok(Some(Self { consumer, ends, gone, heard_ms: job.client.now_ms() }))
    }

    pub fn has_caught_up(&self, progress: &mut Restoring<'_>) -> bool {
        let positions = self.consumer.positions();
        progress.reached(&positions, &self.ends);
        self.ends.iter().all(|(partition, end)| positions.get(partition) >= Some(end))
    }

    /// Applies what another instance has committed meanwhile, and saves the local copies when they are due.
    pub async fn follow(&mut self, shards: &mut Shards, max_wait: Duration) -> Result<(), Setback> {
        let batches = self.consumer.poll_batches(max_wait).await?;
        self.check_unbroken(shards.job())?;
        apply(shards, batches, Arc::new(self.consumer.positions())).await?;
        shards.tend().await
    }

    /// Brings the shards that are still here up to date, once their last owner has gone.
    pub async fn finish(
        mut self,
        shards: &mut Shards,
        progress: Restoring<'_>,
    ) -> Result<(), Setback> {
        let is_here =
            |at: &TopicPartition| shards.iter().any(|shard| shard.index == at.partition());
        let (here, gone): (Vec<_>, Vec<_>) =
            self.ends.iter().map(|(at, _)| at.clone()).partition(is_here);
        self.consumer.pause(&gone)?;
        let Some(ends) = settled_ends(&self.consumer, &here, shards).await? else { return Ok(()) };
        self.check_unbroken(shards.job())?;
        Self { ends, ..self }.read_to_ends(shards, progress).await
    }

    /// Fails after a pause so long that the changelogs may have dropped tombstones.
    fn check_unbroken(&mut self, job: &Deployment) -> Result<(), Setback> {
        let heard_ms = std::mem::replace(&mut self.heard_ms, job.client.now_ms());
        if job.changelogs.iter().all(|topic| heard_ms >= job.has_tombstones_since_ms(topic)) {
            return Ok(());
        }
        Err(Setback::Rebuild(Error::new(
            ErrorKind::Broker,
            "the changelogs were not read for too long",
        )))
    }

    async fn read_to_ends(
        mut self,
        shards: &mut Shards,
        mut progress: Restoring<'_>,
    ) -> Result<(), Setback> {
        let mut records = 0;
        while !shards.is_unwanted() && !self.has_caught_up(&mut progress) {
            let batches = self.consumer.poll_batches(FETCH_WAIT).await?;
            records += apply(shards, batches, self.ends.clone()).await?;
            shards.fit_memory().await?;
        }
        if !shards.job().release_tombstones(&self.gone).await? {
            // Local state may have taken in what was read.
            let cause = "compaction removed tombstones while the state was restored";
            return Err(Setback::LocalCopy(Error::new(ErrorKind::Broker, cause)));
        }
        shards.load_copies(LOAD_AT_START_BYTES).await?;
        shards.upkeep.look_again();
        progress.finished(shards.iter().count(), records);
        Ok(())
    }
}

/// Ends that hold all that has been committed, and that lie within no transaction. One that an earlier owner
/// left open hides committed records behind it until it is aborted. `None` if the shards become unwanted.
async fn settled_ends(
    consumer: &Consumer,
    partitions: &[TopicPartition],
    shards: &mut Shards,
) -> Result<Option<Arc<Offsets>>, Error> {
    let written = true_ends(&shards.job().client, partitions).await?;
    while !shards.is_unwanted() {
        let ends = consumer.end_offsets(partitions).await?;
        if written.iter().all(|(partition, end)| ends.get(partition) >= Some(end)) {
            return Ok(Some(Arc::new(ends)));
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
    Ok(None)
}

/// Applies batches as far as `ends`, and counts their records.
async fn apply(
    shards: &mut Shards,
    batches: Vec<FetchedBatch>,
    ends: Arc<Offsets>,
) -> Result<u64, Setback> {
    let mut tasks = vec![None::<Vec<_>>; shards.job().shards as usize];
    for batch in batches {
        tasks[batch.partition().partition() as usize].get_or_insert_default().push(batch);
    }
    let restored = shards.run(tasks, move |shard, batches| shard.restore(&batches, &ends)).await?;
    Ok(restored.into_iter().sum())
}
