//! Which partition a record goes to, and whether its topic will take it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::{ProducerRecord, ProducerSettings, partition_for_key};
use crate::error::{Error, ErrorKind, Result};
use crate::topic::{TopicInfo, TopicPartition};

/// How long a topic's description is kept, if no topic changes meanwhile.
const MAX_AGE: Duration = Duration::from_secs(60);

#[derive(Default)]
pub(crate) struct Routes {
    topics: BTreeMap<Arc<str>, Route>,
}

struct Route {
    name: Arc<str>,
    info: TopicInfo,
    /// The broker's version of its topics when `info` was asked for.
    version: u64,
    expires_at: Instant,
    /// The bytes sent without a key. They fill a batch in each partition in turn.
    unkeyed_bytes: u64,
}

pub(crate) struct Destination {
    pub partition: TopicPartition,
    /// The size at which a batch for it is full.
    pub batch_bytes: usize,
}

impl Routes {
    /// Routes by what is remembered. `None` if that is nothing, is old, or refuses the record.
    pub fn route(
        &mut self,
        record: &ProducerRecord,
        version: u64,
        settings: &ProducerSettings,
        now: Instant,
    ) -> Option<Destination> {
        let route = self.topics.get_mut(record.topic);
        let route = route.filter(|route| route.version == version && now < route.expires_at)?;
        route.destination(record, settings).ok()
    }

    /// Routes by a fresh description of the topic, and remembers it.
    pub fn learn_and_route(
        &mut self,
        info: TopicInfo,
        version: u64,
        record: &ProducerRecord,
        settings: &ProducerSettings,
        now: Instant,
    ) -> Result<Destination> {
        let name = Arc::<str>::from(record.topic);
        // Each refresh moves on, so that even a trickle reaches every partition.
        let turn = settings.batch_bytes as u64;
        let unkeyed_bytes = self.topics.get(&name).map_or(0, |old| old.unkeyed_bytes + turn);
        let mut route =
            Route { name: name.clone(), info, version, expires_at: now + MAX_AGE, unkeyed_bytes };
        let destination = route.destination(record, settings);
        self.topics.insert(name, route);
        destination
    }
}

impl Route {
    fn destination(
        &mut self,
        record: &ProducerRecord,
        settings: &ProducerSettings,
    ) -> Result<Destination> {
        let (name, TopicInfo { partitions, max_batch_bytes, .. }) = (&self.name, &self.info);
        let size = record.size();
        let limits = [
            ("the topic's max_batch_bytes", *max_batch_bytes),
            ("the producer's buffer_bytes", settings.buffer_bytes),
        ];
        if let Some((setting, limit)) = limits.into_iter().find(|(_, limit)| size > *limit) {
            let cause = format!(
                "a record for {name:?} needs a batch of {size} bytes, but {setting} is {limit}; \
                 make the record smaller or raise that limit"
            );
            return Err(Error::new(ErrorKind::TooLarge, cause));
        }
        if self.info.compacted && record.key.is_none() {
            let cause = format!("topic {name:?} is compacted; give each record a key");
            return Err(Error::new(ErrorKind::InvalidRecord, cause));
        }
        let partition = match (record.partition, record.key) {
            (Some(partition), _) if partition >= *partitions => {
                let cause = format!(
                    "topic {name:?} has no partition {partition}; choose one below {partitions}"
                );
                return Err(Error::new(ErrorKind::UnknownTopic, cause));
            }
            (Some(partition), _) => partition,
            (None, Some(key)) => partition_for_key(key, *partitions),
            (None, None) => {
                let turn = self.unkeyed_bytes / settings.batch_bytes as u64;
                self.unkeyed_bytes += size as u64;
                (turn % u64::from(*partitions)) as u32
            }
        };
        Ok(Destination {
            partition: TopicPartition::new(name.clone(), partition),
            batch_bytes: settings.batch_bytes.min(*max_batch_bytes),
        })
    }
}
