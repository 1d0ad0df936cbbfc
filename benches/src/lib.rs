//! What the benchmarks share: seeded inputs, the limits to compare with, and a broker on a real disk.

pub mod bare;
pub mod rig;
pub mod workload;
