//! Following a replica that another process owns.

use std::sync::Arc;
use std::time::Duration;

use semel_broker::maintenance::Directory;
use semel_broker::replica::{self, Turn};

use crate::directory::DirectoryConfig;
use crate::embedded::{Start, blocking, convert, storage};
use crate::error::{Error, Result};
use crate::offsets::Offsets;

/// Keeps a data directory up to date from its replica until that has no living owner. Dropping it,
/// or one of its calls, ends that.
pub struct Standby {
    /// Away on another thread during a call.
    follower: Option<replica::Standby>,
    _start: Start,
    watch: StandbyWatch,
}

/// Tells how a [`Standby`] is doing, also during its calls.
#[derive(Clone)]
pub struct StandbyWatch {
    replica: replica::ReplicaConfig,
    silence: Arc<dyn Fn() -> Option<Duration> + Send + Sync>,
}

impl StandbyWatch {
    /// Where the replica is.
    pub fn url(&self) -> String {
        self.replica.url()
    }

    /// Whether the store is out of reach.
    pub fn is_cut_off(&self) -> bool {
        self.replica.is_out_of_reach()
    }

    /// For how long nothing has shown that the owner lives; `None` until the standby has caught up.
    pub fn silence(&self) -> Option<Duration> {
        (self.silence)()
    }
}

impl Standby {
    /// It sends no request yet.
    pub async fn new(DirectoryConfig { dir, broker, replica }: DirectoryConfig) -> Result<Self> {
        let start = Start::of(replica)?;
        let replica = start.0.clone().ok_or_else(|| Error::config("a standby needs a replica"))?;
        let directory = blocking(|| Directory::create(dir)).await?.map_err(storage)?;
        let follower = directory.with_config(broker).standby(replica.clone());
        let watch = StandbyWatch { replica, silence: Arc::new(follower.silence_check()) };
        Ok(Self { follower: Some(follower), _start: start, watch })
    }

    /// For a monitor.
    pub fn watch(&self) -> StandbyWatch {
        self.watch.clone()
    }

    /// Gives `None` when it is time to open the directory. If it `rests`, it also returns now and then
    /// while the owner lives, with the ends of the partitions in which no transaction is open. The
    /// directory can then be read until the next call.
    pub async fn follow(&mut self, rests: bool) -> Result<Option<Offsets>> {
        let mut follower =
            self.follower.take().ok_or_else(|| Error::misuse("the standby has ended"))?;
        let (turn, follower) = blocking(move || (follower.follow(rests), follower)).await?;
        self.follower = Some(follower);
        let Turn::Recess(ends) = turn.map_err(storage)? else { return Ok(None) };
        Ok(Some(ends.into_iter().map(|(at, end)| (convert::own_partition(at), end)).collect()))
    }
}
