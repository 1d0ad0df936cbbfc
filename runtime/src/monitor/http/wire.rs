//! One request and its answer on each connection. No request has a body that is read.

use std::borrow::Cow;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};

pub(super) const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_HEADERS: usize = 100;

/// The page may load and ask only this server, and cannot turn text into markup even by mistake.
const FIXED_HEADERS: &str = "\
    Connection: close\r\n\
    Cache-Control: no-store\r\n\
    Content-Security-Policy: default-src 'none'; script-src 'self'; style-src 'self'; \
    connect-src 'self'; img-src 'self'; base-uri 'none'; form-action 'none'; \
    frame-ancestors 'none'; require-trusted-types-for 'script'\r\n\
    Cross-Origin-Resource-Policy: same-origin\r\n\
    Referrer-Policy: no-referrer\r\n\
    X-Content-Type-Options: nosniff\r\n";

pub(super) struct Request {
    pub method: String,
    /// Not decoded.
    pub path: String,
    pub query: String,
    /// Only HTTP/1.0, which no browser speaks, may have none.
    pub host: Option<String>,
    pub authorization: Option<String>,
}

impl Request {
    /// `None` if the head is not complete yet.
    pub fn parse(bytes: &[u8]) -> Result<Option<Self>, Response> {
        let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
        let mut head = httparse::Request::new(&mut headers);
        let malformed = |cause| Response::error(400, format!("the request is malformed: {cause}"));
        if head.parse(bytes).map_err(|cause| malformed(cause.to_string()))?.is_partial() {
            return Ok(None);
        }
        let header = |name: &str| {
            let mut all = head.headers.iter().filter(|it| it.name.eq_ignore_ascii_case(name));
            match (all.next(), all.next()) {
                (_, Some(_)) => Err(malformed(format!("it has two {name} headers"))),
                (one, _) => Ok(one.map(|it| String::from_utf8_lossy(it.value).into_owned())),
            }
        };
        let (host, authorization) = (header("Host")?, header("Authorization")?);
        let target = head.path.unwrap_or_default();
        if !target.starts_with('/') || (host.is_none() && head.version != Some(0)) {
            return Err(malformed("it needs a path and a Host header".into()));
        }
        let (path, query) = target.split_once('?').unwrap_or((target, ""));
        let method = head.method.unwrap_or_default().into();
        Ok(Some(Self { method, path: path.into(), query: query.into(), host, authorization }))
    }

    pub fn parameter(&self, name: &str) -> Option<Cow<'_, str>> {
        let value = self.query.split('&').find_map(|it| it.strip_prefix(name)?.strip_prefix('='));
        value.map(|value| percent_decode_str(value).decode_utf8_lossy())
    }
}

pub(super) struct Response {
    status: u16,
    content_type: &'static str,
    pub body: Cow<'static, [u8]>,
}

impl Response {
    pub fn new(
        status: u16,
        content_type: &'static str,
        body: impl Into<Cow<'static, [u8]>>,
    ) -> Self {
        Self { status, content_type, body: body.into() }
    }

    pub fn json(status: u16, value: &Value) -> Self {
        Self::json_text(status, &value.to_string())
    }

    /// It may be read with `curl`, so what would drive a terminal is escaped too.
    pub fn json_text(status: u16, text: &str) -> Self {
        let mut body = String::with_capacity(text.len() + 1);
        for character in text.chars() {
            match crate::support::hidden::is_hidden(character) {
                true => body += &format!("\\u{:04x}", u32::from(character)),
                false => body.push(character),
            }
        }
        Self::new(status, "application/json", (body + "\n").into_bytes())
    }

    pub fn error(status: u16, message: impl ToString) -> Self {
        Self::json(status, &json!({ "error": message.to_string() }))
    }

    pub fn head(&self) -> String {
        let (reason, header) = match self.status {
            200 => ("OK", ""),
            400 => ("Bad Request", ""),
            401 => ("Unauthorized", "WWW-Authenticate: Bearer\r\n"),
            403 => ("Forbidden", ""),
            404 => ("Not Found", ""),
            405 => ("Method Not Allowed", "Allow: GET, HEAD\r\n"),
            421 => ("Misdirected Request", ""),
            431 => ("Request Header Fields Too Large", ""),
            503 => ("Service Unavailable", ""),
            _ => ("Internal Server Error", ""),
        };
        let Self { status, content_type, body } = self;
        format!(
            "HTTP/1.1 {status} {reason}\r\nContent-Type: {content_type}\r\nContent-Length: {}\r\n\
             {header}{FIXED_HEADERS}\r\n",
            body.len()
        )
    }
}
