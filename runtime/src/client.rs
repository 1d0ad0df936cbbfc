//! The producer, consumer and admin clients, which need no job.
//!
//! ```
//! use semel::client::{Client, ConsumerConfig, NewTopic, ProducerConfig, ProducerRecord};
//!
//! # #[tokio::main(flavor = "current_thread")]
//! # async fn main() -> Result<(), semel::client::Error> {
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

#[doc(hidden)]
pub use semel_client::Standby;
#[doc(inline)]
pub use semel_client::{
    Acks, Action, Admin, Assignor, Client, Compression, Consumer, ConsumerConfig, ConsumerEvent,
    ConsumerRecord, Delivered, Delivery, DirectoryConfig, Error, ErrorKind, GroupInfo,
    GroupListing, GroupMetadata, GroupState, Header, HeldPartition, Hold, Isolation, MemberInfo,
    MissingOffset, NewTopic, Offsets, PartitionStorage, Producer, ProducerConfig, ProducerInfo,
    ProducerRecord, ReplicaConfig, TopicInfo, TopicPartition, TopicSetting, TransactionInfo,
    TransactionState, testing,
};
#[cfg(feature = "kafka")]
#[doc(inline)]
pub use semel_client::{KafkaConfig, OAuthToken};
#[cfg(feature = "listen")]
#[doc(inline)]
pub use semel_client::{ListenConfig, Listener};
