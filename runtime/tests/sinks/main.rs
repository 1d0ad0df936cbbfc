//! Sinks, through the public API.

mod driver;
mod failovers;
mod files;
mod monitor;
#[cfg(feature = "postgres")]
mod postgres;
mod refusals;
mod replica;
#[cfg(feature = "sqlite")]
mod sqlite;
mod support;
