//! The way in.

use std::fmt;
use std::path::Path;
use std::sync::Arc;

use crate::admin::Admin;
use crate::backend::Backend;
use crate::consumer::{Consumer, Member};
use crate::directory::DirectoryConfig;
use crate::embedded::Embedded;
use crate::error::Result;
use crate::producer::Producer;
use crate::reading::ConsumerConfig;
use crate::writing::ProducerConfig;

/// A handle on a broker, from which producers, consumers and admin clients are made. Clones
/// share it. Everything runs on a tokio runtime with timers.
#[derive(Clone)]
pub struct Client {
    pub(crate) backend: Arc<dyn Backend>,
}

impl Client {
    pub(crate) fn new(backend: impl Backend) -> Self {
        Self { backend: Arc::new(backend) }
    }

    /// Starts the built-in broker on a data directory, which it creates, locks and recovers.
    pub async fn open(dir: impl AsRef<Path>) -> Result<Self> {
        Self::open_with(DirectoryConfig::new(dir.as_ref())).await
    }

    /// As [`open`](Self::open), with limits on the directory.
    pub async fn open_with(config: DirectoryConfig) -> Result<Self> {
        Embedded::open(config).await.map(Self::new)
    }

    /// Starts the built-in broker on a simulated disk. It uses no threads and follows tokio's
    /// clock from a fixed date, so it works with that clock paused. Its ids are random;
    /// [`testing::in_memory`](crate::testing::in_memory) makes them repeat.
    pub fn in_memory() -> Self {
        Self::new(Embedded::in_memory(0, fastrand::u64(..)))
    }

    /// A new producer. Settings that conflict are an error.
    pub async fn producer(&self, config: ProducerConfig) -> Result<Producer> {
        self.backend.writer(config.resolve()?).await.map(Producer::new)
    }

    /// A new consumer, with nothing assigned. Settings that conflict are an error.
    pub async fn consumer(&self, config: ConsumerConfig) -> Result<Consumer> {
        config.check()?;
        Ok(Consumer::new(self.backend.reader(&config).await?, config))
    }

    /// Joins the config's group, which shares out the partitions of `topic`.
    #[doc(hidden)]
    pub async fn join(&self, config: ConsumerConfig, topic: &str) -> Result<Member> {
        Member::join(&*self.backend, config, topic).await
    }

    /// A client for topics, groups and transactions.
    pub fn admin(&self) -> Admin {
        Admin::new(self.backend.administrator())
    }

    /// Copies the built-in broker's data, as of one instant, into a new or empty directory, while the
    /// broker goes on. The copy holds all that was acknowledged before the call, and is a data directory.
    pub async fn back_up(&self, to: impl AsRef<Path>) -> Result<()> {
        self.backend.back_up(to.as_ref().into()).await
    }

    /// The wall clock in milliseconds since the Unix epoch. In memory it follows tokio's clock.
    #[doc(hidden)]
    pub fn now_ms(&self) -> i64 {
        self.backend.now_ms()
    }

    /// Whether the broker is in another process.
    #[doc(hidden)]
    pub fn is_remote(&self) -> bool {
        self.backend.is_remote()
    }

    /// A number that changes whenever any topic does, if the broker is in this process. It asks nothing.
    #[doc(hidden)]
    pub fn topics_version(&self) -> Option<u64> {
        self.backend.topics_version()
    }

    /// Stops the broker cleanly and unlocks its directory, even while other handles live. Their
    /// calls then fail, so flush or close producers first. A remote cluster itself goes on.
    pub async fn close(&self) -> Result<()> {
        self.backend.close().await
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Client").finish_non_exhaustive()
    }
}
