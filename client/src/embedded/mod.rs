//! The backend for the built-in broker.

mod admin;
mod backend;
mod connection;
pub(crate) mod convert;
mod group;
mod host;
mod producer;
mod reader;
mod transport;

pub(crate) use backend::Embedded;
pub(crate) use host::{Start, blocking, storage};
pub(crate) use transport::{Reply, Transport};
