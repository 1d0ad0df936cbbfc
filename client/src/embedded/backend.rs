use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;

use super::Transport;
use super::connection::Connection;
use super::host::Host;
use super::producer::EmbeddedWriter;
use super::reader::EmbeddedReader;
use super::transport::Ahead;
use crate::address::{Address, Whereabouts};
use crate::backend::{Administrator, Backend, Reader, Writer};
use crate::directory::DirectoryConfig;
use crate::error::Result;
use crate::reading::ConsumerConfig;
use crate::writing::ProducerSettings;

/// A broker in this process, and one way to reach it.
pub(crate) struct Embedded {
    host: Arc<Host>,
    connection: Connection,
    pub is_ahead: bool,
}

impl Embedded {
    pub async fn open(config: DirectoryConfig) -> Result<Self> {
        Host::open(config).await.map(Self::direct)
    }

    pub fn in_memory(disk_seed: u64, id_seed: u64) -> Self {
        Self::direct(Host::in_memory(disk_seed, id_seed))
    }

    #[cfg(feature = "simulation")]
    pub fn borrowed(
        broker: semel_broker::Broker,
        clock: Arc<dyn semel_broker::api::Clock>,
    ) -> Self {
        Self::direct(Host::borrowed(broker, clock))
    }

    pub fn power_cut(&self) -> Result<Self> {
        self.host.power_cut().map(Self::direct)
    }

    pub fn broker(&self) -> semel_broker::Broker {
        self.host.broker.clone()
    }

    pub fn whereabouts(&self) -> &Whereabouts {
        &self.host.whereabouts
    }

    pub fn syncs(&self) -> Result<u64> {
        self.host.syncs()
    }

    /// The same broker, through a transport that wraps the present one.
    pub fn through(&self, wrap: impl FnOnce(Arc<dyn Transport>) -> Arc<dyn Transport>) -> Self {
        let transport = wrap(self.connection.transport.clone());
        Self { host: self.host.clone(), connection: Connection { transport }, ..*self }
    }

    /// The same broker, ahead of its replica. `None` if it has none to be ahead of.
    pub fn ahead(&self) -> Option<Self> {
        let ahead = || self.through(|inner| Arc::new(Ahead(inner)));
        self.host.broker.lets_run_ahead().then(|| Self { is_ahead: true, ..ahead() })
    }

    fn direct(host: Host) -> Self {
        let host = Arc::new(host);
        Self { connection: Connection { transport: host.clone() }, host, is_ahead: false }
    }
}

#[async_trait]
impl Backend for Embedded {
    async fn writer(&self, settings: ProducerSettings) -> Result<Box<dyn Writer>> {
        Ok(Box::new(EmbeddedWriter::start(self.connection.clone(), self.host.clone(), settings)))
    }

    async fn reader(&self, config: &ConsumerConfig) -> Result<Arc<dyn Reader>> {
        Ok(Arc::new(EmbeddedReader::new(self.connection.clone(), config)))
    }

    fn administrator(&self) -> Arc<dyn Administrator> {
        Arc::new(self.connection.clone())
    }

    fn address(&self) -> Option<Address> {
        self.whereabouts().address()
    }

    fn now_ms(&self) -> i64 {
        self.host.clock.now_ms()
    }

    fn topics_version(&self) -> Option<u64> {
        Some(self.host.broker.topics_version())
    }

    async fn back_up(&self, to: PathBuf) -> Result<()> {
        self.host.back_up(to).await
    }

    async fn close(&self) -> Result<()> {
        self.host.close().await
    }
}
