//! Operator state on disk. Each slice is a cache of one changelog partition, never the only copy.
//!
//! ```
//! use semel_storage::state::{Changes, Lsm, Position, StateDb};
//!
//! # let dir = tempfile::tempdir()?;
//! let mut counts = Lsm::open(dir.path(), 8 << 20, 0)?.slice("counts-0")?;
//! let mut changes = Changes::default();
//! changes.push(b"tick", Some(b"2"));
//! counts.apply(changes, Some(Position { incarnation: 1, offset: 10, as_of_ms: 0 }))?;
//! assert_eq!(counts.get(b"tick")?, Some(b"2".to_vec()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod changes;
mod error;
mod lock;
mod lsm;
mod position;
#[cfg(feature = "sled")]
mod sled;
#[cfg(test)]
mod tests;

pub use changes::Changes;
pub use error::StateError;
pub use lsm::Lsm;
pub use position::Position;

#[cfg(feature = "sled")]
pub use self::sled::Sled;

/// A key and its value.
pub type Entry = (Vec<u8>, Vec<u8>);

/// A directory of state slices. It stays locked until it and all its slices are dropped.
pub trait StateDb: Send + Sync {
    /// The slice of this name, for one user at a time. A new or damaged one has no position.
    fn slice(&self, name: &str) -> Result<Box<dyn StateSlice>, StateError>;

    /// Deletes the slices that have none of these names. None of those may be in use.
    fn retain(&self, names: &[String]) -> Result<(), StateError>;

    /// How much of its cache it uses.
    fn cached_bytes(&self) -> usize;
}

/// An ordered map of bytes, with the changelog position that it reflects.
///
/// A read gives what was written, or an error. After an error, only [`clear`](Self::clear) makes the
/// slice fit to be written again.
pub trait StateSlice: Send {
    /// The position that it had when it was opened. Without one it must be cleared before any other use.
    fn opened_at(&self) -> Option<Position>;

    /// The value of `key`.
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, StateError>;

    /// Up to `limit` entries in key order, from `start` up to but without `end`.
    fn scan(
        &mut self,
        start: &[u8],
        end: Option<&[u8]>,
        limit: usize,
    ) -> Result<Vec<Entry>, StateError>;

    /// Makes the changes and replaces the position, all or nothing. `None` marks the slice as incomplete.
    ///
    /// The work may go on in the background. The next call then waits for it, and gets its error.
    fn apply(&mut self, changes: Changes, position: Option<Position>) -> Result<(), StateError>;

    /// Waits until every change is durable.
    fn settle(&mut self) -> Result<(), StateError>;

    /// Removes the position and every entry, durably.
    fn clear(&mut self) -> Result<(), StateError>;

    /// About how many entries it has, or zero if it cannot tell.
    fn entries(&self) -> usize;
}
