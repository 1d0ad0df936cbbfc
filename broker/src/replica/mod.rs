//! Keeping a data directory's copy in an object store, and getting it back.
//!
//! A group is stored in the replica first, and written to the directory only then. So the directory
//! never holds anything that the replica lacks, and any directory can catch up from the chain.
//! The exception is a directory that runs with a lag, and may be ahead.

mod ahead;
mod config;
mod follower;
mod join;
mod restore;
mod standby;

pub use semel_storage::replica::{ReplicaError, Traffic};

pub use self::config::ReplicaConfig;
pub(crate) use self::join::{Joined, check_current, join};
pub use self::restore::Restorable;
pub use self::standby::{Standby, Turn};
