//! Semel's built-in durable broker.

pub mod api;
