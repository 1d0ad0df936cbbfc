//! An answer, and the headers that every answer has.

use hyper::StatusCode;
use hyper::header::{self, HeaderName, HeaderValue};
use semel_client::ErrorKind as ClientErrorKind;
use serde_json::{Value, json};

use crate::support::hidden::is_hidden;
use crate::{Error, ErrorKind};

/// The page may load and ask only this server, and cannot turn text into markup even by mistake.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; \
    img-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; \
    require-trusted-types-for 'script'; trusted-types 'none'";

pub(super) struct Response {
    status: u16,
    content_type: &'static str,
    body: String,
}

impl Response {
    pub fn new(status: u16, content_type: &'static str, body: impl Into<String>) -> Self {
        Self { status, content_type, body: body.into() }
    }

    pub fn health(is_well: bool, words: &str) -> Self {
        Self::new(
            if is_well { 200 } else { 503 },
            "text/plain; charset=utf-8",
            format!("{words}\n"),
        )
    }

    pub fn json(status: u16, value: &Value) -> Self {
        Self::json_text(status, &value.to_string())
    }

    /// It may be read with `curl`, so what would drive a terminal is escaped too.
    pub fn json_text(status: u16, text: &str) -> Self {
        let mut body = String::with_capacity(text.len() + 1);
        for character in text.chars() {
            match is_hidden(character) {
                true => body += &format!("\\u{:04x}", u32::from(character)),
                false => body.push(character),
            }
        }
        Self::new(status, "application/json", body + "\n")
    }

    pub fn error(status: u16, message: impl ToString) -> Self {
        Self::json(status, &json!({ "error": message.to_string() }))
    }

    pub fn into_http(self) -> hyper::Response<String> {
        let status = StatusCode::from_u16(self.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR);
        let always = [
            (header::CONTENT_TYPE, self.content_type),
            (header::CACHE_CONTROL, "no-store"),
            (header::CONTENT_SECURITY_POLICY, POLICY),
            (HeaderName::from_static("cross-origin-resource-policy"), "same-origin"),
            (header::REFERRER_POLICY, "no-referrer"),
            (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
        ];
        let further = match status {
            StatusCode::UNAUTHORIZED => Some((header::WWW_AUTHENTICATE, "Bearer")),
            StatusCode::METHOD_NOT_ALLOWED => Some((header::ALLOW, "GET, HEAD")),
            _ => None,
        };
        let headers = always.into_iter().chain(further);
        let mut response = hyper::Response::new(self.body);
        *response.status_mut() = status;
        response
            .headers_mut()
            .extend(headers.map(|(name, it)| (name, HeaderValue::from_static(it))));
        response
    }
}

impl From<Error> for Response {
    fn from(error: Error) -> Self {
        if let Some(owner) = error.owner() {
            return Self::json(421, &json!({ "error": error.to_string(), "owner": owner }));
        }
        let status = match (error.kind(), error.client_error().map(semel_client::Error::kind)) {
            (ErrorKind::Invalid, _) => 400,
            (_, Some(ClientErrorKind::UnknownTopic)) => 404,
            _ => 503,
        };
        Self::error(status, error)
    }
}

impl From<semel_client::Error> for Response {
    fn from(error: semel_client::Error) -> Self {
        Error::from(error).into()
    }
}
