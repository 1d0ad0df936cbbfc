//! Restoring a replica into a directory, and proving that this would work. Neither writes to it.

use semel_storage::replica::{Link, Origin, Replica, ReplicaError};
use semel_storage::store::Refill;

use super::ReplicaConfig;
use super::follower::Site;
use crate::OpenError;
use crate::maintenance::Directory;

/// What a replica can restore.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Restorable {
    /// The earliest time, in milliseconds since the Unix epoch.
    pub from_ms: i64,
    /// The time of its last commit.
    pub until_ms: i64,
    /// The size of the logs in its newest base.
    pub base_bytes: u64,
    /// How many commits follow that base.
    pub commits: u64,
}

impl Directory {
    /// Fills this directory, which must have no data, with a replica's commits up to a time or with
    /// all of them. Gives the time of the last. The replica's owner may go on running.
    ///
    /// Like a backup, the directory begins a new [branch](crate::api::History) at its first start.
    /// The exception is one that holds all commits and is started with the same replica.
    pub fn restore_from(&self, from: &ReplicaConfig, at_ms: Option<i64>) -> Result<i64, OpenError> {
        let (disk, replica) = (self.disk.clone(), &from.replica);
        let origin = origin(replica)?;
        let has_data = || OpenError::NotEmpty { dir: disk.root().into(), entry: MANIFEST.into() };
        let refill = Refill::begin(disk.clone())?.ok_or_else(has_data)?;
        let (config, now_ms) = (&self.config, self.clock.now_ms());
        let mut site = Site { disk, config, rng: config.rng(), now_ms };
        let mut follower =
            site.restore_marked(refill, (replica, &origin), at_ms.unwrap_or(i64::MAX))?;
        let link = follower.link();
        if at_ms.is_some() {
            follower.state.mark_as_set_back();
        }
        // With its place, it would catch up with the very commits that it was to leave out.
        follower.close(at_ms.is_none().then_some(link.as_copy(true)))?;
        Refill::unmark(&*self.disk)?;
        Ok(link.time_ms.max(origin.time_ms))
    }
}

const MANIFEST: &str = "semel.manifest";

impl ReplicaConfig {
    /// Reads and verifies every object that a restore of the last commit needs. This blocks.
    #[doc(hidden)]
    pub fn check(&self) -> Result<Restorable, OpenError> {
        let (replica, origin) = (&self.replica, origin(&self.replica)?);
        let (start, base_bytes) = match replica.base_for(&origin, i64::MAX)? {
            Some(base) => replica.verify(&origin, &base)?,
            None => (Link::start(origin.replica), 0),
        };
        let mut walk = replica.walk(start);
        while walk.next_commit()?.is_some() {}
        let (until_ms, commits) = (walk.link().time_ms, walk.link().commits - start.commits);
        Ok(Restorable { from_ms: replica.earliest_ms(&origin)?, until_ms, base_bytes, commits })
    }
}

fn origin(replica: &Replica) -> Result<Origin, ReplicaError> {
    replica.origin()?.ok_or_else(|| ReplicaError::Empty { url: replica.url() })
}
