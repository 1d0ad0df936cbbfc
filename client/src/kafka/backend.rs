//! Makes a client of a remote cluster.

use std::sync::Arc;

use async_trait::async_trait;

use super::KafkaConfig;
use super::cluster::{Cluster, now_ms};
use super::producer::KafkaWriter;
use super::reader::KafkaReader;
use crate::address::Address;
use crate::backend::{Administrator, Backend, Reader, Writer};
use crate::client::Client;
use crate::error::Result;
use crate::reading::ConsumerConfig;
use crate::writing::ProducerSettings;

impl Client {
    /// Connects to Apache Kafka, or to a Semel broker in another process. It fails if no broker
    /// answers within 15 s, or if the cluster refuses the login. It takes addresses, such as
    /// `"one:9092,two:9092"`, or a [`KafkaConfig`].
    ///
    /// # Differences from the built-in broker
    ///
    /// - `describe_topic` and `create_topic` need `DescribeConfigs` on the topic. `create_topic` also needs
    ///   `AlterConfigs` if it leaves the replicas to a cluster whose `min.insync.replicas` is 1.
    /// - A transaction takes several requests, and readers see it a moment after the commit returns. Its timeout is
    ///   at least 1 s, and also limits the delivery timeout.
    /// - A topic whose `max_batch_bytes` is below the producer's `batch_bytes` is written more slowly, one batch at
    ///   a time for each partition.
    /// - A producer sees another client's change to a topic within a minute, and a group within 5 s.
    /// - Kafka limits the session timeout, by default to at least 6 s. A rebalance waits for a member for its
    ///   `max_poll_interval` and two sessions. A static member that does not read in time leaves the group.
    /// - A consumer reads ahead, also in a paused partition: twice `partition_fetch_bytes`, and in librdkafka 2 MiB
    ///   or 50,000 records and one more fetch. It gives that up after a minute's pause. Until it reads, it has no
    ///   connection of its own.
    /// - It needs the real clock.
    pub async fn kafka(cluster: impl Into<KafkaConfig>) -> Result<Self> {
        Ok(Self::new(Arc::new(Cluster::connect(cluster.into()).await?)))
    }
}

#[async_trait]
impl Backend for Arc<Cluster> {
    async fn writer(&self, settings: ProducerSettings) -> Result<Box<dyn Writer>> {
        self.check_open()?;
        Ok(Box::new(KafkaWriter::start(self.clone(), settings).await?))
    }

    async fn reader(&self, config: &ConsumerConfig) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(KafkaReader::new(self.clone(), config.clone())))
    }

    fn administrator(&self) -> Arc<dyn Administrator> {
        self.clone()
    }

    fn now_ms(&self) -> i64 {
        now_ms()
    }

    fn address(&self) -> Option<Address> {
        Some(self.config.address())
    }

    fn is_remote(&self) -> bool {
        true
    }

    async fn close(&self) -> Result<()> {
        self.disconnect().await;
        Ok(())
    }
}
