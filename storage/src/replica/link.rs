//! A place in a replica's chain.

use serde::{Deserialize, Serialize};

/// How much of which replica a data directory, or a base, holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    /// The replica's id, which its first object gives.
    pub replica: u128,
    /// The last object held. `None` until the replica is known to exist.
    pub(crate) last: Option<u64>,
    /// The first object not held.
    pub(crate) next: u64,
    /// The process that owned the replica at this place.
    pub(crate) writer: u128,
    /// How many commits came before.
    pub commits: u64,
    /// Their size.
    pub bytes: u64,
    /// When the last of them was made, on its writer's clock.
    pub time_ms: i64,
    /// The writer of the last of them may have acknowledged more, which the replica never got.
    pub may_lag: bool,
    /// The directory is that writer's, and its journal holds whatever that was.
    pub is_ahead: bool,
    /// The directory came from `semel restore`, and may go on without the replica.
    pub is_copy: bool,
}

impl Link {
    /// The place before the first object.
    pub fn start(replica: u128) -> Self {
        Self {
            replica,
            last: None,
            next: 0,
            writer: 0,
            commits: 0,
            bytes: 0,
            time_ms: 0,
            may_lag: false,
            is_ahead: false,
            is_copy: false,
        }
    }

    /// The same place, for a directory that came from `semel restore` or has joined its replica since.
    pub fn as_copy(self, is_copy: bool) -> Self {
        Self { is_copy, ..self }
    }

    /// The same place, for a directory that may or may not commit ahead of its replica.
    pub fn as_ahead(self, is_ahead: bool) -> Self {
        Self { is_ahead, ..self }
    }

    /// Whether one process owned the replica at both places.
    pub fn has_writer_of(&self, other: &Self) -> bool {
        self.writer == other.writer
    }

    /// Whether the replica is known to exist.
    pub fn has_begun(&self) -> bool {
        self.last.is_some()
    }

    /// Whether a change that the replica lacks would part the directory from it.
    pub fn is_binding(&self) -> bool {
        self.has_begun() && !self.is_copy
    }
}
