//! Semel under its own simulator, and the simulator as a user meets it.

mod findings;
mod seeds;
mod usage;
mod workloads;
