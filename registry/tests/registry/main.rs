//! The codecs and the client, against a registry in this process. `interop` has real ones.

mod avro;
mod client;
mod from_json;
mod jobs;
mod json_schema;
mod protobuf;
mod support;
