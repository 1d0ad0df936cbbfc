//! Writing records.

mod buffer;
mod config;
mod delivery;
mod handle;
mod partitioner;
mod record;
mod routes;

pub use buffer::RecordBuffer;
pub(crate) use config::ProducerSettings;
pub use config::{Acks, ProducerConfig};
pub use delivery::{Delivered, Delivery};
pub(crate) use delivery::{Outcome, Promise};
pub use handle::Producer;
pub use partitioner::partition_for_key;
pub use record::ProducerRecord;
pub(crate) use routes::{Destination, Routes};
