//! Codecs for topics behind a Confluent-compatible schema registry.
//!
//! Programs use this crate as `semel::registry`. A codec never waits for the network: it answers from
//! what the [`Registry`] has fetched, or asks for it and has the round run again.

#![cfg(feature = "client")]
#![cfg_attr(
    not(all(feature = "avro", feature = "json-schema", feature = "protobuf")),
    allow(dead_code, unused)
)]

#[cfg(feature = "fake")]
#[doc(hidden)]
pub mod fake;

mod any_format;
#[cfg(feature = "avro")]
mod avro;
mod client;
mod declared;
mod frame;
mod from_json;
#[cfg(feature = "json-schema")]
mod json_schema;
mod memo;
mod number;
#[cfg(feature = "protobuf")]
mod protobuf;
mod schema;

pub use any_format::AnyFormat;
#[cfg(feature = "avro")]
pub use avro::Avro;
pub use client::{ConfigError, Registry, RegistryConfig};
#[doc(hidden)]
pub use from_json::{FromJson, Written};
#[cfg(feature = "json-schema")]
pub use json_schema::JsonSchema;
#[cfg(feature = "protobuf")]
pub use protobuf::Protobuf;
#[doc(hidden)]
pub use schema::Format;
pub use schema::{Schema, Subject};
