//! Example jobs for Semel, written as a user would write them.
//!
//! The pipelines are here so that tests and benchmarks can run them; the programs are in `src/bin`.

pub mod payments;
pub mod word_count;
