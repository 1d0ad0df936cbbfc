//! The typed API that describes a job. Nothing here runs a record.

mod job;
mod keyed;
mod stream;
mod table;

pub use job::Job;
pub use keyed::Keyed;
pub use stream::Stream;
pub use table::Table;
