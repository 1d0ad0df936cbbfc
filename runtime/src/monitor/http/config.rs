use std::fmt;
use std::net::SocketAddr;
use std::path::PathBuf;

/// Where a job serves its console, metrics, health and state, and to whom. Give it to
/// [`Runtime::http`](crate::Runtime::http).
#[derive(Clone, Debug)]
#[must_use = "a config does nothing until a runtime has it"]
pub struct HttpConfig {
    pub(super) address: String,
    pub(super) token: Option<Token>,
    pub(super) hosts: Vec<String>,
    pub(super) announce: Option<fn(SocketAddr)>,
}

#[derive(Clone)]
pub(super) enum Token {
    Text(String),
    #[cfg_attr(not(feature = "cli"), expect(dead_code))]
    File(PathBuf),
}

impl HttpConfig {
    /// Listens at `HOST:PORT`, where port 0 picks a free one. Beyond loopback it needs a token.
    pub fn new(address: impl Into<String>) -> Self {
        Self { address: address.into(), token: None, hosts: Vec::new(), announce: None }
    }

    /// Asks every request for `Authorization: Bearer TOKEN`, but for `/healthz`, `/readyz` and the
    /// console's own files. A token is 16 to 1,024 visible ASCII characters.
    pub fn token(self, token: impl Into<String>) -> Self {
        Self { token: Some(Token::Text(token.into())), ..self }
    }

    /// Answers requests that name this host, too. Otherwise only `localhost`, the host that it listens
    /// at, and IP addresses are answered; without a token, only those of loopback.
    pub fn allow_host(mut self, name: impl Into<String>) -> Self {
        self.hosts.push(name.into());
        self
    }

    #[cfg(feature = "cli")]
    pub(crate) fn token_file(self, path: impl Into<PathBuf>) -> Self {
        Self { token: Some(Token::File(path.into())), ..self }
    }

    /// Calls `announce` as soon as it listens, which is long before a job has restored.
    #[cfg(feature = "cli")]
    pub(crate) fn announce(self, announce: fn(SocketAddr)) -> Self {
        Self { announce: Some(announce), ..self }
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}
