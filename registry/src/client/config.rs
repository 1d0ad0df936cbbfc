//! Where a registry is, and how to log in.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

/// Where a schema registry is, and how to reach it. A URL converts into one.
#[derive(Clone)]
#[must_use = "a config does nothing until a registry has it"]
pub struct RegistryConfig {
    pub(super) url: String,
    pub(super) login: Option<Login>,
    pub(super) ca_file: Option<PathBuf>,
    pub(super) identity: Option<[PathBuf; 2]>,
    pub(super) timeout: Duration,
}

#[derive(Clone)]
pub(super) enum Login {
    Basic(String, String),
    Bearer(String),
    BearerFile(PathBuf),
}

impl RegistryConfig {
    /// An `http` or `https` URL, which may have a path, and a user and password.
    pub fn new(url: impl Into<String>) -> Self {
        let timeout = Duration::from_secs(10);
        Self { url: url.into(), login: None, ca_file: None, identity: None, timeout }
    }

    /// Logs in with HTTP's basic authentication.
    pub fn basic_auth(self, user: impl Into<String>, password: impl Into<String>) -> Self {
        Self { login: Some(Login::Basic(user.into(), password.into())), ..self }
    }

    /// Logs in with a bearer token.
    pub fn bearer_token(self, token: impl Into<String>) -> Self {
        Self { login: Some(Login::Bearer(token.into())), ..self }
    }

    /// Logs in with the bearer token in a file. It is read for each request, so it can be renewed.
    pub fn bearer_token_file(self, path: impl Into<PathBuf>) -> Self {
        Self { login: Some(Login::BearerFile(path.into())), ..self }
    }

    /// Trusts the certificates in this PEM file instead of the system's.
    pub fn ca_file(self, path: impl Into<PathBuf>) -> Self {
        Self { ca_file: Some(path.into()), ..self }
    }

    /// Shows the registry this certificate. Both files are PEM.
    pub fn client_certificate(self, chain: impl Into<PathBuf>, key: impl Into<PathBuf>) -> Self {
        Self { identity: Some([chain.into(), key.into()]), ..self }
    }

    /// How long one request may take. The default is 10 seconds.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }
}

impl From<&str> for RegistryConfig {
    fn from(url: &str) -> Self {
        Self::new(url)
    }
}

impl From<String> for RegistryConfig {
    fn from(url: String) -> Self {
        Self::new(url)
    }
}

/// Leaves out the URL too, since it may hold a password.
impl fmt::Debug for RegistryConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("RegistryConfig").finish_non_exhaustive()
    }
}

/// Why a [`RegistryConfig`] cannot be used.
#[derive(Debug)]
pub struct ConfigError(pub(super) String);

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "cannot use the schema registry: {}", self.0)
    }
}

impl std::error::Error for ConfigError {}
