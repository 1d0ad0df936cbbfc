//! Codecs for topics behind a Confluent-compatible schema registry.
//!
//! Each format has a feature: `avro`, `protobuf` and `json-schema`. A job registers the schemas of its
//! outputs before it starts, and fetches the others as records name them.

#[cfg(feature = "avro")]
#[doc(inline)]
pub use semel_registry::Avro;
#[cfg(feature = "json-schema")]
#[doc(inline)]
pub use semel_registry::JsonSchema;
#[cfg(feature = "protobuf")]
#[doc(inline)]
pub use semel_registry::Protobuf;
#[doc(inline)]
pub use semel_registry::{AnyFormat, ConfigError, Registry, RegistryConfig, Schema, Subject};
