//! Turns Kafka's requests into the broker's, and its answers back. Each handler checks the client's
//! rights, since the broker itself trusts its callers.

pub(super) mod acls;
pub(super) mod cluster;
pub(super) mod consumer_groups;
pub(super) mod delete_topics;
pub(super) mod fetch;
pub(super) mod groups;
pub(super) mod list_offsets;
pub(super) mod log_dirs;
pub(super) mod membership;
pub(super) mod metadata;
mod names;
pub(super) mod offset_fetch;
pub(super) mod offsets;
pub(super) mod partitions;
pub(super) mod produce;
pub(super) mod replicas;
pub(super) mod sasl;
pub(super) mod settings;
pub(super) mod topics;
pub(super) mod transaction_admin;
pub(super) mod transactions;
