//! A sink for PostgreSQL.

use std::error::Error as _;
use std::pin::Pin;
use std::time::Duration;
use std::{fmt, io};

use futures::future::BoxFuture;
use semel_operators::StepError;
use tokio::task::JoinSet;
use tokio_postgres::config::{Host, SslMode};
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::{Client, Config, NoTls, Socket, Transaction};
use tokio_postgres_rustls::MakeRustlsConnect;

use super::{Batch, Commit, Sink, sort_error};
use crate::{Error, ErrorKind};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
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
type Connect = dyn Fn(Config) -> BoxFuture<'static, Result<Session, tokio_postgres::Error>> + Send;

/// Stores a topic in PostgreSQL, with its position in the table `semel_positions`.
pub struct Postgres<K, V> {
    config: Config,
    connect: Box<Connect>,
    setup: String,
    write: Box<Write<K, V>>,
    /// A call takes it and puts it back on success, so one that fails or is dropped closes it.
    session: Option<Session>,
}

struct Session {
    client: Client,
    /// Drives the socket until it is dropped.
    _connection: JoinSet<Result<(), tokio_postgres::Error>>,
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
        // The parser's own message may quote a part of the password.
        let mut config = url.parse::<Config>().ok().filter(names_a_host).ok_or_else(|| {
            let message = "the PostgreSQL URL is not valid: write it as \
                           postgres://USER:PASSWORD@HOST:PORT/DATABASE, with %40 for an @ in the password";
            Error::new(ErrorKind::Invalid, message)
        })?;
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        let connect = match config.get_ssl_mode() {
            SslMode::Require => connector(verifying_tls()?),
            _ => connector(NoTls),
        };
        Ok(Self { config, connect, setup: String::new(), write: Box::new(write), session: None })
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
        Self { connect: connector(tls), ..self }
    }

    async fn take_session(&mut self) -> Result<Session, tokio_postgres::Error> {
        if let Some(session) = self.session.take().filter(|session| !session.client.is_closed()) {
            return Ok(session);
        }
        let connecting = (self.connect)(self.config.clone());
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

/// An `@` in a host is the rest of a password, which must not go to a name server.
fn names_a_host(config: &Config) -> bool {
    let hosts = config.get_hosts();
    let has_any = !hosts.is_empty() || !config.get_hostaddrs().is_empty();
    has_any && !hosts.iter().any(|host| matches!(host, Host::Tcp(name) if name.contains('@')))
}

fn verifying_tls() -> Result<MakeRustlsConnect, Error> {
    let mut roots = rustls::RootCertStore::empty();
    roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
    // The other provider adds post-quantum key exchange, and a far heavier C build.
    #[allow(deprecated)]
    let provider = rustls::crypto::ring::default_provider().into();
    let config = rustls::ClientConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .map_err(|cause| Error::new(ErrorKind::Internal, cause))?;
    Ok(MakeRustlsConnect::new(config.with_root_certificates(roots).with_no_client_auth()))
}

fn connector<T>(tls: T) -> Box<Connect>
where
    T: MakeTlsConnect<Socket> + Clone + Send + 'static,
    T::Stream: Send,
    T::TlsConnect: Send,
    <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
{
    Box::new(move |config| {
        let tls = tls.clone();
        Box::pin(async move {
            let (client, connection) = config.connect(tls).await?;
            let mut task = JoinSet::new();
            task.spawn(connection);
            Ok(Session { client, _connection: task })
        })
    })
}

fn will_pass(error: &tokio_postgres::Error) -> bool {
    const PASSING: [&str; 8] = [
        "08",    // the connection failed
        "25006", // read-only, as during a failover
        "25P03", // idle in a transaction for too long
        "40",    // a deadlock, or a failure to serialize
        "53",    // out of disk, memory or connections
        "55P03", // a lock was not to be had
        "57",    // starting, stopping or cancelled
        "58",    // an I/O error in the server
    ];
    match error.code() {
        Some(state) => PASSING.iter().any(|prefix| state.code().starts_with(prefix)),
        // A certificate that is refused arrives as invalid data, and waiting does not mend it.
        None => {
            let cause = error.source().and_then(|cause| cause.downcast_ref::<io::Error>());
            error.is_closed() || cause.is_some_and(|it| it.kind() != io::ErrorKind::InvalidData)
        }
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
        f.debug_struct("Postgres")
            .field("hosts", &self.config.get_hosts())
            .field("database", &self.config.get_dbname())
            .finish_non_exhaustive()
    }
}
