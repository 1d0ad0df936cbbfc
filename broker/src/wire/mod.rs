//! Serves a [`Broker`](crate::Broker) to Kafka clients.
//!
//! A [`Listener`] accepts sockets and hands them to a [`Server`], which reads requests, finds
//! each one's handler in the table of APIs, and writes the replies in order.

mod auth;
mod budget;
mod config;
mod connection;
mod error;
mod handlers;
mod listener;
mod patterns;
mod protocol;
mod resources;
mod server;
mod table;
mod tls;
mod validators;

pub use config::ListenConfig;
pub use error::ListenError;
pub use listener::{Entrance, Listener};
pub use server::Server;
#[doc(hidden)]
pub use table::parse_request;
