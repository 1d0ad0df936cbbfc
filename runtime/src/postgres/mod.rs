//! Connections to PostgreSQL, for the source and the sink. No message holds a password.

pub(crate) mod errors;
mod tls;
mod url;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use rustls::ClientConfig;
use tokio::task::JoinSet;
use tokio_postgres::config::{Host, SslMode as Attempt};
use tokio_postgres::tls::{MakeTlsConnect, TlsConnect};
use tokio_postgres::{Client, Config, Socket};
use tokio_postgres_rustls::MakeRustlsConnect;

pub(crate) use errors::will_pass;
pub(crate) use tls::SslMode;

use crate::{Error, ErrorKind};

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);

/// A database, and how to reach it.
#[derive(Clone)]
pub(crate) struct Address {
    config: Config,
    mode: SslMode,
    tls: Arc<ClientConfig>,
}

/// An open connection. Dropping it closes the socket.
pub(crate) struct Session {
    pub client: Client,
    _connection: JoinSet<Result<(), tokio_postgres::Error>>,
}

impl Address {
    /// Reads a URL or a string of `key=value` settings, and the certificates that it names.
    pub fn parse(text: &str) -> Result<Self, Error> {
        let invalid = |cause: &str| {
            Error::new(ErrorKind::Invalid, format!("the PostgreSQL URL is not valid: {cause}"))
        };
        // The parser's own message may quote a part of the password.
        let parsed = url::split(text).and_then(|(rest, options)| {
            Some((rest.parse::<Config>().ok().filter(names_a_host)?, options))
        });
        let (mut config, options) = parsed.ok_or_else(|| {
            invalid(
                "write it as postgres://USER:PASSWORD@HOST:PORT/DATABASE?NAME=VALUE, with %40 for \
                 an @ in the password, and check the names of its settings",
            )
        })?;
        if config.get_connect_timeout().is_none() {
            config.connect_timeout(CONNECT_TIMEOUT);
        }
        if config.get_hosts().is_empty() {
            // A handshake needs a name, even where none is checked.
            for address in config.get_hostaddrs().to_vec() {
                config.host(address.to_string());
            }
        }
        let (mut mode, tls) = options.resolve().map_err(|cause| invalid(&cause))?;
        let is_tcp = |host: &Host| matches!(host, Host::Tcp(_));
        if config.get_hostaddrs().is_empty() && !config.get_hosts().iter().any(is_tcp) {
            // As in psql: a Unix socket has no TLS.
            mode = SslMode::Disable;
        }
        Ok(Self { config, mode, tls: Arc::new(tls) })
    }

    /// All settings but those of TLS.
    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn mode(&self) -> SslMode {
        self.mode
    }

    /// It checks as much of the server's certificate as the mode asks for.
    pub fn tls(&self) -> Arc<ClientConfig> {
        self.tls.clone()
    }

    pub async fn connect(&self) -> Result<Session, tokio_postgres::Error> {
        self.connect_with(MakeRustlsConnect::new(ClientConfig::clone(&self.tls()))).await
    }

    pub async fn connect_with<T>(&self, tls: T) -> Result<Session, tokio_postgres::Error>
    where
        T: MakeTlsConnect<Socket> + Clone,
        T::Stream: Send + 'static,
        T::TlsConnect: Send,
        <T::TlsConnect as TlsConnect<Socket>>::Future: Send,
    {
        let (first, second) = match self.mode() {
            SslMode::Disable => (Attempt::Disable, None),
            SslMode::Allow => (Attempt::Disable, Some(Attempt::Require)),
            SslMode::Prefer => (Attempt::Prefer, Some(Attempt::Disable)),
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => (Attempt::Require, None),
        };
        let mut config = self.config().clone();
        let outcome = config.ssl_mode(first).connect(tls.clone()).await;
        let (client, connection) = match (outcome, second) {
            (Err(error), Some(second)) if errors::may_be_about_tls(&error) => {
                let Ok(connected) = config.ssl_mode(second).connect(tls).await else {
                    return Err(error);
                };
                if second == Attempt::Disable {
                    let cause = std::error::Error::source(&error).map(ToString::to_string);
                    tracing::warn!(cause, "TLS failed, so PostgreSQL is reached without it");
                }
                connected
            }
            (outcome, _) => outcome?,
        };
        let mut task = JoinSet::new();
        task.spawn(connection);
        Ok(Session { client, _connection: task })
    }
}

/// An `@` in a host is the rest of a password, which must not go to a name server.
fn names_a_host(config: &Config) -> bool {
    let hosts = config.get_hosts();
    let has_any = !hosts.is_empty() || !config.get_hostaddrs().is_empty();
    has_any && !hosts.iter().any(|host| matches!(host, Host::Tcp(name) if name.contains('@')))
}

impl fmt::Debug for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Address")
            .field("hosts", &self.config.get_hosts())
            .field("database", &self.config.get_dbname())
            .finish_non_exhaustive()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_notations_give_the_mode_and_keep_the_rest() {
        for (text, mode) in [
            ("postgres://u:a%40?b@h/d", SslMode::Prefer),
            ("postgres://u:a%40?b@h/d?sslmode=allow&application_name=x", SslMode::Allow),
            ("postgresql://u:a%40?b@h/d?port=5432&ssl%6dode=require", SslMode::Require),
            ("postgres://u:a%40?b@h/d?sslrootcert=system", SslMode::VerifyFull),
            ("host=h sslmode = 'disable' password=a@?b dbname=d", SslMode::Disable),
            (r"password='a\@?b' sslmode=verify-full host=h dbname=d", SslMode::VerifyFull),
            ("hostaddr=127.0.0.1 password=a@?b dbname=d", SslMode::Prefer),
        ] {
            let address = Address::parse(text).unwrap();
            assert_eq!(address.mode(), mode, "{text}");
            assert_eq!(address.config().get_password(), Some(&b"a@?b"[..]), "{text}");
            assert_eq!(address.config().get_dbname(), Some("d"), "{text}");
            assert_eq!(address.config().get_hosts().len(), 1, "{text}");
        }
        let quoted = Address::parse("host=h password='x sslmode=disable'").unwrap();
        assert_eq!(quoted.mode(), SslMode::Prefer);
    }

    #[test]
    fn mistakes_are_named_without_the_password() {
        for (text, words) in [
            ("host=h password=a s3cret=b", "write it as"),
            ("host=h password='s3cret", "write it as"),
            ("host=h =s3cret sslmode=require", "write it as"),
            ("postgres://u:a@s3cret@h/d", "write it as"),
            ("host=h sslmode=s3cret", "sslmode is one of"),
            ("host=h sslmode=require sslrootcert=system", "needs sslmode=verify-full"),
            ("host=h sslmode=verify-ca sslrootcert=/absent/s3cret", "sslrootcert"),
            ("host=h sslcert=/absent/s3cret", "sslcert"),
        ] {
            let error = Address::parse(text).unwrap_err().to_string();
            assert!(error.contains(words) && !error.contains("s3cret"), "{text}: {error}");
        }
    }
}
