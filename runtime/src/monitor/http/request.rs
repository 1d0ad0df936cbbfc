//! What the routes need of a request. No request has a body that is read.

use std::str::FromStr;

use hyper::body::Incoming;
use hyper::header::{AUTHORIZATION, HOST, HeaderName};
use hyper::{Method, Version};
use percent_encoding::percent_decode_str;

use super::response::Response;

pub(super) struct Request {
    pub only_reads: bool,
    /// Not decoded.
    pub path: String,
    query: String,
    /// Only HTTP/1.0, which no browser speaks, may have none.
    pub host: Option<String>,
    pub authorization: Option<String>,
}

impl Request {
    pub fn of(request: &hyper::Request<Incoming>) -> Result<Self, Response> {
        let (uri, headers) = (request.uri(), request.headers());
        let malformed = |cause| Response::error(400, format!("the request is malformed: {cause}"));
        let header = |name: HeaderName| {
            let mut all = headers.get_all(&name).iter();
            match (all.next(), all.next()) {
                (_, Some(_)) => Err(malformed(format!("it has two {name} headers"))),
                (one, _) => Ok(one.map(|it| String::from_utf8_lossy(it.as_bytes()).into_owned())),
            }
        };
        let (host, authorization) = (header(HOST)?, header(AUTHORIZATION)?);
        // A target with a host of its own would go around the check of the header.
        let is_path = uri.authority().is_none() && uri.path().starts_with('/');
        if !is_path || (host.is_none() && request.version() != Version::HTTP_10) {
            return Err(malformed("it needs a path and a Host header".into()));
        }
        Ok(Self {
            only_reads: matches!(*request.method(), Method::GET | Method::HEAD),
            path: uri.path().into(),
            // Forms and HTTP libraries write a space so.
            query: uri.query().unwrap_or_default().replace('+', " "),
            host,
            authorization,
        })
    }

    /// Their names and values, not decoded.
    pub fn parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        let all = self.query.split('&').filter(|it| !it.is_empty());
        all.map(|it| it.split_once('=').unwrap_or((it, "")))
    }

    /// Empty if it is missing.
    pub fn text(&self, name: &str) -> String {
        let value = self.parameters().find(|it| it.0 == name).unwrap_or_default().1;
        percent_decode_str(value).decode_utf8_lossy().into()
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>, Response> {
        let parsed = self.parameters().find(|it| it.0 == name).map(|it| it.1.parse()).transpose();
        parsed.map_err(|_| Response::error(400, format!("`{name}` must be a whole number")))
    }
}
