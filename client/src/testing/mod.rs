//! Faults on purpose, for tests of code that uses the clients.
//!
//! ```
//! use semel_client::testing::{Fault, Faults, Target};
//! use semel_client::{Client, NewTopic, ProducerConfig, ProducerRecord};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), semel_client::Error> {
//! let faults = Faults::new();
//! let client = faults.wrap(&Client::in_memory())?;
//! client.admin().create_topic(NewTopic::new("orders")).await?;
//! let producer = client.producer(ProducerConfig::new()).await?;
//!
//! faults.inject(Target::Write, Fault::LoseReply);
//! let delivered = producer.send(ProducerRecord::new("orders").value("tea")).await?.await?;
//! assert_eq!((faults.seen(Target::Write), delivered.offset), (2, Some(0)));
//! # Ok(()) }
//! ```

mod fault;
mod faults;
#[cfg(feature = "simulation")]
#[doc(hidden)]
pub mod machine;
mod simulation;
mod transport;

pub use fault::{Fault, Target};
pub use faults::Faults;
pub use simulation::{in_memory, power_cut, syncs};
