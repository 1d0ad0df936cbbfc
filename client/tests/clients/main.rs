//! The clients against the real broker, on a simulated disk and virtual time.

mod admin;
mod config;
mod consumer;
mod groups;
mod guarantees;
mod idempotence;
mod jobs;
mod producer;
mod random;
mod random_groups;
mod rig;
mod transactions;
