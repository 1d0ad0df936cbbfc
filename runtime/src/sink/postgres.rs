//! A sink for PostgreSQL.

use std::fmt;
use std::pin::Pin;

use futures::future::BoxFuture;
use semel_operators::StepError;
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::{Socket, Transaction};

use super::{Batch, Commit, Sink, sort_error};
use crate::Error;
use crate::postgres::{Address, Session, will_pass};

/// Ends the transaction of a writer that hangs, whose lock on the position would keep the others out.
const SESSION: &str = "SET idle_in_transaction_session_timeout = '30s'";
/// `CREATE TABLE IF NOT EXISTS` can fail when two run at once. The key is "semel" in ASCII.
const LOCK_SETUP: &str = "SELECT pg_advisory_xact_lock(495622841708)";
const EXISTS: &str = "SELECT to_regclass('semel_positions') IS NOT NULL";
const CREATE: &str =
    "CREATE TABLE IF NOT EXISTS semel_positions (sink text PRIMARY KEY, position text NOT NULL)";
const READ: &str = "SELECT position FROM semel_positions WHERE sink = $1";
const INSERT: &str = "INSERT INTO semel_positions VALUES ($1, $2) ON CONFLICT DO NOTHING";
const REPLACE: &str = "UPDATE semel_positions SET position = $2 WHERE sink = $1 AND position = $3";

/// What the code of a [`Postgres`] sink returns: `Box::pin(async move { … })`.
pub type Writing<'a> = Pin<Box<dyn Future<Output = Result<(), StepError>> + Send + 'a>>;

type Write<K, V> = dyn for<'a> FnMut(&'a Transaction<'a>, &'a Batch<K, V>) -> Writing<'a> + Send;
type Connect = dyn Fn(Address) -> BoxFuture<'static, Result<Session, tokio_postgres::Error>> + Send;

/// Stores a topic in PostgreSQL, with its position in the table `semel_positions`.
pub struct Postgres<K, V> {
    address: Address,
    connect: Box<Connect>,
    setup: String,
    write: Box<Write<K, V>>,
    /// A call takes it and puts it back on success, so one that fails or is dropped closes it.
    session: Option<Session>,
}

impl<K, V> Postgres<K, V> {
    /// A sink for the database at a URL, or at a string of `key=value` settings. It connects once it runs.
    ///
    /// With `sslmode=require` it uses TLS, and checks the server's certificate and name against the system's
    /// authorities, or those in the file that `SSL_CERT_FILE` names. Otherwise nothing is encrypted.
    ///
    /// `write` gets each batch and the open transaction. It must not end the transaction, and what it does
    /// outside it may be repeated.
    pub fn new(
        url: &str,
        write: impl for<'a> FnMut(&'a Transaction<'a>, &'a Batch<K, V>) -> Writing<'a> + Send + 'static,
    ) -> Result<Self, Error> {
        let address = Address::parse(url)?;
        let connect: Box<Connect> =
            Box::new(|address| Box::pin(async move { address.connect().await }));
        Ok(Self { address, connect, setup: String::new(), write: Box::new(write), session: None })
    }

    /// Statements to run on each new connection, such as `CREATE TABLE IF NOT EXISTS`. They run in one
    /// transaction, and for one sink at a time.
    #[must_use]
    pub fn setup(self, statements: impl AsRef<str>) -> Self {
        Self { setup: statements.as_ref().into(), ..self }
    }

    /// Connects through a TLS connector of your own for `tokio-postgres`, as for a client certificate.
    #[must_use]
    pub fn tls<T>(self, tls: T) -> Self
    where
        T: MakeTlsConnect<Socket> + Clone + Send + 'static,
        T::Stream: Send,
        T::TlsConnect: Send,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        let connect: Box<Connect> = Box::new(move |address| {
            let tls = tls.clone();
            Box::pin(async move { address.connect_with(tls).await })
        });
        Self { connect, ..self }
    }

    async fn take_session(&mut self) -> Result<Session, tokio_postgres::Error> {
        if let Some(session) = self.session.take().filter(|session| !session.client.is_closed()) {
            return Ok(session);
        }
        let connecting = (self.connect)(self.address.clone());
        let mut session = connecting.await?;
        session.client.batch_execute(SESSION).await?;
        let transaction = session.client.transaction().await?;
        transaction.batch_execute(LOCK_SETUP).await?;
        transaction.batch_execute(&self.setup).await?;
        // Asked first, because creating takes a right even if the table is there.
        if !transaction.query_one(EXISTS, &[]).await?.try_get::<_, bool>(0)? {
            transaction.batch_execute(CREATE).await?;
        }
        transaction.commit().await?;
        Ok(session)
    }

    async fn read(&mut self, sink: &str) -> Result<Option<String>, StepError> {
        let session = self.take_session().await?;
        let row = session.client.query_opt(READ, &[&sink]).await?;
        self.session = Some(session);
        Ok(row.map(|row| row.try_get(0)).transpose()?)
    }

    async fn store(&mut self, batch: Batch<K, V>) -> Result<Commit, StepError> {
        let mut session = self.take_session().await?;
        let transaction = session.client.transaction().await?;
        let (sink, position) = (batch.sink(), batch.position());
        // Before the rows: a second writer waits here, and never meets the first one's.
        let changed = match batch.expected() {
            Some(expected) => transaction.execute(REPLACE, &[&sink, &position, &expected]).await?,
            None => transaction.execute(INSERT, &[&sink, &position]).await?,
        };
        if changed == 0 {
            return Ok(Commit::Conflict);
        }
        if !batch.is_empty() {
            (self.write)(&transaction, &batch).await?;
        }
        // After an error that `write` ignored, COMMIT would roll back and report success. This fails.
        transaction.batch_execute("SELECT").await?;
        transaction.commit().await?;
        self.session = Some(session);
        Ok(Commit::Stored)
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Sink<K, V> for Postgres<K, V> {
    async fn position(&mut self, sink: &str) -> Result<Option<String>, StepError> {
        self.read(sink).await.map_err(|error| sort_error(error, will_pass))
    }

    async fn commit(&mut self, batch: Batch<K, V>) -> Result<Commit, StepError> {
        self.store(batch).await.map_err(|error| sort_error(error, will_pass))
    }
}

impl<K, V> fmt::Debug for Postgres<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").field("address", &self.address).finish_non_exhaustive()
    }
}
