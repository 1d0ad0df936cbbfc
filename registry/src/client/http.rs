//! One request to the registry, and what its outcome means.

use std::error::Error;
use std::path::Path;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::percent_decode_str;
use reqwest::header::{ACCEPT, AUTHORIZATION, CONTENT_TYPE, HeaderValue};
use reqwest::redirect::Policy;
use reqwest::{Certificate, Client, Identity, Method, StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::config::{Login, RegistryConfig};

const MEDIA_TYPE: &str = "application/vnd.schemaregistry.v1+json";
const MAX_REPLY_BYTES: usize = 8 << 20;
const MAX_QUOTED_BYTES: usize = 600;
/// The registry's codes for a subject, a version and a schema that it does not have.
const NOT_FOUND: [u32; 3] = [40401, 40402, 40403];

/// Why there is no answer, sorted by what the asker must do.
#[derive(Clone, Debug)]
pub(super) enum Failure {
    /// It may work later.
    Away(String),
    /// The URL or the login is wrong, which says nothing about any record.
    Denied(String),
    /// A 404 that is not the registry's own. It comes from a wrong URL or a gateway.
    NoSuchPath,
    /// The registry says that it has no such thing.
    Missing(String),
    /// What was sent or received can never be used.
    Refused(String),
}

pub(super) struct Http {
    client: Client,
    /// Without its user and password.
    pub base: Url,
    login: Option<Login>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Complaint {
    error_code: u32,
    message: Option<String>,
}

impl Http {
    pub fn new(config: RegistryConfig) -> Result<Self, String> {
        // No message quotes the URL, which may hold a password in a place where it was not meant to be.
        let mut base =
            Url::parse(&config.url).map_err(|it| format!("its URL is not valid: {it}"))?;
        if !matches!(base.scheme(), "http" | "https") {
            return Err("its URL must begin with http:// or https://".into());
        }
        if base.query().is_some() || base.fragment().is_some() || base.path().contains(['@', ',']) {
            return Err("give one URL with no query, and percent-encode a password in it".into());
        }
        let decoded = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let (user, password) = (decoded(base.username()), base.password().map(decoded));
        let in_url = (!user.is_empty() || password.is_some())
            .then(|| Login::Basic(user, password.unwrap_or_default()));
        let _ = (base.set_username(""), base.set_password(None));
        let is_secure = base.scheme() == "https";
        if !is_secure && (config.ca_file.is_some() || config.identity.is_some()) {
            return Err("certificates need a URL that begins with https://".into());
        }

        // It fails only if the program has chosen a provider already.
        #[allow(deprecated, reason = "the other provider needs a far heavier C build")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        // A redirect or a proxy would take the credentials to a host that nobody named.
        let mut client = Client::builder().redirect(Policy::none()).no_proxy();
        client = client.timeout(config.timeout);
        if let Some(path) = &config.ca_file {
            let roots = Certificate::from_pem_bundle(&read(path)?).ok().filter(|it| !it.is_empty());
            let roots = roots.ok_or_else(|| format!("{} has no certificate", path.display()))?;
            client = client.tls_certs_only(roots);
        } else if !is_secure {
            // Plain HTTP must work on a machine that has no certificates.
            client = client.tls_certs_only([]);
        }
        if let Some([chain, key]) = &config.identity {
            let pem = [read(chain)?, read(key)?].join(&b'\n');
            client = client.identity(Identity::from_pem(&pem).map_err(|_| {
                format!("{} and {} are not a certificate and a key", chain.display(), key.display())
            })?);
        }
        let client = client.build().map_err(causes)?;
        let http = Self { client, base, login: config.login.or(in_url) };
        http.authorization().map(|_| http)
    }

    /// The header, and the secrets in it.
    fn authorization(&self) -> Result<Option<(HeaderValue, [String; 2])>, String> {
        let (scheme, token, password) = match &self.login {
            None => return Ok(None),
            Some(Login::Basic(user, password)) => {
                ("Basic", STANDARD.encode(format!("{user}:{password}")), password.clone())
            }
            Some(Login::Bearer(token)) => ("Bearer", token.trim().into(), String::new()),
            Some(Login::BearerFile(path)) => {
                ("Bearer", String::from_utf8_lossy(&read(path)?).trim().into(), String::new())
            }
        };
        let header = HeaderValue::from_str(&format!("{scheme} {token}")).ok();
        let mut header = (header.filter(|_| !token.is_empty()))
            .ok_or("its token is empty, or has characters that a header cannot hold")?;
        header.set_sensitive(true);
        Ok(Some((header, [token, password])))
    }

    /// A POST if there is a body, and else a GET.
    pub async fn request<T: DeserializeOwned>(
        &self,
        path: &[&str],
        query: Option<&str>,
        body: Option<String>,
    ) -> Result<T, Failure> {
        let mut url = self.base.clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(path);
        }
        url.set_query(query);
        let is_post = body.is_some();
        let method = if is_post { Method::POST } else { Method::GET };
        let mut request = self.client.request(method, url);
        request = request.header(ACCEPT, format!("{MEDIA_TYPE}, application/json"));
        if let Some(body) = body {
            request = request.header(CONTENT_TYPE, MEDIA_TYPE).body(body);
        }
        let login =
            self.authorization().map_err(|it| Failure::Away(format!("has no login: {it}")))?;
        let (header, secrets) = login.unzip();
        if let Some(header) = header {
            request = request.header(AUTHORIZATION, header);
        }

        let away = |error| Failure::Away(format!("cannot be reached: {}", causes(error)));
        let (mut response, mut reply) = (request.send().await.map_err(away)?, Vec::new());
        let status = response.status();
        while let Some(chunk) = response.chunk().await.map_err(away)? {
            if reply.len() + chunk.len() > MAX_REPLY_BYTES {
                return Err(Failure::Away("sent a reply of more than 8 MiB".into()));
            }
            reply.extend_from_slice(&chunk);
        }
        if !status.is_success() {
            return Err(failure(status, is_post, &reply, &secrets.unwrap_or_default()));
        }
        serde_json::from_slice(&reply).map_err(|error| {
            let cause = quoted(error.to_string(), &secrets.unwrap_or_default());
            Failure::Away(format!("sent a reply that is not a registry's ({cause}); check its URL"))
        })
    }
}

fn failure(status: StatusCode, is_post: bool, reply: &[u8], secrets: &[String]) -> Failure {
    let Complaint { error_code, message } = serde_json::from_slice(reply).unwrap_or_default();
    let message = quoted(message.unwrap_or_default(), secrets);
    match status.as_u16() {
        404 if NOT_FOUND.contains(&error_code) => Failure::Missing(message),
        404 => Failure::NoSuchPath,
        409 if is_post => {
            Failure::Refused(format!("it is incompatible with an earlier version: {message}"))
        }
        422 if is_post => Failure::Refused(message),
        401 | 403 => Failure::Denied(format!("answered {status}; check the login and its rights")),
        408 | 429 | 500.. => Failure::Away(format!("answered {status} {message}").trim().into()),
        _ => Failure::Denied(format!("answered {status}; check its URL")),
    }
}

/// A server may repeat what it was sent.
fn quoted(mut text: String, secrets: &[String]) -> String {
    for secret in secrets.iter().filter(|it| !it.is_empty()) {
        text = text.replace(secret, "***");
    }
    text.truncate(text.floor_char_boundary(MAX_QUOTED_BYTES));
    text.replace(char::is_control, " ")
}

fn read(path: &Path) -> Result<Vec<u8>, String> {
    std::fs::read(path).map_err(|error| format!("cannot read {}: {error}", path.display()))
}

fn causes(error: reqwest::Error) -> String {
    let error = error.without_url();
    let chain = std::iter::successors(Some(&error as &dyn Error), |it| (*it).source());
    chain.last().map(ToString::to_string).unwrap_or_default()
}
