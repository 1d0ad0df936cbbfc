//! The broker, through its public interface.

mod cleaning;
mod compound;
mod damage;
mod durability;
mod groups;
mod idempotence;
mod offsets;
mod operator;
mod power_cuts;
mod reading;
mod real_disk;
mod recovery;
mod support;
mod topics;
mod transactions;
