//! Operator state on disk. Each slice is a cache of one changelog partition, never the only copy.
//!
//! ```
//! use semel_storage::state::{Position, StateDb};
//!
//! # let dir = tempfile::tempdir()?;
//! let db = StateDb::open(dir.path(), 8 << 20)?;
//! let counts = db.slice("counts-0");
//! let position = Position { incarnation: 1, offset: 10, as_of_ms: 0 };
//! counts.apply([(&b"tick"[..], Some(&b"2"[..]))], Some(position))?;
//! assert_eq!(counts.get(b"tick")?, Some(b"2".to_vec()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod db;
mod error;
mod slice;
#[cfg(test)]
mod tests;

pub use db::StateDb;
pub use error::StateError;
pub use slice::{Position, StateSlice};
