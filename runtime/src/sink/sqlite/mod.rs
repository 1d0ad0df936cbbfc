//! A sink for SQLite.

mod database;
mod guarded;
mod table;

use std::fmt;
use std::path::PathBuf;

use rusqlite::Transaction;
use semel_operators::{StepError, Topic};

use super::outlet::Outlet;
use super::store::{Load, alone, unload};
use super::{Batch, Commit, Sink, SqlTable};
use crate::Error;
use database::{Database, Writer};

type Write<K, V> = dyn FnMut(&Transaction<'_>, &Batch<K, V>) -> Result<(), StepError> + Send;

/// Stores a topic in an SQLite database, with its position in the table `semel_positions`.
///
/// A job's sinks for the same file share one connection, and commit together.
pub struct Sqlite<K, V> {
    database: Database,
    types: std::marker::PhantomData<fn(K, V)>,
}

impl<K: Send + 'static, V: Send + 'static> Sqlite<K, V> {
    /// A sink for the database in this file, which is created if need be.
    ///
    /// `write` gets each batch and the open transaction, on a thread where it may block. The transaction
    /// can take several batches. `write` must not end it, and what it does outside it may be repeated.
    pub fn new(
        path: impl Into<PathBuf>,
        write: impl FnMut(&Transaction<'_>, &Batch<K, V>) -> Result<(), StepError> + Send + 'static,
    ) -> Self {
        let write: Box<Write<K, V>> = Box::new(write);
        Self { database: Database::new(path.into(), write), types: std::marker::PhantomData }
    }

    /// A sink that keeps a row for each key in the table of this name, with no SQL of yours.
    pub fn table(path: impl Into<PathBuf>, name: &str) -> SqlTable<K, V> {
        let path = path.into();
        SqlTable::new(
            name,
            Box::new(move |schema| {
                Ok(Box::new(Database::new(path.clone(), table::Table::new(schema))))
            }),
        )
    }

    /// Statements to run on each new connection, such as `CREATE TABLE IF NOT EXISTS`.
    #[must_use]
    pub fn setup(mut self, statements: impl AsRef<str>) -> Self {
        self.database.setups = [statements.as_ref().into()].into();
        self
    }
}

impl<K: 'static, V: 'static> Writer for Box<Write<K, V>> {
    fn write(&mut self, transaction: &Transaction<'_>, load: Load) -> Result<(), StepError> {
        self(transaction, &unload(load))
    }
}

impl<K: Send + 'static, V: Send + 'static> Sink<K, V> for Sqlite<K, V> {
    async fn position(&mut self, sink: &str) -> Result<Option<String>, StepError> {
        alone::position(&mut self.database, sink).await
    }

    async fn commit(&mut self, batch: Batch<K, V>) -> Result<Commit, StepError> {
        let step = batch.step.clone();
        alone::commit(&mut self.database, step, (!batch.is_empty()).then(|| Box::new(batch) as _))
            .await
    }

    fn into_outlet(self, topic: &Topic<K, V>) -> Result<Outlet, Error> {
        Ok(Outlet::of_batches(self.database, topic))
    }
}

impl<K, V> fmt::Debug for Sqlite<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sqlite").field("path", &self.database.path).finish_non_exhaustive()
    }
}
