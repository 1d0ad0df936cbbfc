//! Describes, resets, exports and imports a job without its code.

mod export;
mod file;
mod import;
mod job;

pub use import::Import;
pub use job::{InputInfo, StartFrom, StoreInfo, StoredJob};
