//! The backend for Apache Kafka and for a remote Semel broker, on librdkafka.
//!
//! Nothing here blocks tokio: a call to librdkafka that can wait runs on a thread of its own, or
//! is answered through a queue that such a thread serves.

mod admin;
mod backend;
mod cluster;
mod config;
mod fault;
mod fetch;
mod groups;
mod keys;
mod member;
mod native;
mod oauth;
mod offsets;
mod producer;
mod reader;
mod settings;
mod topics;

pub use config::KafkaConfig;
pub use oauth::OAuthToken;
