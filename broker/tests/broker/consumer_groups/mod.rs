//! Groups of the consumer protocol, in which the broker assigns.

mod limits;
mod mixed;
mod moves;
mod offsets;
mod restarts;
mod seeds;
mod static_members;
pub mod support;
