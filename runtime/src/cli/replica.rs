use std::fmt;
use std::time::Duration;

use clap::Args;
use semel_client::ReplicaConfig;

use super::parse_duration;

/// The flags that give the built-in broker a replica. [`JobArgs`](super::JobArgs) has them.
#[derive(Args, Clone)]
#[command(about = None, long_about = None, next_help_heading = "Replica options")]
pub struct ReplicaArgs {
    /// Keep every commit in s3://BUCKET/PREFIX, gs://, az:// or file:///PATH, and restore an empty --data-dir from it
    #[arg(long, value_name = "URL")]
    replica: Option<String>,

    /// Acknowledge before the upload, and lose at most this much with the disk [default: lose nothing]
    #[arg(long, value_name = "TIME", requires = "replica", value_parser = parse_duration)]
    replica_lag: Option<Duration>,

    /// The average time between writes to the replica under constant load [default: 100ms]
    #[arg(long, value_name = "TIME", requires = "replica", value_parser = parse_duration)]
    replica_interval: Option<Duration>,

    /// How far back `semel restore --at` can go [default: 1day]
    #[arg(long, value_name = "TIME", requires = "replica", value_parser = parse_duration)]
    replica_history: Option<Duration>,
}

impl ReplicaArgs {
    /// The replica, if one was given.
    pub fn config(&self) -> Option<ReplicaConfig> {
        let config =
            ReplicaConfig::new(self.replica.as_ref()?).lag(self.replica_lag.unwrap_or_default());
        let config = self.replica_interval.into_iter().fold(config, ReplicaConfig::write_interval);
        Some(self.replica_history.into_iter().fold(config, ReplicaConfig::history))
    }
}

impl fmt::Debug for ReplicaArgs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.config().fmt(f)
    }
}
