//! Following a replica that another process owns.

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
    start: Start,
}

impl Standby {
    /// It sends no request yet.
    pub async fn new(DirectoryConfig { dir, broker, replica }: DirectoryConfig) -> Result<Self> {
        let start = Start::of(replica)?;
        let replica = start.0.clone().ok_or_else(|| Error::config("a standby needs a replica"))?;
        let directory = blocking(|| Directory::create(dir)).await?.map_err(storage)?;
        Ok(Self { follower: Some(directory.with_config(broker).standby(replica)), start })
    }

    /// Tells, also during a call, whether the store is out of reach.
    pub fn outage_check(&self) -> impl Fn() -> bool + Send + Sync + use<> {
        let replica = self.start.0.clone();
        move || replica.as_ref().is_some_and(replica::ReplicaConfig::is_out_of_reach)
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
