//! A new version of a job asks the running one to make way, with a record in the manifest's topic.
//!
//! The running instances stop taking input, finish what is between them, and stop. The request is repeated
//! while the new version waits. If that dies, the request lapses and the earlier version goes on.

use std::time::Duration;

use semel_client::{Client, ProducerConfig, ProducerRecord};
use tokio::time::{Instant, sleep};

use super::Deployment;
use super::change::has_members;
use super::manifest::{self, HANDOVER_KEY, Manifest};
use crate::Error;
use crate::support::task::Task;

const REPEAT_INTERVAL: Duration = Duration::from_secs(2);
const LOOK_INTERVAL: Duration = Duration::from_millis(200);
const PATIENCE: Duration = Duration::from_secs(300);

/// Goes on asking until it is dropped.
pub(crate) struct Handover {
    /// The [digest](Manifest::version_digest) of the version that asks.
    version: u64,
    _asking: Task<()>,
}

impl Handover {
    pub async fn ask(job: &Deployment) -> Self {
        tracing::info!("waiting for the job's earlier version to hand over");
        let version = job.recorded.lock().await.manifest.version_digest();
        Self {
            version,
            _asking: Task::spawn(keep_asking(job.client.clone(), job.id.clone(), version)),
        }
    }

    /// Waits until the earlier version has gone. Another instance of this version may get there first.
    pub async fn wait(&self, job: &Deployment) -> Result<(), Error> {
        let (Deployment { client, id, .. }, deadline) = (job, Instant::now() + PATIENCE);
        while has_members(client, id, Some(&job.cluster().instance)).await?
            && Manifest::read(client, id)
                .await?
                .is_some_and(|it| it.version_digest() != self.version)
        {
            if let Some(refusal) = job.replaces.as_ref().filter(|_| Instant::now() >= deadline) {
                return Err(refusal.clone());
            }
            sleep(LOOK_INTERVAL).await;
        }
        Ok(())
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
