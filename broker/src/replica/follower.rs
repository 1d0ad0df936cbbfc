//! A data directory that takes its commits from the chain.

use std::sync::Arc;

use fastrand::Rng;
use semel_storage::disk::Disk;
use semel_storage::replica::{BaseName, Commit, Link, Origin, Owner, Replica, ReplicaError, Walk};
use semel_storage::store::{Group, Recovery, Refill, Store};

use crate::state::State;
use crate::{BrokerConfig, OpenError};

/// How often a restore begins again because its base was deleted under it.
const MAX_RESTORES: usize = 5;

/// Commits are gathered up to this size, so that catching up does not cost a sync for each.
const GATHERED_BYTES: usize = 4 << 20;

pub(super) struct Follower {
    store: Store,
    pub state: State,
    replica: Replica,
    pub walk: Walk,
    /// What the state has taken in, and the store has not.
    gathered: Group,
}

/// What it takes to open a directory.
pub(super) struct Site<'a> {
    pub disk: Arc<dyn Disk>,
    pub config: &'a BrokerConfig,
    pub rng: Rng,
    pub now_ms: i64,
}

impl Site<'_> {
    pub fn recover(&mut self) -> Result<(Recovery, State), OpenError> {
        let recovery =
            Recovery::with_unsent(self.disk.clone(), self.config.for_store(self.rng.u64(..)))?;
        let state = State::restore(&recovery, self.config.clone(), self.rng.fork(), self.now_ms)?;
        Ok((recovery, state))
    }

    /// Fills the directory, which has no data, with all commits.
    pub fn restore(
        &mut self,
        refill: Refill,
        from: (&Replica, &Origin),
    ) -> Result<Follower, OpenError> {
        let follower = self.restore_marked(refill, from, i64::MAX)?;
        Refill::unmark(&*self.disk).map(|()| follower)
    }

    /// The same up to a time, and leaves it marked as half restored.
    pub fn restore_marked(
        &mut self,
        refill: Refill,
        (replica, origin): (&Replica, &Origin),
        at_ms: i64,
    ) -> Result<Follower, OpenError> {
        let (mut refill, mut restores) = (refill, 0);
        loop {
            let base = replica.base_for(origin, at_ms)?;
            let error = match self.restore_from(refill, (replica, origin), base, at_ms) {
                Ok(follower) => return Ok(follower),
                Err(error) => error,
            };
            // The owner deletes old objects whoever reads them, and has then made a newer base.
            restores += 1;
            let is_gone = matches!(
                error,
                OpenError::Replica(ReplicaError::Missing { .. } | ReplicaError::Outrun { .. })
            );
            if !is_gone || restores == MAX_RESTORES || replica.base_for(origin, at_ms)? == base {
                return Err(error);
            }
            refill = Refill::begin(self.disk.clone())?.ok_or(error)?;
        }
    }

    fn restore_from(
        &mut self,
        refill: Refill,
        (replica, origin): (&Replica, &Origin),
        base: Option<BaseName>,
        at_ms: i64,
    ) -> Result<Follower, OpenError> {
        match base {
            Some(base) => replica.download(origin, &base, refill)?,
            None => refill.leave_empty()?,
        }
        let (recovery, mut state) = self.recover()?;
        if recovery.catalog.is_none() {
            state.name_cluster(origin.replica);
        }
        // Another process may have had the directory since it was unlocked.
        let link =
            recovery.link().or(recovery.catalog.is_none().then(|| Link::start(origin.replica)));
        let link = link.filter(|it| it.replica == origin.replica);
        let link = link.ok_or_else(|| OpenError::Locked { dir: self.disk.root().into() })?;
        let mut follower = Follower::new(recovery, state, replica, link)?;
        match follower.catch_up(at_ms) {
            Ok(()) => Ok(follower),
            // A directory that stops short must not pass for the restored data.
            Err(error) => follower.discard().and(Err(error)),
        }
    }
}

impl Follower {
    /// Goes on from `link`, which becomes the directory's place.
    pub fn new(
        mut recovery: Recovery,
        state: State,
        replica: &Replica,
        link: Link,
    ) -> Result<Self, OpenError> {
        let link = link.as_ahead(false);
        recovery.set_link(Some(link));
        let store = recovery.finish(state.save())?;
        let (replica, walk) = (replica.clone(), replica.walk(link));
        Ok(Self { store, state, replica, walk, gathered: Group::default() })
    }

    /// Takes in the chain to its end, or up to its first commit after a time.
    pub fn catch_up(&mut self, until_ms: i64) -> Result<(), OpenError> {
        while let Some(commit) = self.walk.next_commit()? {
            if commit.link.time_ms > until_ms {
                return self.write();
            }
            self.take(commit)?;
        }
        self.rest()
    }

    /// Takes in what has come, and lists nothing while nothing comes. It cannot tell a hole.
    pub fn poll(&mut self) -> Result<(), OpenError> {
        while let Some(commit) = self.walk.poll()? {
            self.take(commit)?;
        }
        self.rest()
    }

    /// Claims the end of the chain, unless the chain has grown. Says whether it did.
    pub fn claim_if_quiet(&mut self, owner: &Owner) -> Result<bool, OpenError> {
        let before = self.link();
        self.catch_up(i64::MAX)?;
        Ok(self.link() == before && self.walk.claim(owner)?)
    }

    fn rest(&mut self) -> Result<(), OpenError> {
        if self.walk.link() != self.link() {
            self.gathered.link(self.walk.link());
        }
        self.write()
    }

    fn take(&mut self, Commit { mut group, link }: Commit) -> Result<(), OpenError> {
        let followed = self.state.follow(&mut group, link.time_ms);
        followed.map_err(|reason| self.replica.misfit(&link, reason))?;
        self.gathered.extend(&group);
        self.gathered.link(link);
        if self.gathered.bytes() >= GATHERED_BYTES { self.write() } else { Ok(()) }
    }

    fn write(&mut self) -> Result<(), OpenError> {
        let group = std::mem::take(&mut self.gathered);
        if !self.store.accepts(&group) {
            let reason = "it, or a commit shortly before it, names a log that does not exist";
            return Err(self.replica.misfit(&self.walk.link(), reason).into());
        }
        self.store.commit(&group)?;
        match self.store.checkpoint_is_due() {
            true => self.store.checkpoint(self.state.save()),
            false => Ok(()),
        }
    }

    /// The directory's place.
    pub fn link(&self) -> Link {
        self.store.link().expect("it was given one")
    }

    /// Empties the directory.
    pub fn discard(self) -> Result<(), OpenError> {
        self.store.discard()
    }

    pub fn close_in_place(self) -> Result<(), OpenError> {
        let link = self.link();
        self.close(Some(link))
    }

    /// Stops cleanly, with this as the directory's place.
    pub fn close(mut self, link: Option<Link>) -> Result<(), OpenError> {
        assert!(self.gathered.is_empty(), "the state would be ahead of the logs");
        self.store.set_link(link);
        self.store.close(self.state.save())
    }
}
