//! A directory that ran with a lag and did not stop cleanly, so that it may hold more than its replica.

use semel_storage::replica::{Link, Owner, Replica, Uploads, Walk};
use semel_storage::store::{Recovery, Unsent};

use super::follower::Follower;
use crate::OpenError;
use crate::state::State;

/// The chain, as far as it has been read, holds nothing that the directory lacks.
pub(super) struct Ahead {
    recovery: Recovery,
    state: State,
    replica: Replica,
    pub walk: Walk,
    unsent: Unsent,
    /// The directory's own place.
    start: Link,
}

/// How a directory that has data stands to its replica.
pub(super) enum Standing {
    Behind(Box<Follower>),
    Ahead(Box<Ahead>),
    /// Another owner has gone on without what only this directory has.
    Parted,
}

impl Ahead {
    pub fn new(mut recovery: Recovery, state: State, replica: &Replica, start: Link) -> Self {
        let (unsent, walk) = (recovery.take_unsent(), replica.walk(start));
        Self { recovery, state, replica: replica.clone(), walk, unsent, start }
    }

    /// Reads the chain to its end, and finds the directory's groups in it.
    pub fn compare(mut self) -> Result<Standing, OpenError> {
        let mut held = self.walk.link();
        while let Some(commit) = self.walk.next_commit()? {
            let is_foreign = !commit.link.has_writer_of(&self.start);
            if self.unsent.is_empty() && (is_foreign || commit.group.has_contents()) {
                let follower = Follower::new(self.recovery, self.state, &self.replica, held)?;
                return Ok(Standing::Behind(Box::new(follower)));
            }
            // A start that was cut short may have sent them too, under another id.
            if is_foreign && !commit.group.has_contents() || !self.unsent.settle(&commit.group) {
                return Ok(Standing::Parted);
            }
            held = commit.link;
        }
        Ok(Standing::Ahead(Box::new(self)))
    }

    /// Sends what the replica lacks, and stops cleanly. The walk must have ended with the owner's claim.
    pub fn send(mut self, owner: &Owner, lags: bool) -> Result<Link, OpenError> {
        let mut link = self.walk.link();
        if !self.unsent.is_empty() {
            let uploads = Uploads::new(self.replica, link);
            link = uploads.store_now(&self.unsent.merged(), owner.time_ms, false)?;
        }
        let link = link.as_ahead(lags);
        self.recovery.set_link(Some(link));
        self.recovery.finish(self.state.save())?.close(self.state.save())?;
        Ok(link)
    }
}
