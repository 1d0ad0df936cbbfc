//! The clients against the real broker, on a simulated disk and virtual time.

mod admin;
mod config;
mod consumer;
mod guarantees;
mod idempotence;
mod jobs;
mod producer;
mod random;
mod rig;
mod transactions;
