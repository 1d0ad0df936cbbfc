//! Tests a job without a disk, a thread or a real clock. It needs the cargo feature `testing`.
//!
//! A [`TestDriver`] runs the real runtime on the real broker, in memory. So topics have several
//! partitions, keys are spread over shards, and a crash loses what a power cut would. A
//! [`Simulation`] runs a job under many seeds of faults, and compares the results.
//!
//! ```
//! use std::time::Duration;
//!
//! use semel::testing::TestDriver;
//! use semel::{Clock, Job, Text, Topic};
//!
//! let (orders, fresh) = (Topic::<Text, u32>::text("orders"), Topic::text("fresh"));
//! let job = Job::new("example");
//! job.read_keyed(&orders).deduplicate("seen", Clock::Wall, Duration::from_secs(60)).write(&fresh);
//!
//! let mut test = TestDriver::start(&job)?;
//! test.send(&orders, "a".into(), 1)?;
//! test.restart()?;
//! test.send(&orders, "a".into(), 2)?;
//! test.advance(Duration::from_secs(61))?;
//! test.send(&orders, "a".into(), 3)?;
//! assert_eq!(test.read(&fresh)?, [("a".into(), 1), ("a".into(), 3)]);
//! # Ok::<_, semel::Error>(())
//! ```

mod driver;
mod letters;
mod records;
mod rig;
mod simulation;

pub use driver::TestDriver;
pub use records::{DeadLetter, Input, LateRecord, Output};
#[doc(hidden)]
pub use simulation::Operation;
pub use simulation::{Failure, Outcome, Report, Simulation};
