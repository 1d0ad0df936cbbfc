//! A sink for SQLite.

use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rusqlite::{Connection, ErrorCode, OptionalExtension, Transaction, TransactionBehavior};
use semel_operators::StepError;

use super::{Batch, Commit, Sink, sort_error};
use crate::support::blocking::Blocking;

const BUSY_TIMEOUT: Duration = Duration::from_secs(2);
const CREATE: &str =
    "CREATE TABLE IF NOT EXISTS semel_positions (sink TEXT PRIMARY KEY, position TEXT NOT NULL)";
const READ: &str = "SELECT position FROM semel_positions WHERE sink = ?1";
const INSERT: &str = "INSERT INTO semel_positions VALUES (?1, ?2) ON CONFLICT DO NOTHING";
const REPLACE: &str = "UPDATE semel_positions SET position = ?2 WHERE sink = ?1 AND position = ?3";

type Write<K, V> = dyn FnMut(&Transaction<'_>, &Batch<K, V>) -> Result<(), StepError> + Send;

/// Stores a topic in an SQLite database, with its position in the table `semel_positions`.
pub struct Sqlite<K, V> {
    path: PathBuf,
    setup: Arc<str>,
    open: Blocking<Open<K, V>>,
}

struct Open<K, V> {
    connection: Option<Connection>,
    write: Box<Write<K, V>>,
}

impl<K: Send + 'static, V: Send + 'static> Sqlite<K, V> {
    /// A sink for the database in this file, which is created if need be.
    ///
    /// `write` gets each batch and the open transaction, on a thread where it may block. It must not end
    /// the transaction, and what it does outside it may be repeated.
    pub fn new(
        path: impl Into<PathBuf>,
        write: impl FnMut(&Transaction<'_>, &Batch<K, V>) -> Result<(), StepError> + Send + 'static,
    ) -> Self {
        let open = Blocking::new(Open { connection: None, write: Box::new(write) });
        Self { path: path.into(), setup: "".into(), open }
    }

    /// Statements to run on each new connection, such as `CREATE TABLE IF NOT EXISTS`.
    #[must_use]
    pub fn setup(self, statements: impl AsRef<str>) -> Self {
        Self { setup: statements.as_ref().into(), ..self }
    }

    /// Runs `work` on the connection, which is closed if that fails.
    async fn connected<R: Send + 'static>(
        &mut self,
        work: impl FnOnce(&mut Connection, &mut Write<K, V>) -> Result<R, StepError> + Send + 'static,
    ) -> Result<R, StepError> {
        let (path, setup) = (self.path.clone(), self.setup.clone());
        let outcome = self.open.run(move |open| {
            let mut connection = match open.connection.take() {
                Some(connection) => connection,
                None => connect(path, &setup)?,
            };
            let result = work(&mut connection, &mut *open.write)?;
            open.connection = Some(connection);
            Ok(result)
        });
        outcome.await.map_err(|error| {
            let error = sort_error(error, will_pass);
            let transient = super::is_transient(&error);
            let message = format!("{}: {error}", self.path.display());
            if transient { StepError::try_again(message) } else { message.into() }
        })
    }
}

fn connect(path: PathBuf, setup: &str) -> Result<Connection, StepError> {
    // Absolute, so that a name such as `:memory:` is a file like any other.
    let connection = Connection::open(std::path::absolute(path)?)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    connection.execute_batch(setup)?;
    connection.execute_batch(CREATE)?;
    Ok(connection)
}

fn will_pass(error: &rusqlite::Error) -> bool {
    matches!(
        error.sqlite_error_code(),
        Some(
            ErrorCode::DatabaseBusy
                | ErrorCode::DiskFull
                | ErrorCode::SystemIoFailure
                | ErrorCode::FileLockingProtocolFailed
        )
    )
}

impl<K: Send + 'static, V: Send + 'static> Sink<K, V> for Sqlite<K, V> {
    async fn position(&mut self, sink: &str) -> Result<Option<String>, StepError> {
        let sink = sink.to_owned();
        self.connected(move |db, _| Ok(db.query_row(READ, [sink], |row| row.get(0)).optional()?))
            .await
    }

    async fn commit(&mut self, batch: Batch<K, V>) -> Result<Commit, StepError> {
        self.connected(move |db, write| {
            let transaction = db.transaction_with_behavior(TransactionBehavior::Immediate)?;
            let (sink, position) = (batch.sink(), batch.position());
            let changed = match batch.expected() {
                Some(expected) => transaction.execute(REPLACE, [sink, position, expected])?,
                None => transaction.execute(INSERT, [sink, position])?,
            };
            if changed == 0 {
                return Ok(Commit::Conflict);
            }
            if !batch.is_empty() {
                write(&transaction, &batch)?;
            }
            transaction.commit()?;
            Ok(Commit::Stored)
        })
        .await
    }
}

impl<K, V> fmt::Debug for Sqlite<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sqlite").field("path", &self.path).finish_non_exhaustive()
    }
}
