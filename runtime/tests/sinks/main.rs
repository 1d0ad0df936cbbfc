//! Sinks, through the public API.

mod driver;
mod files;
mod support;
