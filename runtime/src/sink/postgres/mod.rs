//! A sink for PostgreSQL.

mod database;
mod table;

use std::fmt;
use std::pin::Pin;

use async_trait::async_trait;
use semel_operators::{StepError, Topic};
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::{Socket, Transaction};

use super::outlet::Outlet;
use super::store::{Load, alone, unload};
use super::{Batch, Commit, Sink, SqlTable};
use crate::Error;
use crate::postgres::Address;
use database::{Database, Writer};

/// What the code of a [`Postgres`] sink returns: `Box::pin(async move { … })`.
pub type Writing<'a> = Pin<Box<dyn Future<Output = Result<(), StepError>> + Send + 'a>>;

type Write<K, V> = dyn for<'a> FnMut(&'a Transaction<'a>, &'a Batch<K, V>) -> Writing<'a> + Send;

/// Stores a topic in PostgreSQL, with its position in the table `semel_positions`.
///
/// A job's sinks with the same URL share one connection, and commit together.
///
/// | `sslmode` | uses TLS | checks the server's certificate |
/// | --- | --- | --- |
/// | `disable` | no | |
/// | `allow` | if the server refuses plain text | only with `sslrootcert` |
/// | `prefer`, the default | if the server offers it and the handshake works | only with `sslrootcert` |
/// | `require` | yes | with `sslrootcert`, as `verify-ca`; without, its authority and name against the system's authorities |
/// | `verify-ca` | yes | its authority, against `sslrootcert` or `~/.postgresql/root.crt` |
/// | `verify-full` | yes | its authority and name, against those or else the system's authorities |
///
/// `sslrootcert=system` means the system's authorities, or those of `SSL_CERT_FILE`, and implies `verify-full`. A
/// server's certificate must be of X.509 version 3, with its name as a subject alternative name. `sslcert` and
/// `sslkey` name a client certificate and its unencrypted key, in PEM.
pub struct Postgres<K, V> {
    database: Database,
    /// It goes to the database on first use, where its types are known to allow that.
    write: Option<Box<Write<K, V>>>,
}

impl<K, V> Postgres<K, V> {
    /// A sink for the database at a URL, or at a string of `key=value` settings. It connects once it runs.
    ///
    /// `sslmode`, `sslrootcert`, `sslcert` and `sslkey` work as in `psql`, except that `sslmode=require`
    /// without `sslrootcert` checks the server's certificate and name against the system's authorities.
    ///
    /// `write` gets each batch and the open transaction, which can take several batches. It must not end
    /// the transaction, and what it does outside it may be repeated.
    pub fn new(
        url: &str,
        write: impl for<'a> FnMut(&'a Transaction<'a>, &'a Batch<K, V>) -> Writing<'a> + Send + 'static,
    ) -> Result<Self, Error> {
        Ok(Self { database: Database::new(Address::parse(url)?), write: Some(Box::new(write)) })
    }

    /// A sink that keeps a row for each key in the table `NAME` or `SCHEMA.NAME`, with no SQL of yours.
    /// The URL is as for [`new`](Self::new), and is checked when the sink starts.
    pub fn table(url: &str, name: &str) -> SqlTable<K, V> {
        let url = url.to_owned();
        SqlTable::new(
            name,
            Box::new(move |schema| {
                let mut database = Database::new(Address::parse(&url)?);
                database.writers.push(Box::new(table::Table::new(schema)));
                Ok(Box::new(database))
            }),
        )
    }

    /// Statements to run on each new connection, such as `CREATE TABLE IF NOT EXISTS`. They run in one
    /// transaction, and for one sink at a time.
    #[must_use]
    pub fn setup(mut self, statements: impl AsRef<str>) -> Self {
        self.database.setups = vec![statements.as_ref().into()];
        self
    }

    /// Connects through a TLS connector of your own for `tokio-postgres`, which then does all checking of
    /// certificates.
    #[must_use]
    pub fn tls<T>(mut self, tls: T) -> Self
    where
        T: MakeTlsConnect<Socket> + Clone + Send + 'static,
        T::Stream: Send,
        T::TlsConnect: Send,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        self.database.connect = Some(Box::new(move |address| {
            let tls = tls.clone();
            Box::pin(async move { address.connect_with(tls).await })
        }));
        self
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Postgres<K, V> {
    fn database(&mut self) -> &mut Database {
        self.database.writers.extend(self.write.take().map(|write| Box::new(write) as _));
        &mut self.database
    }
}

#[async_trait]
impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Writer for Box<Write<K, V>> {
    async fn write(&mut self, transaction: &Transaction<'_>, load: Load) -> Result<(), StepError> {
        self(transaction, &unload(load)).await
    }
}

impl<K: Send + Sync + 'static, V: Send + Sync + 'static> Sink<K, V> for Postgres<K, V> {
    async fn position(&mut self, sink: &str) -> Result<Option<String>, StepError> {
        alone::position(self.database(), sink).await
    }

    async fn commit(&mut self, batch: Batch<K, V>) -> Result<Commit, StepError> {
        let step = batch.step.clone();
        alone::commit(self.database(), step, (!batch.is_empty()).then(|| Box::new(batch) as _))
            .await
    }

    fn into_outlet(mut self, topic: &Topic<K, V>) -> Result<Outlet, Error> {
        self.database();
        Ok(Outlet::of_batches(self.database, topic))
    }
}

impl<K, V> fmt::Debug for Postgres<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Postgres").field("address", &self.database.address).finish_non_exhaustive()
    }
}
