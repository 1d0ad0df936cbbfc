//! Record batches, partition logs and the journal behind Semel's broker.

pub mod batch;
pub mod state;
