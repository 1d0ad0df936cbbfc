//! The broker, through its public interface.

mod compound;
mod damage;
mod durability;
mod idempotence;
mod offsets;
mod power_cuts;
mod reading;
mod real_disk;
mod recovery;
mod support;
mod topics;
mod transactions;
