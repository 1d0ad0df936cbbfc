//! A base's name, which says all that is needed to choose among bases.

use std::fmt;

use crate::replica::error::Result;
use crate::replica::{Link, Origin, Replica, ReplicaError};

const FOLDER: &str = "bases";

/// Names a base.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct BaseName {
    /// The first object of the chain that it does not hold.
    pub(in crate::replica) next: u64,
    pub(in crate::replica) commits: u64,
    /// The time of its last commit.
    pub time_ms: i64,
    /// The `next` of the base whose packs it uses, or 0.
    pub(super) parent: u64,
}

/// A replica's bases, oldest first.
pub struct Bases(pub(super) Vec<BaseName>);

impl BaseName {
    fn parse(name: &str) -> Option<Self> {
        let mut fields = name.strip_prefix(FOLDER)?.strip_prefix('/')?.split('_');
        let (next, commits) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        let (time_ms, parent) = (fields.next()?.parse().ok()?, fields.next()?.parse().ok()?);
        Some(Self { next, commits, time_ms, parent }).filter(|it| it.to_string() == name)
    }
}

impl fmt::Display for BaseName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { next, commits, time_ms, parent } = self;
        write!(f, "{FOLDER}/{next:020}_{commits}_{time_ms}_{parent}")
    }
}

impl Bases {
    /// The oldest that holds more than so many commits.
    pub(in crate::replica) fn first_beyond(&self, commits: u64) -> Option<BaseName> {
        self.0.iter().find(|base| base.commits > commits).copied()
    }

    fn oldest(&self) -> Option<BaseName> {
        self.0.first().copied()
    }

    pub(in crate::replica) fn newest(&self) -> Option<BaseName> {
        self.0.last().copied()
    }
}

impl Replica {
    /// Lists its bases.
    pub fn bases(&self) -> Result<Bases> {
        let listed = self.list_all(FOLDER)?;
        Ok(Bases(listed.iter().filter_map(|(name, _)| BaseName::parse(name)).collect()))
    }

    /// The earliest time that can be restored.
    pub fn earliest_ms(&self, origin: &Origin) -> Result<i64> {
        match (self.has_first_commit(origin), self.bases()?.oldest()) {
            (Err(error @ ReplicaError::Request { .. }), _) => Err(error),
            (Ok(false) | Err(_), Some(base)) => Ok(base.time_ms),
            _ => Ok(origin.time_ms),
        }
    }

    /// The base to restore this time from, or `None` for the chain's beginning.
    pub fn base_for(&self, origin: &Origin, at_ms: i64) -> Result<Option<BaseName>> {
        let bases = self.bases()?;
        if let Some(base) = bases.0.iter().rfind(|base| base.time_ms <= at_ms) {
            return Ok(Some(*base));
        }
        let from_ms = match bases.oldest() {
            Some(base) if !self.has_first_commit(origin)? => base.time_ms,
            None if !origin.began_empty => {
                return Err(ReplicaError::Unfinished { url: self.url() });
            }
            _ if origin.time_ms <= at_ms => return Ok(None),
            _ => origin.time_ms,
        };
        Err(ReplicaError::TooEarly { url: self.url(), from_ms })
    }

    /// Whether the chain can still give everything without a base.
    fn has_first_commit(&self, origin: &Origin) -> Result<bool> {
        if !origin.began_empty {
            return Ok(false);
        }
        match self.walk(Link::start(origin.replica)).next_commit() {
            Err(ReplicaError::Outrun { .. }) => Ok(false),
            first => first.map(|_| true),
        }
    }
}
