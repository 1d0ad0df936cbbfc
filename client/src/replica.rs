//! Where the built-in broker keeps a copy of its data.

use std::fmt;
use std::time::Duration;

use semel_broker::replica::{self, ReplicaError};

/// A copy of the built-in broker's data in an object store, which outlives the machine. It needs the
/// feature `replica`.
///
/// Nothing is acknowledged or shown before the replica has it. A start on an empty directory restores
/// the replica. Any start takes it over from the process that had it, which can write no more.
///
/// ```no_run
/// use semel_client::{Client, DirectoryConfig, ReplicaConfig};
///
/// # async fn run() -> Result<(), semel_client::Error> {
/// let replica = ReplicaConfig::new("s3://my-bucket/payments");
/// let client = Client::open_with(DirectoryConfig::new("data").replica(replica)).await?;
/// # Ok(()) }
/// ```
///
/// | the directory | the replica | a start |
/// | --- | --- | --- |
/// | is empty | does not exist | begins both |
/// | is empty | exists | restores it, and takes over |
/// | has data and never had a replica | does not exist | copies the directory there |
/// | belongs to the replica | exists | fetches the commits that it lacks, and takes over |
/// | belongs to the replica, and was stopped for longer than the history | exists | is refused |
/// | belongs to a replica | is not given, or does not exist | is refused |
/// | has other data, or commits that the replica has lost | exists | is refused |
///
/// A takeover depends on no clock. The former owner cannot learn of it while it cannot reach the store. A Kafka
/// producer that retries across a takeover writes each record once. An owner whose replica has been deleted stops
/// within a few seconds of its next commit.
#[derive(Clone)]
#[must_use = "a config does nothing until a broker is opened with it"]
pub struct ReplicaConfig {
    url: String,
    write_interval: Option<Duration>,
    history: Option<Duration>,
    lag: Duration,
}

impl ReplicaConfig {
    /// The replica at `s3://bucket/prefix`, `gs://bucket/prefix`, `az://container/prefix` or `file:///path`.
    /// A store's keys and settings come from the usual `AWS_*`, `GOOGLE_*` or `AZURE_*` environment variables.
    pub fn new(url: impl Into<String>) -> Self {
        Self { url: url.into(), write_interval: None, history: None, lag: Duration::ZERO }
    }

    /// The average time between two writes to the store under constant load. A shorter one lowers
    /// latency and raises the bill. The default is 100 ms, and the most is 10 s.
    pub fn write_interval(self, interval: Duration) -> Self {
        Self { write_interval: Some(interval), ..self }
    }

    /// Acknowledges and shows writes before the replica has them, so that losing the disk loses the writes
    /// of at most this long. Writes wait while the replica is further behind. Sinks and calls always wait
    /// for it. The default is zero.
    pub fn lag(self, lag: Duration) -> Self {
        Self { lag, ..self }
    }

    /// How far back a restore can go. The default is a day.
    pub fn history(self, history: Duration) -> Self {
        Self { history: Some(history), ..self }
    }

    pub(crate) fn resolve(&self) -> Result<replica::ReplicaConfig, ReplicaError> {
        let config = replica::ReplicaConfig::new(&self.url)?.lag(self.lag);
        let config = self.history.into_iter().fold(config, replica::ReplicaConfig::history);
        Ok(self.write_interval.into_iter().fold(config, replica::ReplicaConfig::write_interval))
    }
}

/// A URL that is refused may hold a key.
impl fmt::Debug for ReplicaConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut shown = f.debug_struct("ReplicaConfig");
        shown.field("write_interval", &self.write_interval).field("history", &self.history);
        shown.field("lag", &self.lag).finish_non_exhaustive()
    }
}
