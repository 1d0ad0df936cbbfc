//! Bases: the whole directory at one place in the chain, which bounds the time to restore.
//!
//! A base describes the directory, and *packs* hold its segments. A pack is a row of *runs*, each
//! some whole batches of one segment. Later bases go on using a pack while enough of it is live.

mod download;
mod format;
mod keeper;
mod name;
mod packing;
mod prune;

pub use keeper::{BaseLimits, Keeper};
pub use name::{BaseName, Bases};
