//! Reading records.

mod batch;
mod config;
mod cursors;
mod handle;
mod record;

pub use batch::{FetchedBatch, FetchedRecords};
pub use config::{ConsumerConfig, Isolation, MissingOffset};
pub use handle::Consumer;
pub use record::{ConsumerRecord, Header};
