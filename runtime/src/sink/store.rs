//! What the driver writes to: a database that several sinks share, or any other single sink.

use std::any::Any;
use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::Commit;
use super::fault::Fault;

/// Decoded records, in the type that their sink's part of the store takes.
pub(super) type Load = Box<dyn Any + Send>;

pub(super) fn unload<T: 'static>(load: Load) -> T {
    *load.downcast().expect("a sink's decoder and its writer are made together")
}

/// The compare-and-set of one sink's position.
#[derive(Clone, Debug)]
pub(super) struct Move {
    pub sink: Arc<str>,
    pub expected: Option<String>,
    pub position: String,
}

/// Sinks in the same place share a connection and its transactions.
#[derive(Clone, PartialEq)]
pub(super) struct Place {
    pub database: String,
    /// What else their connections must have in common.
    pub session: String,
}

/// Lists of sinks and of moves are in the order in which the sinks joined.
#[async_trait]
pub(super) trait Store: Any + Send {
    /// Only a database has one.
    fn place(&self) -> Option<Place> {
        None
    }

    /// Takes in the sink of another store in the same place.
    fn absorb(&mut self, _other: Box<dyn Store>) {}

    fn interval(&self) -> Duration {
        Duration::ZERO
    }

    /// The positions of these sinks. A database adds those of the job's other sinks.
    async fn positions(&mut self, sinks: &[Arc<str>]) -> Result<BTreeMap<String, String>, Fault>;

    /// `None` if a position is not the expected one.
    async fn begin<'a>(&'a mut self, moves: &[Move]) -> Result<Option<Box<dyn Open + 'a>>, Fault>;

    /// Ends a transaction that was not committed.
    async fn reset(&mut self) {}
}

/// A transaction.
#[async_trait]
pub(super) trait Open: Send {
    async fn write(&mut self, sink: usize, load: Load) -> Result<(), Fault>;

    /// Only a database is asked for this.
    async fn savepoint(&mut self, _statements: &'static str) -> Result<(), Fault> {
        Ok(())
    }

    async fn commit(self: Box<Self>) -> Result<Commit, Fault>;
}

/// [`Sink`](super::Sink) for a database, for when a sink of the user's wraps it.
#[cfg(any(feature = "postgres", feature = "sqlite"))]
pub(super) mod alone {
    use semel_operators::StepError;

    use super::{Commit, Fault, Load, Move, Store};

    pub async fn position(store: &mut dyn Store, sink: &str) -> Result<Option<String>, StepError> {
        Ok(store.positions(&[sink.into()]).await.map_err(Fault::into_error)?.remove(sink))
    }

    pub async fn commit(
        store: &mut dyn Store,
        step: Move,
        load: Option<Load>,
    ) -> Result<Commit, StepError> {
        let transaction = async {
            let Some(mut open) = store.begin(&[step]).await? else { return Ok(Commit::Conflict) };
            if let Some(load) = load {
                open.write(0, load).await?;
            }
            open.commit().await
        };
        let outcome = transaction.await;
        if !matches!(outcome, Ok(Commit::Stored)) {
            store.reset().await;
        }
        outcome.map_err(Fault::into_error)
    }
}

/// What the names of all sinks of a job begin with.
pub(super) fn job_prefix(sinks: &[Arc<str>]) -> &str {
    sinks.first().and_then(|name| Some(&name[..=name.rfind('.')?])).unwrap_or_default()
}
