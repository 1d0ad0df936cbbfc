//! Sinks, through the public API.

mod driver;
mod failovers;
mod files;
mod monitor;
mod replica;
mod support;
