//! Describes, resets, exports and imports a job without its code.

mod export;
mod file;
mod import;
mod job;
mod letters;
mod reset;

pub use import::Import;
pub use job::{InputInfo, StartFrom, StoreInfo, StoredJob};
pub use reset::Reset;
