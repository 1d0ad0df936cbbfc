//! A new version of a job asks the running one to make way, with a record in the manifest's topic.
//!
//! The running instances stop taking input, finish what is between them, and stop. The request is repeated
//! while the new version waits. If that dies, the request lapses and the earlier version goes on.

use std::time::Duration;

use parking_lot::Mutex;
use semel_client::{Client, ProducerConfig, ProducerRecord};
use tokio::time::{Instant, sleep};

use super::change::{Change, Verdict, has_members};
use super::manifest::{self, HANDOVER_KEY, Manifest};
use crate::task::Task;
use crate::{Error, ErrorKind};

const REPEAT_INTERVAL: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(300);

/// Goes on asking until it is dropped.
#[derive(Default)]
pub(crate) struct Handover(Mutex<Option<Task<()>>>);

impl Handover {
    /// Checks a job against its manifest, and waits for an earlier version that it may replace. Gives the
    /// manifest that the job needs, and the one that is stored.
    pub(super) async fn check(
        &self,
        change: Change<'_>,
    ) -> Result<(Manifest, Option<Manifest>), Error> {
        let (Change { client, job, instance, .. }, deadline) = (change, Instant::now() + PATIENCE);
        loop {
            let (verdict, stored, request) = change.check().await?;
            let (running, refusal) = match (verdict, stored) {
                (Verdict::Replaces(refusal), Some(running)) => (running, refusal),
                (Verdict::Replaces(refusal), None) => return Err(refusal),
                (Verdict::Fits(wanted), _)
                    if request.is_some_and(|it| it.concerns(&wanted, client.now_ms())) =>
                {
                    let message =
                        format!("job `{job}` is being handed over to another version of it");
                    return Err(Error::new(ErrorKind::Fenced, message));
                }
                (Verdict::Fits(wanted), stored) => return Ok((*wanted, stored)),
            };
            tracing::info!("waiting for the job's earlier version to hand over");
            *self.0.lock() =
                Some(Task::spawn(keep_asking(client.clone(), job.into(), running.state_digest())));
            // Another instance of this version may get there first.
            while has_members(client, job, instance).await?
                && Manifest::read(client, job).await?.is_some_and(|it| it.same_state_as(&running))
            {
                if Instant::now() >= deadline {
                    return Err(refusal);
                }
                sleep(LOOK_INTERVAL).await;
            }
        }
    }
}

async fn keep_asking(client: Client, job: String, digest: u64) {
    let (topic, digest) = (manifest::topic(&job).name, digest.to_be_bytes());
    let ask = async || {
        let producer = client.producer(ProducerConfig::new()).await?;
        let record = ProducerRecord::new(&topic).key(HANDOVER_KEY).value(&digest);
        producer.send(record.timestamp_ms(client.now_ms())).await?.await.map(drop)
    };
    loop {
        if let Err(error) = ask().await {
            tracing::warn!(%error, "cannot ask the job's earlier version to hand over");
        }
        sleep(REPEAT_INTERVAL).await;
    }
}
