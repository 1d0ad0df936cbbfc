//! What the benchmarks share: seeded inputs, the Nexmark queries, the limits to compare with, and a broker
//! on a real disk.

pub mod bare;
pub mod nexmark;
pub mod rig;
pub mod workload;
