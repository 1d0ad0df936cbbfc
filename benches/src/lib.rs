//! Benchmarks for Semel.
