//! Copies a topic to a database or to files, exactly once.
//!
//! A sink follows the committed records of a topic. It stores its position in the same transaction as
//! its rows, by compare-and-set. Start one with [`App::sink`](crate::App::sink).

mod batch;
mod csv;
mod driver;
mod fault;
mod fields;
mod files;
mod hold;
mod link;
mod outlet;
mod parting;
mod position;
#[cfg(feature = "postgres")]
mod postgres;
mod raw;
mod reader;
mod running;
mod setback;
#[cfg(feature = "sqlite")]
mod sqlite;
mod store;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
mod table;

use std::time::Duration;

use semel_operators::{StepError, Topic};

pub use batch::{Batch, Record};
pub use files::Files;
#[cfg(feature = "postgres")]
pub use postgres::{Postgres, Writing};
pub(crate) use running::{Planned, Sinks};
#[cfg(feature = "sqlite")]
pub use rusqlite;
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub use table::SqlTable;
#[cfg(feature = "postgres")]
pub use tokio_postgres;

/// A place that can store records together with a position, both or neither.
///
/// Return [`StepError::try_again`] when it is out of reach, or when a commit's outcome is unknown: the
/// position is then read again after a pause. Any other error from `commit` refuses one of the records, which
/// then follows the job's [`OnError`](crate::OnError). A call may be dropped at any `await`, and is after
/// 60 seconds.
pub trait Sink<K, V>: Send + 'static {
    /// The position that is stored for the sink of this name, if there is one. The name has only ASCII
    /// letters, digits, `.`, `_` and `-`.
    fn position(
        &mut self,
        sink: &str,
    ) -> impl Future<Output = Result<Option<String>, StepError>> + Send;

    /// In one atomic step: if the stored position is [`Batch::expected`], replaces it with
    /// [`Batch::position`] and stores the records, of which there may be none.
    fn commit(
        &mut self,
        batch: Batch<K, V>,
    ) -> impl Future<Output = Result<Commit, StepError>> + Send;

    /// How long to let records gather after a commit, unless more are waiting or the job is draining.
    fn interval(&self) -> Duration {
        Duration::ZERO
    }

    /// Lets a database take its sinks together.
    #[doc(hidden)]
    fn into_outlet(self, topic: &Topic<K, V>) -> Result<outlet::Outlet, crate::Error>
    where
        Self: Sized,
        K: Send + 'static,
        V: Send + 'static,
    {
        Ok(outlet::Outlet::of_sink(self, topic))
    }
}

/// How a [`Sink::commit`] ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Commit {
    /// The records and the position are stored.
    Stored,
    /// The stored position was not the expected one, and nothing was changed.
    Conflict,
}
