//! The example programs, as real processes on real files.

mod full_disk;
mod kills;
mod metering;
mod models;
mod payments;
mod running;
mod sessions;
#[cfg(feature = "sqlite")]
mod sqlite;
mod support;
mod usage;
mod word_count;
