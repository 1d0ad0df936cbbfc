//! A data directory's copy in an object store.
//!
//! The *chain* is a run of numbered objects, each made by create-if-absent. A *base* is the whole
//! directory at one place in the chain. A directory holds its place as a [`Link`].

mod access;
mod base;
mod bucket;
mod chain;
mod error;
mod heartbeat;
mod link;
mod probe;

pub use access::{Replica, Traffic};
pub use base::{BaseLimits, BaseName, Bases, Keeper};
pub use bucket::{Bucket, BucketFaults, SimBucket};
pub use chain::{Commit, Origin, Owner, Uploads, Walk};
pub use error::ReplicaError;
pub use heartbeat::Heartbeat;
pub use link::Link;

/// The version of every object in a replica.
const FORMAT_VERSION: u32 = 1;
