//! What a job's stored state depends on, kept so that a change cannot orphan or misread it.

use semel_client::Client;
use serde::{Deserialize, Serialize};

use super::{
    JobTopic, decode_versioned, encode_versioned, now_ms, read_to_end, transactional_producer,
};
use crate::Error;

const VERSION: u8 = 1;
const KEY: &[u8] = b"manifest";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// Not fixed until the job has run.
    pub shards: Option<u32>,
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    /// In the order of the plan that wrote it; stores are matched by name.
    pub stores: Vec<Store>,
    /// Changelogs that no store has any more, and that may not be deleted yet.
    pub dropped: Vec<String>,
    /// Whether a reset has begun and not ended, so that state and offsets may disagree.
    pub resetting: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Store {
    pub name: String,
    pub kind: String,
    pub key_shape: String,
    pub version: u8,
    /// Its topic, which keeps its name when the store is renamed.
    pub changelog: String,
    pub incarnation: u128,
}

fn topic_name(job: &str) -> String {
    format!("{job}-manifest")
}

impl Manifest {
    pub async fn read(client: &Client, job: &str) -> Result<Option<Self>, Error> {
        let Some(topic) = JobTopic::find(client, &topic_name(job)).await? else { return Ok(None) };
        let mut latest = None;
        read_to_end(client, &topic, |record| {
            latest = Some(decode_versioned(VERSION, &topic, record)?);
            Ok(())
        })
        .await?;
        Ok(latest)
    }

    /// Stores the manifest, and then deletes what it has dropped. A crash between the two leaves the
    /// names stored, for the next write.
    pub async fn write(&mut self, client: &Client, job: &str) -> Result<(), Error> {
        let topic = JobTopic::ensure_compacted(client, &topic_name(job), 1).await?;
        let producer = transactional_producer(client, job, "manifest").await?;
        loop {
            let mut buffer = topic.new_buffer();
            buffer.push(now_ms(), Some(KEY), Some(&encode_versioned(VERSION, self)), &[])?;
            producer.transact(vec![(topic.partitions[0].clone(), buffer)], None).await?;
            if self.dropped.is_empty() {
                return Ok(());
            }
            for changelog in &self.dropped {
                JobTopic::delete(client, changelog).await?;
            }
            self.dropped.clear();
        }
    }
}
