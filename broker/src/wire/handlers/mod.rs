//! Turns Kafka's requests into the broker's, and its answers back.

pub(super) mod cluster;
pub(super) mod fetch;
pub(super) mod list_offsets;
pub(super) mod metadata;
pub(super) mod offsets;
pub(super) mod produce;
pub(super) mod sasl;
pub(super) mod topics;
pub(super) mod transactions;
