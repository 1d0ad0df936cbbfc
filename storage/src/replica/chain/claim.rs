//! Becoming a replica's owner.

use super::object::{Header, Kind};
use super::{Origin, WINDOW, Walk, name};
use crate::replica::error::Result;
use crate::replica::{Link, Replica};

/// A process that wants to own a replica.
#[derive(Clone, Copy, Debug)]
pub struct Owner {
    /// No other process, and no other start of this one, may have the same.
    pub id: u128,
    /// When it began to ask.
    pub time_ms: i64,
}

impl Owner {
    fn claim(&self, replica: &Replica, kind: Kind, id: u128, number: u64) -> Result<bool> {
        let Self { id: writer, time_ms } = *self;
        let header =
            Header { kind, replica: id, writer, number, commits: 0, stored_before: 0, time_ms };
        replica.create(&name(number), &header.seal(|_| ()))
    }
}

impl Replica {
    /// Begins the replica with this id, unless another process has begun one. Gives either's origin.
    pub fn begin(&self, id: u128, owner: &Owner, is_empty: bool) -> Result<Origin> {
        let kind = if is_empty { Kind::BeginEmpty } else { Kind::BeginWithData };
        owner.claim(self, kind, id, 0)?;
        self.origin()?.ok_or_else(|| self.missing(&name(0)))
    }
}

impl Walk {
    /// Claims the place at which the chain ends, and says whether that was free.
    pub fn claim(&self, owner: &Owner) -> Result<bool> {
        owner.claim(&self.replica, Kind::Claim, self.link.replica, self.link.next)
    }

    /// As [`claim`](Self::claim), even against an owner that is busy. Reading on shows who has won.
    pub fn insist(&self, owner: &Owner) -> Result<()> {
        let Link { replica: id, next, .. } = self.link;
        if !self.claim(owner)? {
            // A busy owner would win every race for the next name. This stops it when it gets
            // there, and is near enough for any earlier claim to jump over.
            owner.claim(&self.replica, Kind::Claim, id, next.saturating_add(WINDOW - 1))?;
        }
        Ok(())
    }

    /// Whether the last claim that was read is this owner's.
    ///
    /// [`next_commit`](Self::next_commit) must have found the chain's end since. A process that slept
    /// before it claimed may have found the name free only because the object was deleted for its age.
    pub fn is_owned_by(&self, owner: &Owner) -> bool {
        self.link.writer == owner.id
    }
}
