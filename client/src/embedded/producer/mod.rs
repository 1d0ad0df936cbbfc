//! The producer for the built-in broker.
//!
//! `plain` and `transactional` are protocols without I/O: records, replies and the time go in,
//! and requests come out. `driver` is the task that runs one, and `writer` the callers' side.

mod driver;
mod lane;
mod plain;
mod protocol;
mod queue;
mod step;
mod transactional;
mod writer;

pub(super) use writer::EmbeddedWriter;
