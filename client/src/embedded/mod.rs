//! The backend for the built-in broker.

mod admin;
mod backend;
mod connection;
mod convert;
mod group;
mod host;
mod inspect;
mod producer;
mod reader;
mod transport;

pub(crate) use backend::Embedded;
pub use inspect::Fate;
pub(crate) use transport::{Reply, Transport};
