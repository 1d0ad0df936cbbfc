//! The typed API that describes a job. Nothing here runs a record.

mod aggregates;
mod correctable;
mod event_time;
mod foreign_joins;
mod job;
mod keyed;
mod keyed_steps;
mod lookup;
mod ranked;
mod read;
mod regrouped;
mod routed;
mod stream;
mod stream_joins;
mod table;
mod table_joins;
mod unkeyed;
mod windowed;

pub use correctable::Correctable;
pub use job::Job;
pub use keyed::Keyed;
pub use regrouped::Regrouped;
pub use stream::Stream;
pub use stream_joins::JoinWindow;
pub use table::Table;
pub use windowed::{Fixed, Merging, Windowed};
