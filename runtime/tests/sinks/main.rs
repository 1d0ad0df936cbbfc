//! Sinks, through the public API.

mod driver;
mod files;
mod monitor;
mod replica;
mod support;
