//! Semel's producer, consumer and admin clients.
//!
//! Programs use them through `semel::client`. Only that is a stable API.

mod address;
mod admin;
mod ahead;
mod backend;
mod backoff;
mod client;
mod consumer;
mod directory;
mod embedded;
mod error;
mod info;
mod inspect;
#[cfg(feature = "kafka")]
mod kafka;
#[cfg(feature = "listen")]
mod listen;
mod offsets;
mod producer;
mod reading;
mod replica;
mod standby;
pub mod testing;
mod topic;
mod writing;

#[doc(hidden)]
pub use address::Address;
pub use admin::Admin;
#[doc(hidden)]
pub use backoff::Backoff;
pub use bytes::Bytes;
pub use client::Client;
pub use consumer::{Consumer, ConsumerEvent};
#[doc(hidden)]
pub use consumer::{Member, MemberChange};
pub use directory::DirectoryConfig;
pub use error::{Action, Error, ErrorKind};
pub use info::{
    GroupInfo, GroupListing, GroupState, HeldPartition, Hold, MemberInfo, PartitionStorage,
    ProducerInfo, TransactionInfo, TransactionState,
};
#[doc(hidden)]
pub use inspect::Fate;
#[cfg(feature = "kafka")]
pub use kafka::{KafkaConfig, OAuthToken};
pub use offsets::Offsets;
pub use producer::Producer;
pub use reading::{
    Assignor, ConsumerConfig, ConsumerRecord, GroupMetadata, Header, Isolation, MissingOffset,
};
#[doc(hidden)]
pub use reading::{FetchedBatch, FetchedRecords};
pub use replica::ReplicaConfig;
#[cfg(feature = "listen")]
pub use semel_broker::wire::{ListenConfig, Listener};
#[doc(hidden)]
pub use semel_broker::{DiskReadings, Histogram, Readings as BrokerReadings};
pub use semel_storage::batch::Compression;
#[doc(hidden)]
pub use semel_storage::batch::{Headers, RecordRef};
#[doc(hidden)]
pub use standby::{Standby, StandbyWatch};
pub use topic::{NewTopic, TopicInfo, TopicPartition, TopicSetting};
pub use writing::{Acks, Delivered, Delivery, ProducerConfig, ProducerRecord};
#[doc(hidden)]
pub use writing::{RecordBuffer, partition_for_key};
