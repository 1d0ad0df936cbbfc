//! Semel under its own simulator, and the simulator as a user meets it.

mod seeds;
mod usage;
mod workloads;
