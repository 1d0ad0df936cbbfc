//! Copies a topic to a database or to files, exactly once.
//!
//! A sink follows the committed records of a topic. It stores its position in the same transaction as
//! its rows, by compare-and-set. Start one with [`App::sink`](crate::App::sink).

mod batch;
mod cells;
mod driver;
mod files;
mod hold;
mod parting;
mod position;
#[cfg(feature = "postgres")]
mod postgres;
mod reader;
mod running;
mod setback;
#[cfg(feature = "sqlite")]
mod sqlite;

use std::time::Duration;

use semel_operators::StepError;

pub use batch::{Batch, Record};
pub use files::Files;
#[cfg(feature = "postgres")]
pub use postgres::{Postgres, Writing};
pub(crate) use running::{Planned, Sinks};
#[cfg(feature = "sqlite")]
pub use rusqlite;
#[cfg(feature = "sqlite")]
pub use sqlite::Sqlite;
#[cfg(feature = "postgres")]
pub use tokio_postgres;

/// A place that can store records together with a position, both or neither.
///
/// Return [`StepError::try_again`] when it is out of reach, or when a commit's outcome is unknown: the
/// position is then read again after a pause. Any other error stops the job. A call may be dropped at any
/// `await`, and is after 60 seconds.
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

/// Turns an error into one to try again, if it or one of its sources is an `E` that will pass.
fn sort_error<E: std::error::Error + 'static>(
    error: StepError,
    will_pass: impl Fn(&E) -> bool,
) -> StepError {
    if is_transient(&error) {
        return error;
    }
    let error = error.into_inner();
    let first: &(dyn std::error::Error + 'static) = &*error;
    let mut chain = std::iter::successors(Some(first), |error| (*error).source());
    match chain.find_map(|error| error.downcast_ref::<E>()).is_some_and(will_pass) {
        true => StepError::try_again(error),
        false => error.into(),
    }
}

fn is_transient(error: &StepError) -> bool {
    semel_operators::engine::cause(error) == semel_operators::engine::Cause::Transient
}
