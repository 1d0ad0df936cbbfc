//! A small client of Kafka's protocol, which is all that the commands know of any broker.

pub mod acls;
mod api;
mod cluster;
mod connection;
mod error;
mod fetch;
pub mod groups;
mod leaders;
mod offsets;
mod partition;
mod producer;
mod settings;
pub mod topics;
pub mod transactions;

pub use cluster::Cluster;
pub use connection::Dialer;
pub use error::{Error, Result};
pub use fetch::{Fetched, fetch};
pub use offsets::{Extent, Isolation, Position, extents, resolve};
pub use partition::Partition;
pub use producer::Producer;
pub use settings::Settings;
