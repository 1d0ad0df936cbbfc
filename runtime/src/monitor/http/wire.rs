//! One request and its answer on each connection. No request has a body that is read.

use std::borrow::Cow;
use std::io;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use serde_json::{Value, json};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::time::timeout;

use super::{Site, routes};

const MAX_HEAD_BYTES: usize = 32 << 10;
const MAX_HEADERS: usize = 100;
const READ_TIME: Duration = Duration::from_secs(5);
const ANSWER_TIME: Duration = Duration::from_secs(10);
const WRITE_TIME: Duration = Duration::from_secs(10);
const LINGER_TIME: Duration = Duration::from_secs(1);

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
    query: String,
    /// Only HTTP/1.0, which no browser speaks, may have none.
    pub host: Option<String>,
    pub authorization: Option<String>,
}

impl Request {
    /// `None` if the head is not complete yet.
    fn parse(bytes: &[u8]) -> Result<Option<Self>, Response> {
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
    body: Cow<'static, [u8]>,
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
            match crate::hidden::is_hidden(character) {
                true => body += &format!("\\u{:04x}", u32::from(character)),
                false => body.push(character),
            }
        }
        Self::new(status, "application/json", (body + "\n").into_bytes())
    }

    pub fn error(status: u16, message: impl ToString) -> Self {
        Self::json(status, &json!({ "error": message.to_string() }))
    }

    fn head(&self) -> String {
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

/// A client that is silent, slow or gone is dropped without a word.
pub(super) async fn converse(mut stream: TcpStream, site: &Site) -> io::Result<()> {
    let (response, wants_body) = match timeout(READ_TIME, read(&mut stream)).await?? {
        Ok(request) => {
            let late = |_| Response::error(503, "the job or its broker gave no answer in time");
            let answered = timeout(ANSWER_TIME, routes::answer(site, &request)).await;
            (answered.unwrap_or_else(late), request.method != "HEAD")
        }
        Err(refusal) => (refusal, true),
    };
    let body = if wants_body { &response.body[..] } else { &[] };
    timeout(WRITE_TIME, stream.write_all(&[response.head().as_bytes(), body].concat())).await??;
    stream.shutdown().await?;
    // Closing with unread input would reset the connection, and could lose the answer.
    timeout(LINGER_TIME, tokio::io::copy(&mut stream, &mut tokio::io::sink())).await?.map(drop)
}

async fn read(stream: &mut TcpStream) -> io::Result<Result<Request, Response>> {
    let (mut head, mut limited) = (Vec::with_capacity(1024), stream.take(MAX_HEAD_BYTES as u64));
    while limited.read_buf(&mut head).await? > 0 {
        if let Some(parsed) = Request::parse(&head).transpose() {
            return Ok(parsed);
        }
    }
    match head.len() < MAX_HEAD_BYTES {
        true => Err(io::ErrorKind::UnexpectedEof.into()),
        false => Ok(Err(Response::error(431, "the path and headers must fit in 32 KiB"))),
    }
}
