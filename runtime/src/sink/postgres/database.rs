//! The connection that the sinks of one PostgreSQL database share.
//!
//! A pooler may give each transaction another session, so no statement has a name and no setting
//! outlives its transaction.

use std::any::Any;
use std::collections::BTreeMap;
use std::error::Error as _;
use std::sync::Arc;

use async_trait::async_trait;
use futures::future::{BoxFuture, join, join_all};
use semel_operators::StepError;
use tokio_postgres::error::SqlState;
use tokio_postgres::types::{Type, WrongType};
use tokio_postgres::{Error, Transaction};

use crate::postgres::{Address, Session, will_pass};
use crate::sink::Commit;
use crate::sink::fault::Fault;
use crate::sink::store::{Load, Move, Open, Place, Store, job_prefix};

/// Ends the transaction of a writer that hangs, whose locks would keep the others out.
const LIMIT: &str = "SET LOCAL idle_in_transaction_session_timeout = '30s'";
/// `CREATE TABLE IF NOT EXISTS` can fail when two run at once. The key is "semel" in ASCII.
const LOCK_SETUP: &str = "SELECT pg_advisory_xact_lock(495622841708)";
const EXISTS: &str = "SELECT to_regclass('semel_positions') IS NOT NULL";
const CREATE: &str =
    "CREATE TABLE IF NOT EXISTS semel_positions (sink text PRIMARY KEY, position text NOT NULL)";
const READ: &str = "SELECT sink, position FROM semel_positions WHERE left(sink, length($1)) = $1";
const INSERT: &str = "INSERT INTO semel_positions VALUES ($1, $2) ON CONFLICT DO NOTHING";
const REPLACE: &str = "UPDATE semel_positions SET position = $2 WHERE sink = $1 AND position = $3";
const FORGET: &str = "DELETE FROM semel_positions WHERE sink = $1";
/// After an error that a writer ignored, COMMIT alone would roll back and report success.
const COMMIT: &str = "SELECT; COMMIT";

type Connect = dyn Fn(Address) -> BoxFuture<'static, Result<Session, Error>> + Send;

/// One sink's part.
#[async_trait]
pub(super) trait Writer: Send {
    /// Runs for each new connection. Says whether the sink must begin again at its topic's start.
    async fn prepare(&mut self, _: &Transaction<'_>) -> Result<bool, StepError> {
        Ok(false)
    }

    async fn write(&mut self, transaction: &Transaction<'_>, load: Load) -> Result<(), StepError>;
}

pub(super) struct Database {
    pub address: Address,
    /// The user's own way to connect.
    pub connect: Option<Box<Connect>>,
    pub setups: Vec<String>,
    pub writers: Vec<Box<dyn Writer>>,
    session: Option<Session>,
    /// Cleared for the time of a call, so that one which fails or is dropped costs the session.
    is_sound: bool,
}

impl Database {
    pub fn new(address: Address) -> Self {
        let (connect, setups, writers, session) = Default::default();
        Self { address, connect, setups, writers, session, is_sound: false }
    }

    async fn take_session(&mut self, sinks: &[Arc<str>]) -> Result<Session, StepError> {
        let is_sound = std::mem::take(&mut self.is_sound);
        if let Some(session) = self.session.take().filter(|it| is_sound && !it.client.is_closed()) {
            return Ok(session);
        }
        let own = self.connect.as_ref().map(|connect| connect(self.address.clone()));
        let mut session = match own {
            Some(connecting) => connecting.await?,
            None => self.address.connect().await?,
        };
        let transaction = session.client.transaction().await?;
        transaction.batch_execute(&format!("{LIMIT}; {LOCK_SETUP}")).await?;
        for setup in &self.setups {
            transaction.batch_execute(setup).await?;
        }
        // Asked first, because creating takes a right even if the table is there.
        if !transaction.query_typed_one(EXISTS, &[]).await?.try_get::<_, bool>(0)? {
            transaction.batch_execute(CREATE).await?;
        }
        for (index, sink) in sinks.iter().enumerate() {
            if self.writers[index].prepare(&transaction).await? {
                transaction.execute_typed(FORGET, &[(&&**sink, Type::TEXT)]).await?;
            }
        }
        transaction.commit().await?;
        Ok(session)
    }

    async fn read(&mut self, sinks: &[Arc<str>]) -> Result<BTreeMap<String, String>, StepError> {
        let session = self.take_session(sinks).await?;
        let rows = session.client.query_typed(READ, &[(&job_prefix(sinks), Type::TEXT)]).await?;
        (self.session, self.is_sound) = (Some(session), true);
        rows.iter().map(|row| Ok((row.try_get(0)?, row.try_get(1)?))).collect()
    }

    async fn open(&mut self, moves: &[Move]) -> Result<Option<Running<'_>>, StepError> {
        let sinks = Vec::from_iter(moves.iter().map(|step| step.sink.clone()));
        let session = self.take_session(&sinks).await?;
        let transaction = self.session.insert(session).client.transaction().await?;
        // Before the rows, and in one order: a second writer waits here, and never meets the first one's.
        let mut moves = Vec::from_iter(moves);
        moves.sort_by_key(|step| &step.sink);
        let swaps =
            join_all(Vec::from_iter(moves.into_iter().map(|step| swap(&transaction, step))));
        let (limited, swapped) = join(transaction.batch_execute(LIMIT), swaps).await;
        limited?;
        if swapped.into_iter().collect::<Result<Vec<_>, _>>()?.contains(&0) {
            return Ok(None);
        }
        Ok(Some(Running { transaction, writers: &mut self.writers, is_sound: &mut self.is_sound }))
    }
}

async fn swap(transaction: &Transaction<'_>, step: &Move) -> Result<u64, Error> {
    let (sink, position) = (&&*step.sink, &step.position);
    match &step.expected {
        Some(expected) => {
            let values =
                [(sink as _, Type::TEXT), (position as _, Type::TEXT), (expected as _, Type::TEXT)];
            transaction.execute_typed(REPLACE, &values).await
        }
        None => {
            transaction.execute_typed(INSERT, &[(sink, Type::TEXT), (position, Type::TEXT)]).await
        }
    }
}

#[async_trait]
impl Store for Database {
    fn place(&self) -> Option<Place> {
        let (config, mode) = (self.address.config(), self.address.mode());
        let database = (config.get_hosts(), config.get_ports(), config.get_dbname());
        let settings = Vec::from_iter(self.setups.iter().flat_map(|setup| settings(setup)));
        // A config shows all but its password.
        let session = format!("{:?}", (config, mode, self.connect.is_some(), settings));
        Some(Place { database: format!("{database:?}"), session })
    }

    fn absorb(&mut self, other: Box<dyn Store>) {
        let other = (other as Box<dyn Any>).downcast::<Self>().expect("it is in the same place");
        self.writers.extend(other.writers);
        let setups =
            Vec::from_iter(other.setups.into_iter().filter(|it| !self.setups.contains(it)));
        self.setups.extend(setups);
        self.session = None;
    }

    async fn positions(&mut self, sinks: &[Arc<str>]) -> Result<BTreeMap<String, String>, Fault> {
        self.read(sinks).await.map_err(sort)
    }

    async fn begin<'a>(&'a mut self, moves: &[Move]) -> Result<Option<Box<dyn Open + 'a>>, Fault> {
        Ok(self.open(moves).await.map_err(sort)?.map(|running| Box::new(running) as _))
    }

    async fn reset(&mut self) {
        self.session = None;
    }
}

/// The statements of a setup that may change a setting. Another sink's `search_path` would hide this one's
/// tables and its position.
fn settings(setup: &str) -> Vec<String> {
    let lines = Vec::from_iter(setup.lines().filter(|line| !line.trim_start().starts_with("--")));
    let text = lines.join("\n");
    let sets = |statement: &&str| {
        let statement = statement.to_lowercase();
        let start = statement.rsplit("*/").next().unwrap_or_default().trim_start();
        start.starts_with("set")
            || ["search_path", "set_config"].iter().any(|it| statement.contains(it))
    };
    text.split(';').map(str::trim).filter(sets).map(String::from).collect()
}

struct Running<'a> {
    transaction: Transaction<'a>,
    writers: &'a mut [Box<dyn Writer>],
    is_sound: &'a mut bool,
}

#[async_trait]
impl Open for Running<'_> {
    async fn write(&mut self, sink: usize, load: Load) -> Result<(), Fault> {
        self.writers[sink].write(&self.transaction, load).await.map_err(sort)
    }

    async fn savepoint(&mut self, statements: &'static str) -> Result<(), Fault> {
        self.transaction.batch_execute(statements).await.map_err(sort)
    }

    async fn commit(self: Box<Self>) -> Result<Commit, Fault> {
        self.transaction.batch_execute(COMMIT).await.map_err(sort)?;
        // It owns nothing, and would send a ROLLBACK.
        std::mem::forget(self.transaction);
        *self.is_sound = true;
        Ok(Commit::Stored)
    }
}

fn sort(error: impl Into<StepError>) -> Fault {
    /// Classes of SQLSTATE that tell of the statement, the rights or the server, and not of a value.
    const FINAL: [&str; 9] = ["0A", "26", "28", "3D", "3F", "42", "55", "F0", "XX"];
    Fault::sort(error.into(), |error: &Error, text| match error.code() {
        Some(&SqlState::QUERY_CANCELED) => Fault::Slow(text),
        _ if will_pass(error) => Fault::Passing(text),
        Some(state) if FINAL.iter().any(|class| state.code().starts_with(class)) => {
            Fault::Final(text)
        }
        None if error.source().is_some_and(|cause| cause.is::<WrongType>()) => Fault::Final(text),
        _ => Fault::Record(text),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sinks_share_a_place_unless_their_sessions_differ() {
        let place = |url: &str, setup: &str| {
            let mut database = Database::new(Address::parse(url).unwrap());
            database.setups.push(setup.into());
            database.place().unwrap()
        };
        let url = "postgres://u@h:5432/d";
        let plain = place(url, "CREATE TABLE a (x int); UPDATE a\nSET x = 1");
        assert!(plain == place("host=h port=5432 user=u dbname=d", "CREATE TABLE b (x int)"));
        for setup in
            ["SET search_path = s", "-- why\n set role r", "SELECT set_config('a.b', '', false)"]
        {
            assert!(plain != place(url, setup) && plain.database == place(url, setup).database);
        }
        assert!(plain.database != place("postgres://u@h:5432/other", "").database);
    }
}
