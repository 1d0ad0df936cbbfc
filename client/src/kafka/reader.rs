//! A consumer's calls. It costs no client of its own until it fetches or joins.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::OnceCell;

use super::cluster::Cluster;
use super::fetch::Fetcher;
use super::member::KafkaMembership;
use crate::backend::{Fetched, Membership, Place, Reader};
use crate::error::Result;
use crate::offsets::Offsets;
use crate::reading::{ConsumerConfig, MemberSettings};
use crate::topic::TopicPartition;

pub(super) struct KafkaReader {
    cluster: Arc<Cluster>,
    config: ConsumerConfig,
    fetcher: OnceCell<Fetcher>,
}

impl KafkaReader {
    pub fn new(cluster: Arc<Cluster>, config: ConsumerConfig) -> Self {
        Self { cluster, config, fetcher: OnceCell::new() }
    }
}

#[async_trait]
impl Reader for KafkaReader {
    async fn fetch(
        &self,
        from: &[(TopicPartition, i64)],
        max_wait: Duration,
    ) -> Result<Vec<Fetched>> {
        // What was fetched ahead is ready at once, so a busy reader would never yield.
        tokio::task::consume_budget().await;
        self.cluster.check_open()?;
        if from.is_empty() {
            tokio::time::sleep(max_wait).await;
            return Ok(Vec::new());
        }
        let start = || async { Fetcher::start(self.cluster.clone(), &self.config) };
        self.fetcher.get_or_try_init(start).await?.fetch(from, max_wait).await
    }

    async fn locate(&self, partitions: &[TopicPartition], place: Place) -> Result<Offsets> {
        self.cluster.locate(partitions, place, self.config.isolation).await
    }

    async fn committed(&self, group: &str, partitions: &[TopicPartition]) -> Result<Offsets> {
        self.cluster.stable_offsets(group, partitions).await
    }

    async fn commit(&self, group: &str, offsets: Offsets) -> Result<()> {
        self.cluster.commit(group, &offsets).await
    }

    async fn join(
        &self,
        settings: MemberSettings,
        topics: BTreeSet<Arc<str>>,
    ) -> Result<Box<dyn Membership>> {
        self.cluster.check_open()?;
        Ok(Box::new(KafkaMembership::start(self.cluster.clone(), &settings, topics)?))
    }
}
