//! How to reach a cluster.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::keys;
use super::oauth::{OAuthToken, TokenSource};
use crate::address::Address;
use crate::error::{Error, Result};

const MIN_TIMEOUT: Duration = Duration::from_millis(100);
const MAX_TIMEOUT: Duration = Duration::from_secs(60 * 60);

/// The settings of [`Client::kafka`](crate::Client::kafka), which checks them.
#[derive(Clone)]
#[must_use]
pub struct KafkaConfig {
    pub(super) brokers: String,
    pub(super) settings: BTreeMap<String, String>,
    pub(super) replication_factor: Option<u16>,
    pub(super) timeout: Duration,
    pub(super) tokens: Option<Arc<TokenSource>>,
}

impl KafkaConfig {
    /// A cluster with some of its brokers at these addresses, such as `"one:9092,two:9092"`.
    pub fn new(brokers: impl Into<String>) -> Self {
        Self {
            brokers: brokers.into(),
            settings: BTreeMap::new(),
            replication_factor: None,
            timeout: Duration::from_secs(120),
            tokens: None,
        }
    }

    /// Sets one of librdkafka's settings, such as `security.protocol`, for every client that it
    /// suits. It overrides what a producer's or consumer's own config says. A setting on which a
    /// guarantee rests is refused.
    pub fn set(mut self, key: impl AsRef<str>, value: impl Into<String>) -> Self {
        self.settings.insert(keys::usual_name(key.as_ref()).into(), value.into());
        self
    }

    /// How many replicas a new topic gets unless it names a number. The default is the cluster's.
    pub fn replication_factor(self, replicas: u16) -> Self {
        Self { replication_factor: Some(replicas), ..self }
    }

    /// How long a consumer's or admin's call keeps trying: 2 minutes by default, from 100 ms to an
    /// hour. Connecting takes this long or 15 s, whichever is less.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// Logs in with SASL OAUTHBEARER, and calls `refresh` for a token whenever the last one nears
    /// its end. It runs outside tokio and may block. Set `security.protocol` as well.
    pub fn oauth_tokens<E: fmt::Display>(
        self,
        refresh: impl Fn() -> std::result::Result<OAuthToken, E> + Send + Sync + 'static,
    ) -> Self {
        let source = TokenSource::new(move || refresh().map_err(|error| error.to_string()));
        Self { tokens: Some(Arc::new(source)), ..self }.set("sasl.mechanism", "OAUTHBEARER")
    }

    pub(super) fn address(&self) -> Address {
        let setting = |key| self.settings.get(keys::usual_name(key));
        let protocol = setting("security.protocol").map(|it| it.to_ascii_lowercase());
        let protocol = protocol.unwrap_or_default();
        let mechanism = || setting("sasl.mechanism").cloned().unwrap_or_default();
        let files = ["ssl.ca.location", "ssl.certificate.location", "ssl.key.location"];
        let files = files.into_iter().filter_map(|key| Some((key, setting(key)?.clone())));
        Address::Network {
            brokers: self.brokers.clone(),
            tls: protocol.ends_with("ssl").then(|| files.collect()),
            mechanism: protocol.starts_with("sasl").then(mechanism),
        }
    }

    pub(super) fn check(&self) -> Result<()> {
        let protocol = self.settings.get("security.protocol");
        let uses_sasl = protocol.is_some_and(|it| it.to_ascii_lowercase().starts_with("sasl_"));
        let has_login = self.tokens.is_some() || self.settings.contains_key("sasl.password");
        let cause = if self.brokers.split(',').all(|broker| broker.trim().is_empty()) {
            "no broker is named; give an address such as \"localhost:9092\"".into()
        } else if self.replication_factor == Some(0) {
            "replication_factor is 0; a topic needs at least 1 replica".into()
        } else if !(MIN_TIMEOUT..=MAX_TIMEOUT).contains(&self.timeout) {
            format!("timeout={:?} is out of range; use 100 ms to an hour", self.timeout)
        } else if has_login && !uses_sasl {
            "a login needs security.protocol; set it to sasl_ssl or sasl_plaintext".into()
        } else {
            return self.settings.keys().try_for_each(|key| keys::check_allowed(key));
        };
        Err(Error::config(cause))
    }
}

impl From<&str> for KafkaConfig {
    fn from(brokers: &str) -> Self {
        Self::new(brokers)
    }
}

impl From<String> for KafkaConfig {
    fn from(brokers: String) -> Self {
        Self::new(brokers)
    }
}

/// It shows no setting's value, since any may be a secret under a mistyped name.
impl fmt::Debug for KafkaConfig {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KafkaConfig")
            .field("brokers", &self.brokers)
            .field("settings", &self.settings.keys())
            .field("replication_factor", &self.replication_factor)
            .field("timeout", &self.timeout)
            .finish_non_exhaustive()
    }
}
