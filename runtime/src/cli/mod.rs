//! The standard flags, signals, logging and exit status for a job that is a program of its own.
//!
//! ```no_run
//! use semel::cli::JobArgs;
//! use semel::{Job, Text, Topic};
//!
//! fn main() -> std::process::ExitCode {
//!     let job = Job::new("shout");
//!     job.read(&Topic::<(), Text>::text("quiet"))
//!         .map(|line| line.to_uppercase())
//!         .write(&Topic::text("loud"));
//!     JobArgs::from_env().program(&job).run()
//! }
//! ```

mod args;
mod disk;
mod duration;
mod escape;
mod files;
mod http;
mod kafka;
#[cfg(feature = "listen")]
mod listen;
mod logs;
#[doc(hidden)]
pub mod process;
mod program;
mod registry;
mod replica;
mod size;
mod sources;

pub use args::JobArgs;
#[doc(hidden)]
pub use disk::DiskArgs;
pub use duration::parse_duration;
pub use escape::escaped;
pub use files::{FileArgs, FormatArgs};
#[doc(hidden)]
pub use http::HttpArgs;
#[doc(hidden)]
pub use kafka::{PASSWORD_VARIABLE, broker_address};
#[cfg(feature = "listen")]
#[doc(hidden)]
pub use listen::ListenArgs;
pub use process::stop_signal;
pub use program::Program;
pub use program::service::ServiceProgram;
pub use registry::RegistryArgs;
#[doc(hidden)]
pub use replica::ReplicaArgs;
