//! What a running job does for savepoints: it pauses for whoever takes one, and takes those of its schedule.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::{Instant, sleep};
use tracing::Instrument;

use super::App;
use crate::job::cluster::Status;
use crate::job::topics::{JobTopic, OwnTopic, committed_from_start, true_ends, unreadable};
use crate::job::{Deployment, group_offsets};
use crate::settings::Schedule;
use crate::stored::savepoints::catalog::{Catalog, PAUSE_KEY};
use crate::stored::savepoints::take::{PAUSE_LAPSES, is_saved, take};
use crate::{Error, Savepoint, StoredJob};

/// How often a job that has never had a savepoint looks for their topic.
const LOOK_INTERVAL: Duration = Duration::from_secs(5);
const LONGEST_POLL: Duration = Duration::from_secs(60);
/// How soon the schedule tries again, and how long it leaves a savepoint alone that someone else is taking.
const RETRY_INTERVAL: Duration = Duration::from_secs(60);
const LONGEST_SLEEP: Duration = Duration::from_secs(3600);

impl App {
    /// Takes a savepoint of the whole job, on every instance, for a later [`Rewind`](crate::Rewind). A busy
    /// job stops reading input for a moment.
    pub async fn savepoint(&self) -> Result<Savepoint, Error> {
        self.while_running(StoredJob::savepoint(self.client(), self.job_id())).await
    }
}

/// Never ends. A failure here does not stop the job.
pub(super) fn attend(job: Arc<Deployment>) -> impl Future<Output = ()> + Send + 'static {
    let span = tracing::info_span!("job", id = job.id);
    async move { _ = tokio::join!(biased; listen(&job), keep_schedule(&job)) }.instrument(span)
}

async fn listen(job: &Deployment) {
    // On the built-in broker, the version of its topics at which there was none for savepoints.
    let mut missing_at = None;
    loop {
        sleep(LOOK_INTERVAL).await;
        let version = job.outer_client.topics_version();
        if version.is_none() || version != missing_at {
            match follow_catalog(job).await {
                Ok(()) => missing_at = version,
                Err(error) => tracing::debug!(%error, "cannot follow the job's savepoints"),
            }
            job.pause.send_if_modified(std::mem::take);
        }
    }
}

/// Returns at once if there is no catalog.
async fn follow_catalog(job: &Deployment) -> Result<(), Error> {
    let client = &job.outer_client;
    let topic = JobTopic::find(client, &OwnTopic::savepoints(&job.id).name).await?;
    let Some(topic) = topic else { return Ok(()) };
    let (at, mut consumer) = (&topic.partitions[0], client.consumer(committed_from_start()).await?);
    consumer.assign([at]).await?;
    let old = true_ends(client, &topic.partitions).await?.get(at);
    let (mut catalog, mut held, mut until) = (Catalog::default(), None, None::<Instant>);
    loop {
        let wait =
            until.map_or(LONGEST_POLL, |until| until.saturating_duration_since(Instant::now()));
        for batch in consumer.poll_batches(wait).await? {
            for record in batch.records_from(batch.start()) {
                let record = record.map_err(|error| unreadable(at, error))?;
                if record.key == Some(PAUSE_KEY) {
                    // A request that has just come is fresh, whatever its sender's clock says.
                    let is_fresh = Some(record.offset) >= old
                        || Duration::from_millis(client.now_ms().abs_diff(record.timestamp))
                            < PAUSE_LAPSES;
                    until =
                        record.value.filter(|_| is_fresh).map(|_| Instant::now() + PAUSE_LAPSES);
                }
                catalog.apply(&topic, &record)?;
            }
        }
        until.take_if(|until| *until <= Instant::now());
        job.pause.send_if_modified(|pauses| std::mem::replace(pauses, until.is_some()) != *pauses);
        // A command that reaches the broker over the network cannot set the hold.
        let savepoints = Some(catalog.savepoints());
        if consumer.position(at) >= old && held != savepoints {
            catalog.hold_inputs(client, &job.id, &[]).await?;
            held = savepoints;
        }
    }
}

async fn keep_schedule(job: &Deployment) {
    let Some(schedule) = job.settings.savepoints else { return pending().await };
    loop {
        let wait = take_if_due(job, schedule).await.unwrap_or_else(|error| {
            tracing::warn!(%error, "the scheduled savepoint has failed; trying again");
            schedule.every.min(RETRY_INTERVAL)
        });
        sleep(wait.min(LONGEST_SLEEP)).await;
    }
}

/// Says when to look again.
async fn take_if_due(
    job: &Deployment,
    Schedule { every, keep }: Schedule,
) -> Result<Duration, Error> {
    let (client, id) = (&job.outer_client, &*job.id);
    // Of several instances, the one that has the first shard does it.
    if let Some(cluster) = &job.cluster {
        let owner = Status::of_shards(cluster, &group_offsets(job).await?).swap_remove(0);
        if owner.is_none_or(|owner| owner.id != cluster.instance.id) {
            return Ok(every.min(LOOK_INTERVAL));
        }
    }
    let catalog = Catalog::read(client, id).await?;
    let age = |time_ms: i64| Duration::from_millis((client.now_ms() - time_ms).max(0) as u64);
    let mut scheduled = catalog.savepoints();
    scheduled.retain(|savepoint| savepoint.is_scheduled);
    let mut wait =
        scheduled.last().map_or(Duration::ZERO, |it| every.saturating_sub(age(it.time_ms)));
    if wait.is_zero() {
        if catalog.unfinished().any(|it| !it.is_scheduled && age(it.time_ms) < RETRY_INTERVAL) {
            return Ok(every.min(RETRY_INTERVAL));
        }
        if !is_saved(client, id, &catalog).await? {
            let savepoint = take(client, id, true).await?;
            tracing::info!(bytes = savepoint.bytes, "took savepoint {}", savepoint.id);
            scheduled.push(savepoint);
        }
        wait = every;
    }
    for old in scheduled.iter().rev().skip(keep) {
        StoredJob::delete_savepoint(client, id, old.id).await?;
    }
    Ok(wait)
}
