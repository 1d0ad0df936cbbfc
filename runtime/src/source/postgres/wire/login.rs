//! Opens a connection: finds the primary, starts TLS, logs in and fixes how values are written.

use std::time::Duration;

use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{
    ChannelBinding, SCRAM_SHA_256, SCRAM_SHA_256_PLUS, ScramSha256,
};
use postgres_protocol::message::frontend;
use ring::digest::{SHA256, SHA384, SHA512, digest};
use rustls::pki_types::ServerName;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::config::{ChannelBinding as Binding, Host, SslNegotiation};
use tokio_rustls::TlsConnector;

use super::Connection;
use crate::postgres::{Address, SslMode};
use crate::source::postgres::fault::{Fault, NO_PRIVILEGE};
use crate::source::postgres::names::identifier;
use crate::{Error, ErrorKind};

const DEFAULT_PORT: u16 = 5432;
/// As when `pg_hba.conf` has no line for this kind of connection.
const NOT_AUTHORIZED: &str = "28000";

/// A copy and the stream must write a value alike whatever the role's defaults, and a copy may take long.
/// Keepalives free the slot of a machine that has died. A version that lacks a setting leaves it out.
const SETTINGS: &str = "SELECT set_config(name, value, false) FROM (VALUES
    ('DateStyle', 'ISO'), ('TimeZone', 'UTC'), ('IntervalStyle', 'iso_8601'), ('bytea_output', 'hex'),
    ('extra_float_digits', '3'), ('row_security', 'off'), ('jit', 'off'), ('statement_timeout', '0'),
    ('lock_timeout', '0'), ('transaction_timeout', '0'), ('idle_session_timeout', '0'),
    ('idle_in_transaction_session_timeout', '0'), ('tcp_keepalives_idle', '30'),
    ('tcp_keepalives_interval', '10'), ('tcp_keepalives_count', '3')
) AS wanted (name, value) WHERE current_setting(name, true) IS NOT NULL";

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Purpose {
    Queries,
    /// It takes queries too.
    Replication,
}

#[derive(Clone, Copy, PartialEq)]
enum Tls {
    Never,
    IfOffered,
    Always,
}

pub(crate) fn user(address: &Address) -> Result<String, Error> {
    let user = address.config().get_user().map(String::from).or(std::env::var("USER").ok());
    let message = "the PostgreSQL URL names no user: write it as postgres://USER@HOST/DATABASE";
    user.ok_or_else(|| Error::new(ErrorKind::Invalid, message))
}

/// Connects to the first of the hosts that is a primary.
pub(crate) async fn connect(address: &Address, purpose: Purpose) -> Result<Connection, Fault> {
    let config = address.config();
    let patience = config.get_connect_timeout().copied().unwrap_or(Duration::MAX);
    let mut failure = Fault::Away("PostgreSQL did not answer in time".into());
    for host in 0..config.get_hosts().len() {
        let login = Login { address, host, purpose };
        match tokio::time::timeout(patience, login.try_modes()).await {
            Ok(Ok(connection)) => return Ok(connection),
            Ok(Err(fault)) => failure = fault,
            Err(_) => {}
        }
    }
    let role = identifier(&user(address)?);
    Err(failure.cured(NO_PRIVILEGE, || {
        format!("The role needs to connect and to replicate: ALTER ROLE {role} REPLICATION")
    }))
}

/// A certificate's hash, by the function that it is signed with. A wrong guess fails the login and no more.
fn end_point(certificate: &[u8]) -> Option<Vec<u8>> {
    const RSA: &[u8] = b"\x06\x09\x2a\x86\x48\x86\xf7\x0d\x01\x01";
    const ECDSA: &[u8] = b"\x06\x08\x2a\x86\x48\xce\x3d\x04\x03";
    // The signature's algorithm is the first object identifier in a certificate.
    let algorithm = (0..certificate.len()).find_map(|at| {
        let last = |prefix| certificate[at..].strip_prefix(prefix)?.first();
        last(RSA).or(last(ECDSA))
    });
    let function = match algorithm? {
        11 | 2 => &SHA256,
        12 | 3 => &SHA384,
        13 | 4 => &SHA512,
        _ => return None,
    };
    Some(digest(function, certificate).as_ref().into())
}

struct Login<'a> {
    address: &'a Address,
    host: usize,
    purpose: Purpose,
}

impl Login<'_> {
    async fn try_modes(&self) -> Result<Connection, Fault> {
        let (first, second) = match self.address.mode() {
            SslMode::Disable => (Tls::Never, None),
            SslMode::Allow => (Tls::Never, Some(Tls::Always)),
            SslMode::Prefer => (Tls::IfOffered, Some(Tls::Never)),
            SslMode::Require | SslMode::VerifyCa | SslMode::VerifyFull => (Tls::Always, None),
        };
        let (fault, may_be_tls) = match self.open(first).await {
            Ok(opened) => match self.log_in(opened).await {
                Ok(connection) => return Ok(connection),
                Err(fault) if fault.has_state(NOT_AUTHORIZED) => (fault, true),
                Err(fault) => (fault, false),
            },
            Err(fault @ Fault::Fatal(_)) => (fault, true),
            Err(fault) => (fault, false),
        };
        let Some(second) = second.filter(|_| may_be_tls) else { return Err(fault) };
        let Ok(opened) = self.open(second).await else { return Err(fault) };
        let connection = self.log_in(opened).await.map_err(|_| fault)?;
        if second == Tls::Never {
            tracing::warn!("TLS failed, so PostgreSQL is reached without it");
        }
        Ok(connection)
    }

    /// Also gives what binds a login to its TLS session.
    async fn open(&self, tls: Tls) -> Result<(Connection, Option<Vec<u8>>), Fault> {
        let config = self.address.config();
        let ports = config.get_ports();
        let port = ports.get(self.host).or(ports.first()).copied().unwrap_or(DEFAULT_PORT);
        let (mut socket, name) =
            match (&config.get_hosts()[self.host], config.get_hostaddrs().get(self.host)) {
                (Host::Tcp(name), Some(ip)) => (TcpStream::connect((*ip, port)).await?, name),
                (Host::Tcp(name), None) => (TcpStream::connect((name.as_str(), port)).await?, name),
                #[cfg(unix)]
                (Host::Unix(directory), _) => {
                    let path = directory.join(format!(".s.PGSQL.{port}"));
                    let socket = tokio::net::UnixStream::connect(path).await?;
                    return Ok((Connection::new(Box::new(socket), false), None));
                }
            };
        socket.set_nodelay(true)?;
        let mut is_offered = tls != Tls::Never;
        if is_offered && config.get_ssl_negotiation() != SslNegotiation::Direct {
            let mut request = bytes::BytesMut::new();
            frontend::ssl_request(&mut request);
            socket.write_all(&request).await?;
            is_offered = socket.read_u8().await? == b'S';
        }
        if !is_offered && tls == Tls::Always {
            return Err(Fault::fatal("PostgreSQL offers no TLS, which the URL's sslmode asks for"));
        } else if !is_offered {
            return Ok((Connection::new(Box::new(socket), true), None));
        }
        let name = ServerName::try_from(name.clone());
        let name = name.map_err(|_| Fault::fatal("TLS cannot check the name of the URL's host"))?;
        let stream = TlsConnector::from(self.address.tls()).connect(name, socket).await?;
        let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
        let binding = certificate.and_then(|certificate| end_point(certificate));
        Ok((Connection::new(Box::new(stream), true), binding))
    }

    async fn log_in(
        &self,
        (mut connection, binding): (Connection, Option<Vec<u8>>),
    ) -> Result<Connection, Fault> {
        let (config, user) = (self.address.config(), user(self.address)?);
        let mut parameters = vec![("user", user.as_str()), ("client_encoding", "UTF8")];
        parameters.push(("application_name", config.get_application_name().unwrap_or("semel")));
        parameters.extend(config.get_dbname().map(|name| ("database", name)));
        parameters.extend(config.get_options().map(|options| ("options", options)));
        parameters
            .extend((self.purpose == Purpose::Replication).then_some(("replication", "database")));
        connection.writer.send(|out| frontend::startup_message(parameters, out)).await?;
        self.authenticate(&mut connection, &user, binding).await?;
        while connection.reader.message().await?.0 != b'Z' {}
        match connection.row(&format!("{SETTINGS}; SELECT pg_is_in_recovery()")).await? {
            [is_standby] if is_standby == "f" => Ok(connection),
            _ => {
                Err(Fault::Away("the server is a standby, and the source needs the primary".into()))
            }
        }
    }

    async fn authenticate(
        &self,
        Connection { reader, writer, .. }: &mut Connection,
        user: &str,
        binding: Option<Vec<u8>>,
    ) -> Result<(), Fault> {
        let config = self.address.config();
        let password = || {
            let missing = "PostgreSQL asks for a password, and the URL has none";
            config.get_password().ok_or_else(|| Fault::fatal(missing))
        };
        let mut binding = binding.filter(|_| config.get_channel_binding() != Binding::Disable);
        let (mut scram, mut is_bound) = (None::<ScramSha256>, false);
        loop {
            let (tag, body) = reader.message().await?;
            let request = body.split_first_chunk().filter(|_| tag == b'R');
            let (code, data) = request.ok_or_else(|| Fault::malformed("no request to log in"))?;
            let code = u32::from_be_bytes(*code);
            let offers = |name: &str| data.split(|&it| it == 0).any(|it| it == name.as_bytes());
            is_bound |= code == 10 && binding.is_some() && offers(SCRAM_SHA_256_PLUS);
            if !is_bound && config.get_channel_binding() == Binding::Require {
                return Err(Fault::fatal(
                    "the URL requires channel binding, and the server has none",
                ));
            }
            match (code, &mut scram) {
                // Not in the middle of SCRAM, where the server has yet to prove itself.
                (0, None) => return Ok(()),
                (3, None) => {
                    let password = password()?;
                    writer.send(|out| frontend::password_message(password, out)).await?;
                }
                (5, None) => {
                    let salt = data.try_into().map_err(Fault::malformed)?;
                    let hash = md5_hash(user.as_bytes(), password()?, salt);
                    writer.send(|out| frontend::password_message(hash.as_bytes(), out)).await?;
                }
                (10, None) => {
                    let (name, binding) = match binding.take() {
                        Some(it) if is_bound => {
                            (SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(it))
                        }
                        Some(_) => (SCRAM_SHA_256, ChannelBinding::unrequested()),
                        None => (SCRAM_SHA_256, ChannelBinding::unsupported()),
                    };
                    let first = scram.insert(ScramSha256::new(password()?, binding)).message();
                    writer.send(|out| frontend::sasl_initial_response(name, first, out)).await?;
                }
                (11, Some(scram)) => {
                    scram.update(data)?;
                    writer.send(|out| frontend::sasl_response(scram.message(), out)).await?;
                }
                (12, Some(exchange)) => {
                    exchange.finish(data).map_err(Fault::malformed)?;
                    scram = None;
                }
                _ => {
                    let message = "PostgreSQL asks for a login that the source lacks: allow \
                                   scram-sha-256, md5, password or cert in pg_hba.conf";
                    return Err(Fault::fatal(message));
                }
            }
        }
    }
}
