//! The client's settings, under librdkafka's names. No message quotes a value that may be secret.

use std::collections::BTreeMap;
use std::path::PathBuf;

use semel::cli::PASSWORD_VARIABLE;

const KEYS: [&str; 8] = [
    "client.id",
    "sasl.mechanism",
    "sasl.password",
    "sasl.username",
    "security.protocol",
    "ssl.ca.location",
    "ssl.certificate.location",
    "ssl.key.location",
];

pub struct Settings {
    pub client_id: String,
    pub tls: Option<TlsFiles>,
    pub login: Option<Login>,
}

pub struct TlsFiles {
    /// The system's authorities are trusted if this is absent.
    pub authorities: Option<PathBuf>,
    /// The client's own certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub struct Login {
    pub mechanism: Mechanism,
    pub user: String,
    pub password: String,
}

#[derive(Clone, Copy)]
pub enum Mechanism {
    Plain,
    ScramSha256,
    ScramSha512,
}

impl Mechanism {
    pub fn name(self) -> &'static str {
        match self {
            Self::Plain => "PLAIN",
            Self::ScramSha256 => "SCRAM-SHA-256",
            Self::ScramSha512 => "SCRAM-SHA-512",
        }
    }
}

type Values<'a> = BTreeMap<&'a str, &'a str>;

impl Settings {
    /// Reads `KEY=VALUE` entries, each with where it was given. The last of a key counts.
    pub fn parse<'a>(entries: impl Iterator<Item = (String, &'a str)>) -> Result<Self, String> {
        let mut values = Values::new();
        for (place, entry) in entries {
            let is_name = |key: &str| key.chars().all(|it| it.is_ascii_lowercase() || it == '.');
            let pair = entry.split_once('=').map(|(key, value)| (key.trim(), value.trim_start()));
            let (key, value) = pair
                .filter(|(key, _)| is_name(key))
                .ok_or_else(|| format!("{place} needs the form KEY=VALUE"))?;
            let key = if key == "sasl.mechanisms" { "sasl.mechanism" } else { key };
            if !KEYS.contains(&key) {
                return Err(format!("{place} has the unknown key {key}; use {}", KEYS.join(", ")));
            }
            values.insert(key, value);
        }
        let protocol = values.get("security.protocol").map(|it| it.to_ascii_lowercase());
        let (has_tls, has_login) = match protocol.as_deref() {
            None | Some("plaintext") => (false, false),
            Some("ssl") => (true, false),
            Some("sasl_plaintext") => (false, true),
            Some("sasl_ssl") => (true, true),
            Some(_) => {
                return Err(
                    "security.protocol is plaintext, ssl, sasl_plaintext or sasl_ssl".into()
                );
            }
        };
        // Ignoring these would leave a user who expects TLS without it.
        for (is_used, prefix, protocols) in [
            (has_tls, "ssl.", "ssl or sasl_ssl"),
            (has_login, "sasl.", "sasl_ssl or sasl_plaintext"),
        ] {
            if let Some(key) = values.keys().find(|key| !is_used && key.starts_with(prefix)) {
                return Err(format!("{key} has no effect; add -X security.protocol={protocols}"));
            }
        }
        Ok(Self {
            client_id: values.get("client.id").unwrap_or(&"semel").to_string(),
            tls: has_tls.then(|| tls_files(&values)).transpose()?,
            login: has_login.then(|| login(&values)).transpose()?,
        })
    }

    /// The same settings, for the library's client.
    #[cfg(feature = "kafka")]
    pub fn applied_to(self, config: semel::client::KafkaConfig) -> semel::client::KafkaConfig {
        let protocol = match (&self.tls, &self.login) {
            (None, None) => "plaintext",
            (Some(_), None) => "ssl",
            (None, Some(_)) => "sasl_plaintext",
            (Some(_), Some(_)) => "sasl_ssl",
        };
        let mut config = config.set("client.id", self.client_id).set("security.protocol", protocol);
        if let Some(TlsFiles { authorities, identity }) = self.tls {
            let (certificate, key) = identity.unzip();
            for (name, path) in [("ca", authorities), ("certificate", certificate), ("key", key)] {
                if let Some(path) = path {
                    config = config.set(format!("ssl.{name}.location"), path.to_string_lossy());
                }
            }
        }
        if let Some(Login { mechanism, user, password }) = self.login {
            config = config.set("sasl.mechanism", mechanism.name());
            config = config.set("sasl.username", user).set("sasl.password", password);
        }
        config
    }
}

fn tls_files(values: &Values) -> Result<TlsFiles, String> {
    let path = |key| values.get(key).map(PathBuf::from);
    let (certificate, key) = (path("ssl.certificate.location"), path("ssl.key.location"));
    if certificate.is_some() != key.is_some() {
        return Err("give both ssl.certificate.location and ssl.key.location, or neither".into());
    }
    Ok(TlsFiles { authorities: path("ssl.ca.location"), identity: certificate.zip(key) })
}

fn login(values: &Values) -> Result<Login, String> {
    let name = values.get("sasl.mechanism").unwrap_or(&"");
    let mechanism = [Mechanism::Plain, Mechanism::ScramSha256, Mechanism::ScramSha512]
        .into_iter()
        .find(|it| it.name().eq_ignore_ascii_case(name))
        .ok_or("set sasl.mechanism to SCRAM-SHA-512, SCRAM-SHA-256 or PLAIN")?;
    let user = values.get("sasl.username").ok_or("SASL needs -X sasl.username=NAME")?.to_string();
    let password = values.get("sasl.password").map(|it| it.to_string());
    let password = password.or_else(|| std::env::var(PASSWORD_VARIABLE).ok()).ok_or_else(|| {
        format!(
            "SASL needs a password: set {PASSWORD_VARIABLE}, or sasl.password in --client-config"
        )
    })?;
    Ok(Login { mechanism, user, password })
}
