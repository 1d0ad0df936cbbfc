//! The listener's settings.

use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use super::ListenError;

const YEAR: Duration = Duration::from_secs(365 * 24 * 60 * 60);

/// Where to serve Kafka's protocol, to whom, and within what limits.
#[derive(Clone, Debug)]
pub struct ListenConfig {
    pub(super) address: String,
    pub(super) advertised: Option<String>,
    pub(super) tls: Option<(PathBuf, PathBuf)>,
    pub(super) users_file: Option<PathBuf>,
    pub(super) users: Option<Secret>,
    allow_unauthenticated: bool,
    pub(super) auto_create_topics: bool,
    pub(super) default_partitions: i32,
    pub(super) group_session_timeout: Duration,
    pub(super) max_request_bytes: usize,
    pub(super) max_buffered_bytes: usize,
    pub(super) max_connections: usize,
    pub(super) max_in_flight: usize,
    pub(super) idle_timeout: Duration,
    pub(super) stall_timeout: Duration,
    pub(super) login_timeout: Duration,
}

#[derive(Clone)]
pub(super) struct Secret(pub String);

impl fmt::Debug for Secret {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("<hidden>")
    }
}

impl Default for ListenConfig {
    /// Listens on `127.0.0.1:9092`.
    fn default() -> Self {
        Self::new("127.0.0.1:9092")
    }
}

impl ListenConfig {
    /// Listens on `HOST:PORT`. Port 0 picks a free port.
    pub fn new(address: impl Into<String>) -> Self {
        Self {
            address: address.into(),
            advertised: None,
            tls: None,
            users_file: None,
            users: None,
            allow_unauthenticated: false,
            auto_create_topics: true,
            default_partitions: 1,
            group_session_timeout: Duration::from_secs(45),
            max_request_bytes: 100 << 20,
            max_buffered_bytes: 256 << 20,
            max_connections: 2048,
            max_in_flight: 64,
            idle_timeout: Duration::from_secs(600),
            stall_timeout: Duration::from_secs(30),
            login_timeout: Duration::from_secs(10),
        }
    }

    /// Sets the `HOST:PORT` that clients are told to connect to. The default is the address
    /// listened on or, if that is a wildcard, the one that each client reached.
    pub fn advertise(mut self, address: impl Into<String>) -> Self {
        self.advertised = Some(address.into());
        self
    }

    /// Requires TLS, with a certificate chain and its private key from PEM files. Without the
    /// `tls` feature, listening then fails.
    pub fn tls(mut self, certificate: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        self.tls = Some((certificate.into(), key.into()));
        self
    }

    /// Requires SASL, with the users in a file of `name:password` lines. It is read once.
    /// A line `admins=name,name` lets those users do everything, and the others only what an ACL allows.
    pub fn users_file(mut self, path: impl Into<PathBuf>) -> Self {
        self.users_file = Some(path.into());
        self
    }

    /// As [`users_file`](Self::users_file), given the text, say from an environment variable.
    /// With both, the users of both may log in.
    pub fn users(mut self, text: impl Into<String>) -> Self {
        self.users = Some(Secret(text.into()));
        self
    }

    /// Permits listening beyond loopback with no users. Anyone who can reach the port may then
    /// read, write and delete everything.
    pub fn allow_unauthenticated(mut self) -> Self {
        self.allow_unauthenticated = true;
        self
    }

    /// Sets whether a client creates a topic by asking about it. The default is `true`.
    pub fn auto_create_topics(mut self, create: bool) -> Self {
        self.auto_create_topics = create;
        self
    }

    /// Sets the partitions of a topic whose creator names no count. The default is 1.
    pub fn default_partitions(mut self, partitions: u32) -> Self {
        self.default_partitions = partitions.try_into().unwrap_or(i32::MAX);
        self
    }

    /// Sets how long a consumer with `group.protocol=consumer` may be silent before it loses its
    /// partitions, from 1 second to 30 minutes. The default is 45 seconds.
    pub fn group_session_timeout(mut self, timeout: Duration) -> Self {
        self.group_session_timeout = timeout;
        self
    }

    /// Sets the largest request, from 1 KiB to 256 MiB. The default is 100 MiB.
    pub fn max_request_bytes(mut self, bytes: usize) -> Self {
        self.max_request_bytes = bytes;
        self
    }

    /// Sets the memory that all connections share for requests and replies, at least 1 MiB. The
    /// default is 256 MiB.
    pub fn max_buffered_bytes(mut self, bytes: usize) -> Self {
        self.max_buffered_bytes = bytes;
        self
    }

    /// Sets how many connections may be open; more are closed at once. The default is 2,048.
    pub fn max_connections(mut self, connections: usize) -> Self {
        self.max_connections = connections;
        self
    }

    /// Sets how many requests of one connection may await their replies, up to 1,024; the next
    /// is left unread meanwhile. The default is 64.
    pub fn max_in_flight(mut self, requests: usize) -> Self {
        self.max_in_flight = requests;
        self
    }

    /// Sets how long a connection may go without a request. The default is 10 minutes.
    pub fn idle_timeout(mut self, timeout: Duration) -> Self {
        self.idle_timeout = timeout.min(YEAR);
        self
    }

    /// Sets how long a client may stop in the middle of sending a request or reading a reply.
    /// The default is 30 seconds.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.stall_timeout = timeout.min(YEAR);
        self
    }

    /// Sets how long a new connection has for TLS and SASL together. The default is 10 seconds.
    pub fn login_timeout(mut self, timeout: Duration) -> Self {
        self.login_timeout = timeout.min(YEAR);
        self
    }

    pub(super) fn check(&self) -> Result<(), ListenError> {
        let rules = [
            (self.default_partitions >= 1, "default_partitions must be at least 1"),
            (
                (1 << 10..=256 << 20).contains(&self.max_request_bytes),
                "max_request_bytes must be from 1 KiB to 256 MiB",
            ),
            (
                (1_000..=30 * 60_000).contains(&self.group_session_timeout.as_millis()),
                "group_session_timeout must be from 1 second to 30 minutes",
            ),
            (self.max_buffered_bytes >= 1 << 20, "max_buffered_bytes must be at least 1 MiB"),
            (self.max_connections >= 1, "max_connections must be at least 1"),
            ((1..=1024).contains(&self.max_in_flight), "max_in_flight must be from 1 to 1024"),
            (!self.idle_timeout.is_zero(), "idle_timeout must be above zero"),
            (!self.stall_timeout.is_zero(), "stall_timeout must be above zero"),
            (!self.login_timeout.is_zero(), "login_timeout must be above zero"),
        ];
        let broken = rules.into_iter().find(|(holds, _)| !holds);
        broken.map_or(Ok(()), |(_, rule)| Err(ListenError::Config(rule.into())))
    }

    /// Decides whether these settings may listen on all that their address resolves to.
    pub(super) fn check_exposure(&self, resolved: &[SocketAddr]) -> Result<(), ListenError> {
        let is_local = resolved.iter().all(|address| address.ip().to_canonical().is_loopback());
        let has_users = self.users.is_some() || self.users_file.is_some();
        if is_local || has_users || self.allow_unauthenticated {
            return Ok(());
        }
        Err(ListenError::Config(format!(
            "{} is not a loopback address, and anyone who reached it could read and delete \
             everything; add users, listen on 127.0.0.1, or explicitly allow unauthenticated \
             clients",
            self.address
        )))
    }
}

/// A host and port, as clients are told them.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct Endpoint {
    pub host: String,
    pub port: u16,
}

impl Endpoint {
    pub fn parse(address: &str) -> Result<Self, ListenError> {
        let parsed = address.rsplit_once(':').and_then(|(host, port)| {
            let bracketed = host.strip_prefix('[').and_then(|host| host.strip_suffix(']'));
            let host = bracketed.or((!host.contains(':')).then_some(host))?;
            let is_plain = |byte: u8| byte.is_ascii_alphanumeric() || b".-_:%".contains(&byte);
            ((1..=255).contains(&host.len()) && host.bytes().all(is_plain))
                .then_some(Self { host: host.into(), port: port.parse().ok()? })
        });
        parsed.ok_or_else(|| {
            ListenError::Config(format!(
                "{address:?} is not an address; write HOST:PORT, as in 127.0.0.1:9092 or [::1]:9092"
            ))
        })
    }
}

impl From<SocketAddr> for Endpoint {
    fn from(address: SocketAddr) -> Self {
        Self { host: address.ip().to_canonical().to_string(), port: address.port() }
    }
}
