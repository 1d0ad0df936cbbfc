//! Where a replica is, and how it is kept.

use std::sync::Arc;
use std::time::Duration;

use semel_storage::replica::{BaseLimits, Bucket, Replica, ReplicaError};

/// A replica's place and settings. None of it is stored, so it may differ at each start.
#[derive(Clone, Debug)]
#[must_use = "a config does nothing until a broker is opened with it"]
pub struct ReplicaConfig {
    pub(crate) replica: Replica,
    pub(crate) write_interval: Duration,
    pub(crate) lag: Option<Duration>,
    pub(crate) limits: BaseLimits,
    pub(crate) standby_growth_bytes: u64,
}

impl ReplicaConfig {
    /// The replica at a URL such as `s3://bucket/prefix`. It reads the store's usual environment
    /// variables. No request is sent yet.
    pub fn new(url: &str) -> Result<Self, ReplicaError> {
        Replica::at(url).map(Self::of)
    }

    /// A replica in any store.
    #[doc(hidden)]
    pub fn on(bucket: Arc<dyn Bucket>) -> Self {
        Self::of(Replica::on(bucket))
    }

    fn of(replica: Replica) -> Self {
        Self {
            replica,
            write_interval: Duration::from_millis(100),
            lag: None,
            limits: BaseLimits::default(),
            standby_growth_bytes: 1 << 30,
        }
    }

    /// Sets the average time between two commits under constant load. Each commit is one paid
    /// request, and a write may wait this long for its turn. The default is 100 ms, and the most is 10 s.
    pub fn write_interval(mut self, interval: Duration) -> Self {
        self.write_interval = interval.min(Duration::from_secs(10));
        self
    }

    /// Answers requests before the replica has them, as long as it lacks nothing older than this.
    /// Zero, the default, loses nothing.
    pub fn lag(mut self, lag: Duration) -> Self {
        self.lag = Some(lag).filter(|lag| lag.as_millis() > 0);
        self
    }

    /// Sets how far back a restore can go. The default is a day.
    pub fn history(mut self, history: Duration) -> Self {
        self.limits.history = history;
        self
    }

    /// Makes a start with this config or a clone of it fail soon.
    pub fn cancel(&self) {
        self.replica.cancel();
    }

    /// Where it is.
    pub fn url(&self) -> String {
        self.replica.url()
    }

    /// Whether the last few requests with this config or a clone of it have failed.
    pub fn is_out_of_reach(&self) -> bool {
        self.replica.traffic().failures_in_a_row > 1
    }

    /// Sets the least that a standby's directory grows by before it is replaced.
    #[doc(hidden)]
    pub fn standby_growth_bytes(mut self, bytes: u64) -> Self {
        self.standby_growth_bytes = bytes;
        self
    }

    /// Sets after how many commits a base is due, and the size of a pack.
    #[doc(hidden)]
    pub fn small_bases(mut self, commits: u64, pack_bytes: usize) -> Self {
        (self.limits.commits, self.limits.pack_bytes) = (commits, pack_bytes.max(1));
        self
    }
}
