//! Record batches, partition logs and the journal behind Semel's broker.

pub mod batch;
mod checksum;
pub mod disk;
pub mod encoding;
pub mod error;
mod file_limit;
mod journal;
pub mod log;
pub mod replica;
pub mod state;
pub mod store;
