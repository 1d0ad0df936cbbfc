//! Retention, compaction and expiry.

mod compaction;
mod expiry;
mod gaps;
mod holds;
mod many_keys;
mod overlap;
mod retention;
pub mod support;
mod timestamps;
