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
