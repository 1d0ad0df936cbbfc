use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use semel_broker::api::{
    CleanupPolicy, CreateTopicRequest, DeleteTopicRequest, MetadataRequest, OffsetFetchRequest,
    TopicConfig,
};

use super::connection::Connection;
use super::host::Host;
use super::producer::EmbeddedWriter;
use super::reader::EmbeddedReader;
use super::{Transport, convert};
use crate::backend::{Backend, Reader, Writer};
use crate::consumer::ConsumerConfig;
use crate::error::Result;
use crate::offsets::Offsets;
use crate::producer::ProducerSettings;
use crate::topic::{NewTopic, TopicInfo};

/// A broker in this process, and one way to reach it.
pub(crate) struct Embedded {
    host: Arc<Host>,
    connection: Connection,
}

impl Embedded {
    pub async fn open(dir: PathBuf) -> Result<Self> {
        Host::open(dir).await.map(Self::direct)
    }

    pub fn in_memory(seed: u64) -> Self {
        Self::direct(Host::in_memory(seed))
    }

    pub fn power_cut(&self) -> Result<Self> {
        self.host.power_cut().map(Self::direct)
    }

    #[cfg(feature = "listen")]
    pub fn broker(&self) -> semel_broker::Broker {
        self.host.broker.clone()
    }

    pub fn syncs(&self) -> Result<u64> {
        self.host.syncs()
    }

    /// The same broker, through a transport that wraps the present one.
    pub fn through(&self, wrap: impl FnOnce(Arc<dyn Transport>) -> Arc<dyn Transport>) -> Self {
        let transport = wrap(self.connection.transport.clone());
        Self { host: self.host.clone(), connection: Connection { transport } }
    }

    fn direct(host: Host) -> Self {
        let host = Arc::new(host);
        Self { connection: Connection { transport: host.clone() }, host }
    }
}

#[async_trait]
impl Backend for Embedded {
    async fn writer(&self, settings: ProducerSettings) -> Result<Box<dyn Writer>> {
        let clock = self.host.clock.clone();
        Ok(Box::new(EmbeddedWriter::start(self.connection.clone(), clock, settings)))
    }

    async fn reader(&self, config: &ConsumerConfig) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(EmbeddedReader::new(self.connection.clone(), config)))
    }

    async fn create_topic(&self, topic: NewTopic) -> Result<TopicInfo> {
        let mut config = TopicConfig::default();
        if topic.compacted {
            config = config.cleanup_policy(CleanupPolicy::Compact);
        }
        if let Some(bytes) = topic.max_batch_bytes {
            config = config.max_batch_bytes(bytes);
        }
        let partitions = convert::count(topic.partitions);
        let request = CreateTopicRequest { name: topic.name, partitions, config };
        self.connection.call(request).await.map(convert::topic_info)
    }

    async fn delete_topic(&self, name: &str) -> Result<()> {
        self.connection.call(DeleteTopicRequest { name: name.into() }).await
    }

    async fn describe_topic(&self, name: &str) -> Result<TopicInfo> {
        self.connection.describe_topic(name).await
    }

    async fn list_topics(&self) -> Result<Vec<TopicInfo>> {
        let topics = self.connection.call(MetadataRequest { topics: None }).await?.topics;
        topics
            .into_iter()
            .filter(|topic| !topic.as_ref().is_ok_and(|topic| topic.internal))
            .map(|topic| topic.map(convert::topic_info).map_err(convert::error))
            .collect()
    }

    async fn group_offsets(&self, group: &str) -> Result<Offsets> {
        let request =
            OffsetFetchRequest { group: group.into(), partitions: None, require_stable: false };
        convert::offsets(self.connection.call(request).await?).map_err(convert::error)
    }

    fn now_ms(&self) -> i64 {
        self.host.clock.now_ms()
    }

    async fn close(&self) -> Result<()> {
        self.host.close().await
    }
}
