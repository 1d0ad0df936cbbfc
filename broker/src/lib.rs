//! Semel's built-in durable broker: Kafka's partitions, idempotent producers, transactions and
//! group offsets, in one process and one directory.
//!
//! ```
//! use semel_broker::api::{CreateTopicRequest, TopicConfig};
//! use semel_broker::{Broker, BrokerConfig};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), Box<dyn std::error::Error>> {
//! # let dir = tempfile::tempdir()?;
//! let broker = Broker::open(&dir, BrokerConfig::default())?;
//! let orders =
//!     CreateTopicRequest { name: "orders".into(), partitions: 4, config: TopicConfig::default() };
//! assert_eq!(broker.call(orders).await?.partitions, 4);
//! broker.close()?;
//! # Ok(())
//! # }
//! ```

pub mod api;
mod broker;
mod cleaner;
mod config;
mod engine;
mod inspect;
pub mod maintenance;
mod readings;
pub mod replica;
mod reply;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod simulation;
mod state;
mod view;
#[cfg(feature = "listen")]
pub mod wire;

pub use broker::Broker;
pub use config::{BrokerConfig, Driver};
pub use readings::{DiskReadings, Histogram, Readings, ReplicaReadings};
pub use reply::Reply;
pub use semel_storage::error::StorageError as OpenError;
