//! What a job's stored state depends on, kept so that a change cannot orphan or misread it.

use semel_client::{Client, Producer};
use semel_operators::engine::Plan;
use serde::{Deserialize, Serialize};

use super::{
    JobTopic, committed_from_start, decode_versioned, encode_versioned, now_ms, read_to_end,
};
use crate::Error;

const VERSION: u8 = 1;
const KEY: &[u8] = b"manifest";

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Manifest {
    /// Tells this job from an earlier one with the same id.
    incarnation: u128,
    pub shards: u32,
    /// In the order of the plan that wrote it; stores are matched by name.
    pub stores: Vec<Store>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Store {
    name: String,
    kind: String,
    key_shape: String,
    /// The incarnation of its changelog topic.
    pub changelog: u128,
}

impl Manifest {
    /// The manifest that a plan needs, with its changelogs still to be filled in.
    pub fn of(plan: &Plan, shards: u32, stored: Option<&Self>) -> Self {
        let stores = plan.stores().iter().map(|store| Store {
            name: store.name.to_string(),
            kind: store.kind.into(),
            key_shape: store.key_shape.clone(),
            changelog: 0,
        });
        let incarnation = stored.map_or_else(|| fastrand::u128(..), |stored| stored.incarnation);
        Self { incarnation, shards, stores: stores.collect() }
    }

    pub async fn read(client: &Client, topic: &str) -> Result<Option<Self>, Error> {
        let Some(topic) = JobTopic::find(client, topic).await? else { return Ok(None) };
        let mut latest = None;
        read_to_end(client, &topic, |record| {
            latest = Some(decode_versioned(VERSION, &topic, record)?);
            Ok(())
        })
        .await?;
        Ok(latest)
    }

    pub async fn write(&self, producer: &Producer, topic: &JobTopic) -> Result<(), Error> {
        let mut buffer = topic.new_buffer();
        buffer.push(now_ms(), Some(KEY), Some(&encode_versioned(VERSION, self)), &[])?;
        producer.transact(vec![(topic.partitions[0].clone(), buffer)], None).await?;
        Ok(())
    }

    /// The ways in which running this manifest would lose or misread what is stored.
    pub async fn differences(
        &self,
        stored: Option<&Self>,
        client: &Client,
        changelog_names: &[String],
    ) -> Result<Vec<String>, Error> {
        let mut differences = Vec::new();
        if let Some(Self { shards, .. }) = stored.filter(|stored| stored.shards != self.shards) {
            differences.push(format!("it has {shards} shards, not {}", self.shards));
        }
        let stored = stored.map_or(&[][..], |stored| &stored.stores);
        for gone in stored.iter().filter(|old| self.stores.iter().all(|new| new.name != old.name)) {
            differences.push(format!("it no longer has the store `{}`", gone.name));
        }
        for (new, topic) in self.stores.iter().zip(changelog_names) {
            let name = &new.name;
            let changelog = JobTopic::find(client, topic).await?;
            differences.push(match (stored.iter().find(|old| old.name == *name), changelog) {
                (Some(old), _) if old.kind != new.kind => {
                    format!("the store `{name}` was a {} and is now a {}", old.kind, new.kind)
                }
                (Some(old), _) if old.key_shape != new.key_shape => {
                    format!(
                        "the keys of `{name}` were {} and are now {}",
                        old.key_shape, new.key_shape
                    )
                }
                (Some(old), Some(changelog)) if old.changelog == changelog.incarnation => continue,
                (Some(_), _) => {
                    format!("topic {topic}, which held the store `{name}`, was deleted")
                }
                (None, Some(changelog)) if has_records(client, &changelog).await? => {
                    format!("the store `{name}` is new, but topic {topic} holds records already")
                }
                (None, _) => continue,
            });
        }
        Ok(differences)
    }
}

async fn has_records(client: &Client, topic: &JobTopic) -> Result<bool, Error> {
    let consumer = client.consumer(committed_from_start()).await?;
    Ok(consumer.end_offsets(&topic.partitions).await?.iter().any(|(_, end)| end > 0))
}
