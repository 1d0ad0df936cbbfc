//! The broker, through its public interface.

mod real_disk;
mod support;
