//! Semel's built-in durable broker.
