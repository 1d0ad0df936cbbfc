//! Moves a job's state through a file: to another number of shards, job id or broker.

mod export;
mod file;
mod import;

pub(super) use export::export;
pub use import::Import;
