//! What a producer and its backends share.

mod buffer;
mod config;
mod delivery;
mod partitioner;
mod record;
mod routes;

pub use buffer::RecordBuffer;
pub(crate) use config::ProducerSettings;
pub use config::{Acks, ProducerConfig};
pub use delivery::{Delivered, Delivery};
pub(crate) use delivery::{Outcome, Promise};
pub use partitioner::partition_for_key;
pub use record::ProducerRecord;
pub(crate) use routes::{Destination, Routes};
