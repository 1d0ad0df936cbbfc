//! The connection that the sinks of one SQLite file share.

use std::any::Any;
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use parking_lot::Mutex;
use rusqlite::{Connection, ErrorCode, Transaction, TransactionBehavior};
use semel_operators::StepError;

use super::guarded::Guarded;
use crate::sink::Commit;
use crate::sink::fault::Fault;
use crate::sink::store::{Load, Move, Open, Place, Store, job_prefix};
use crate::support::blocking::Blocking;

const BUSY_TIMEOUT: Duration = Duration::from_secs(2);
const CREATE: &str =
    "CREATE TABLE IF NOT EXISTS semel_positions (sink TEXT PRIMARY KEY, position TEXT NOT NULL)";
const READ: &str =
    "SELECT sink, position FROM semel_positions WHERE substr(sink, 1, length(?1)) = ?1";
const INSERT: &str = "INSERT INTO semel_positions VALUES (?1, ?2) ON CONFLICT DO NOTHING";
const REPLACE: &str = "UPDATE semel_positions SET position = ?2 WHERE sink = ?1 AND position = ?3";
const FORGET: &str = "DELETE FROM semel_positions WHERE sink = ?1";

/// One sink's part.
pub(super) trait Writer: Send + 'static {
    /// Runs for each new connection. Says whether the sink must begin again at its topic's start.
    fn prepare(&mut self, _: &Transaction<'_>) -> Result<bool, StepError> {
        Ok(false)
    }

    fn write(&mut self, transaction: &Transaction<'_>, load: Load) -> Result<(), StepError>;
}

pub(super) struct Database {
    pub path: PathBuf,
    pub setups: Arc<[String]>,
    writers: Vec<Arc<Mutex<dyn Writer>>>,
    connection: Blocking<Option<Guarded>>,
}

impl Database {
    pub fn new(path: PathBuf, writer: impl Writer) -> Self {
        let writers = vec![Arc::new(Mutex::new(writer)) as _];
        Self { path, setups: [].into(), writers, connection: Blocking::new(None) }
    }

    /// Runs `work` outside any transaction, on a connection that is closed if that fails.
    async fn connected<R: Send + 'static>(
        &self,
        sinks: Vec<Arc<str>>,
        work: impl FnOnce(&Guarded) -> Result<R, StepError> + Send + 'static,
    ) -> Result<R, Fault> {
        let (path, setups, writers) =
            (self.path.clone(), self.setups.clone(), self.writers.clone());
        let outcome = self.connection.run(move |slot| {
            let guarded = match slot.take().filter(|it| it.connection.is_autocommit()) {
                Some(guarded) => guarded,
                None => connect(&path, &setups, sinks.iter().zip(&writers))?,
            };
            let result = work(&guarded)?;
            *slot = Some(guarded);
            Ok(result)
        });
        outcome.await.map_err(|error| self.sort(error))
    }

    async fn in_transaction(
        &self,
        work: impl FnOnce(&Guarded) -> Result<(), StepError> + Send + 'static,
    ) -> Result<(), Fault> {
        let closed = || StepError::try_again("the connection is closed");
        let outcome = self.connection.run(move |slot| work(slot.as_ref().ok_or_else(closed)?));
        outcome.await.map_err(|error| self.sort(error))
    }

    fn sort(&self, error: StepError) -> Fault {
        use ErrorCode::*;
        let mut fault = Fault::sort(error, |error: &rusqlite::Error, text| {
            match (error.sqlite_error_code(), error) {
                (
                    Some(DatabaseBusy | DiskFull | SystemIoFailure | FileLockingProtocolFailed),
                    _,
                ) => Fault::Passing(text),
                (Some(ConstraintViolation | TooBig | TypeMismatch), _) => Fault::Record(text),
                (Some(_), _)
                | (
                    _,
                    rusqlite::Error::SqlInputError { .. }
                    | rusqlite::Error::InvalidParameterCount(..),
                ) => Fault::Final(text),
                _ => Fault::Record(text),
            }
        });
        let (Fault::Passing(text) | Fault::Slow(text) | Fault::Record(text) | Fault::Final(text)) =
            &mut fault;
        *text = format!("{}: {text}", self.path.display());
        fault
    }
}

fn connect<'a>(
    path: &Path,
    setups: &[String],
    sinks: impl Iterator<Item = (&'a Arc<str>, &'a Arc<Mutex<dyn Writer>>)>,
) -> Result<Guarded, StepError> {
    // Absolute, so that a name such as `:memory:` is a file like any other.
    let mut connection = Connection::open(std::path::absolute(path)?)?;
    connection.busy_timeout(BUSY_TIMEOUT)?;
    setups.iter().try_for_each(|setup| connection.execute_batch(setup))?;
    connection.execute_batch(CREATE)?;
    let transaction = connection.transaction_with_behavior(TransactionBehavior::Deferred)?;
    for (sink, writer) in sinks {
        if writer.lock().prepare(&transaction)? {
            transaction.execute(FORGET, [&**sink])?;
        }
    }
    transaction.commit()?;
    Ok(Guarded::new(connection)?)
}

#[async_trait]
impl Store for Database {
    fn place(&self) -> Option<Place> {
        let path = std::path::absolute(&self.path).unwrap_or_else(|_| self.path.clone());
        let to_be = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
        let file = path.canonicalize().ok().or_else(to_be).unwrap_or_else(|| path.clone());
        Some(Place { database: format!("{file:?}"), session: String::new() })
    }

    fn absorb(&mut self, other: Box<dyn Store>) {
        let other = (other as Box<dyn Any>).downcast::<Self>().expect("it is in the same place");
        let setups = other.setups.iter().filter(|setup| !self.setups.contains(setup));
        self.setups = self.setups.iter().chain(setups).cloned().collect();
        self.writers.extend(other.writers);
        self.connection = other.connection;
    }

    async fn positions(&mut self, sinks: &[Arc<str>]) -> Result<BTreeMap<String, String>, Fault> {
        let prefix = job_prefix(sinks).to_owned();
        self.connected(sinks.into(), move |guarded| {
            let mut query = guarded.connection.prepare(READ)?;
            let rows = query.query_map([prefix], |row| Ok((row.get(0)?, row.get(1)?)))?;
            Ok(rows.collect::<Result<_, _>>()?)
        })
        .await
    }

    async fn begin<'a>(&'a mut self, moves: &[Move]) -> Result<Option<Box<dyn Open + 'a>>, Fault> {
        let (sinks, moves) = (moves.iter().map(|step| step.sink.clone()).collect(), moves.to_vec());
        let has_moved = self.connected(sinks, move |guarded| {
            guarded.begin()?;
            for Move { sink, expected, position } in moves {
                let changed = match expected {
                    Some(expected) => {
                        guarded.connection.execute(REPLACE, [&*sink, &position, &expected])
                    }
                    None => guarded.connection.execute(INSERT, [&*sink, &position]),
                };
                if changed? == 0 {
                    return Ok(false);
                }
            }
            Ok(true)
        });
        Ok(has_moved.await?.then(|| Box::new(Running(self)) as _))
    }

    async fn reset(&mut self) {
        let close = self.connection.run(|slot| {
            *slot = None;
            Ok(())
        });
        // Work that hangs keeps the connection, which the next call closes.
        let _ = tokio::time::timeout(BUSY_TIMEOUT, close).await;
    }
}

struct Running<'a>(&'a Database);

#[async_trait]
impl Open for Running<'_> {
    async fn write(&mut self, sink: usize, load: Load) -> Result<(), Fault> {
        let writer = self.0.writers[sink].clone();
        self.0.in_transaction(move |it| it.lend(|open| writer.lock().write(open, load))).await
    }

    async fn savepoint(&mut self, statements: &'static str) -> Result<(), Fault> {
        self.0.in_transaction(move |it| it.lend(|open| Ok(open.execute_batch(statements)?))).await
    }

    async fn commit(self: Box<Self>) -> Result<Commit, Fault> {
        self.0.in_transaction(|guarded| Ok(guarded.commit()?)).await.map(|()| Commit::Stored)
    }
}
