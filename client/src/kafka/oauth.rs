//! Tokens for SASL OAUTHBEARER.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::SystemTime;

use parking_lot::Mutex;

/// What the hook of [`KafkaConfig::oauth_tokens`](crate::KafkaConfig::oauth_tokens) gives.
#[derive(Clone)]
pub struct OAuthToken {
    pub(super) value: String,
    pub(super) principal: String,
    pub(super) expires_at: SystemTime,
    pub(super) extensions: Vec<(String, String)>,
}

impl OAuthToken {
    /// A token, the name of whom it was issued to, and the time at which it expires.
    pub fn new(
        value: impl Into<String>,
        principal: impl Into<String>,
        expires_at: SystemTime,
    ) -> Self {
        Self { value: value.into(), principal: principal.into(), expires_at, extensions: vec![] }
    }

    /// Adds a SASL extension, which some hosted clusters ask for.
    #[must_use]
    pub fn extension(mut self, name: impl Into<String>, value: impl Into<String>) -> Self {
        self.extensions.push((name.into(), value.into()));
        self
    }
}

impl fmt::Debug for OAuthToken {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("OAuthToken")
            .field("principal", &self.principal)
            .field("expires_at", &self.expires_at)
            .finish_non_exhaustive()
    }
}

/// The user's hook. Each of librdkafka's clients asks for itself, so a token is shared for the
/// first half of its life.
pub(super) struct TokenSource {
    refresh: Box<dyn Fn() -> Result<OAuthToken, String> + Send + Sync>,
    latest: Mutex<Option<(OAuthToken, SystemTime)>>,
}

impl TokenSource {
    pub fn new(refresh: impl Fn() -> Result<OAuthToken, String> + Send + Sync + 'static) -> Self {
        Self { refresh: Box::new(refresh), latest: Mutex::new(None) }
    }

    pub fn token(&self) -> Result<OAuthToken, String> {
        let (mut latest, now) = (self.latest.lock(), SystemTime::now());
        if let Some((token, _)) = latest.as_ref().filter(|(_, half_life)| now < *half_life) {
            return Ok(token.clone());
        }
        let token = catch_unwind(AssertUnwindSafe(&self.refresh))
            .unwrap_or_else(|_| Err("the token hook panicked".into()))?;
        let life = token.expires_at.duration_since(now).unwrap_or_default();
        *latest = Some((token.clone(), now + life / 2));
        Ok(token)
    }
}
