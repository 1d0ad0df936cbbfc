//! Semel's producer, consumer and admin clients.
//!
//! ```
//! use semel_client::{Client, ConsumerConfig, NewTopic, ProducerConfig, ProducerRecord};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), semel_client::Error> {
//! let client = Client::in_memory();
//! let topic = client.admin().create_topic(NewTopic::new("greetings")).await?;
//!
//! let producer = client.producer(ProducerConfig::new()).await?;
//! producer.send(ProducerRecord::new("greetings").value("hello")).await?;
//! producer.flush().await?;
//!
//! let mut consumer = client.consumer(ConsumerConfig::new()).await?;
//! consumer.assign(topic.topic_partitions()).await?;
//! assert_eq!(consumer.recv().await?.value.unwrap(), "hello");
//! # Ok(()) }
//! ```

mod admin;
mod backend;
mod client;
mod consumer;
mod directory;
mod embedded;
mod error;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "listen")]
mod listen;
mod offsets;
mod producer;
pub mod testing;
mod topic;

pub use admin::{
    Admin, GroupInfo, GroupListing, GroupState, HeldPartition, Hold, MemberInfo, PartitionStorage,
    ProducerInfo, TransactionInfo, TransactionState,
};
pub use bytes::Bytes;
pub use client::Client;
pub use consumer::{
    Assignor, Consumer, ConsumerConfig, ConsumerEvent, ConsumerRecord, GroupMetadata, Header,
    Isolation, MissingOffset,
};
#[doc(hidden)]
pub use consumer::{FetchedBatch, FetchedRecords, Member, MemberChange};
pub use directory::DirectoryConfig;
#[doc(hidden)]
pub use embedded::Fate;
pub use error::{Action, Error, ErrorKind};
#[cfg(feature = "kafka")]
pub use kafka::{KafkaConfig, OAuthToken};
pub use offsets::Offsets;
pub use producer::{Acks, Delivered, Delivery, Producer, ProducerConfig, ProducerRecord};
#[doc(hidden)]
pub use producer::{RecordBuffer, partition_for_key};
#[cfg(feature = "listen")]
pub use semel_broker::wire::{ListenConfig, Listener};
#[doc(hidden)]
pub use semel_broker::{DiskReadings, Histogram, Readings as BrokerReadings};
pub use semel_storage::batch::Compression;
#[doc(hidden)]
pub use semel_storage::batch::{Headers, RecordRef};
pub use topic::{NewTopic, TopicInfo, TopicPartition, TopicSetting};
