//! Runs the `semel` program as a user would.

mod acls;
mod consume;
mod dead_letters;
mod faults;
mod groups;
mod jobs;
mod produce;
mod recovery;
#[cfg(feature = "registry")]
mod registry;
mod replica;
mod security;
mod state;
mod support;
mod topics;
mod transactions;
mod usage;
