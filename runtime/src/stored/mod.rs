//! Reads, copies, resets and rewinds what a job has stored, mostly without its code.

pub(crate) mod entries;
mod export;
mod file;
mod follow;
mod import;
mod job;
pub(crate) mod json;
mod letters;
pub(crate) mod republish;
mod reset;
pub(crate) mod reshard;
mod rewind;
mod route;
pub(crate) mod savepoints;
pub(crate) mod state;
mod survey;
pub(crate) mod switch;

pub use import::Import;
pub use job::{InputInfo, StartFrom, StoreInfo, StoredJob};
pub use reset::Reset;
pub use rewind::{Repeat, Rewind, RewindPlan};
pub use savepoints::Savepoint;
