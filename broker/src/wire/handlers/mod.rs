//! Turns Kafka's requests into the broker's, and its answers back.

pub(super) mod cluster;
pub(super) mod fetch;
pub(super) mod groups;
pub(super) mod list_offsets;
pub(super) mod membership;
pub(super) mod metadata;
mod names;
pub(super) mod offsets;
pub(super) mod partitions;
pub(super) mod produce;
pub(super) mod sasl;
pub(super) mod settings;
pub(super) mod topics;
pub(super) mod transaction_admin;
pub(super) mod transactions;
