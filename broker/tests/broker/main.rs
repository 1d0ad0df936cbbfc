//! The broker, through its public interface.

mod acls;
mod backup;
mod cleaning;
mod compound;
mod consumer_groups;
mod damage;
mod durability;
mod full_disk;
mod groups;
mod idempotence;
mod meddled;
mod offsets;
mod operator;
mod power_cuts;
mod reading;
mod real_disk;
mod recovery;
mod replica;
mod salvage;
mod support;
mod topics;
mod transactions;
