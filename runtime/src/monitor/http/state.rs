//! `/state/STORE/KEY` and `/state/STORE?prefix=...`, and the same for the console.

use std::io::{self, Write};

use percent_encoding::percent_decode_str;
use semel_client::Offsets;
use semel_operators::engine::{AnyValue, Exposed, KeyPart, Selection, encode_key, parts_of};
use serde_json::{Value, json};

use super::request::Request;
use super::response::Response;
use super::shown;
use crate::app::scan::Scan;
use crate::monitor::meter::Phase;
use crate::stored::json::key_json;
use crate::{App, Cursor, Error, ErrorKind, Monitor};

const MAX_JSON_BYTES: usize = 64 << 20;
const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;
/// As a whole segment that is not percent-encoded, it stands for `None`.
const NONE: &str = "@";

pub(super) async fn answer(
    monitor: &Monitor,
    path: &str,
    request: &Request,
) -> Result<Response, Response> {
    let (name, key) = path.split_once('/').map_or((path, None), |(name, key)| (name, Some(key)));
    let store = Store::find(monitor, &percent_decode_str(name).decode_utf8_lossy())?;
    // A store whose key is `()` has one value, and no segment to name it by.
    if key.is_none() && !parts_of(&store.shape).is_empty() {
        let Listing { entries, next } =
            store.scan(Parameters::parse(request.parameters())?).await?;
        let entries =
            entries.iter().map(|(key, value)| format!(r#"{{"key":{key},"value":{value}}}"#));
        let (entries, next) = (Vec::from_iter(entries).join(","), json!(next));
        return Ok(Response::json_text(
            200,
            &format!(r#"{{"entries":[{entries}],"next":{next}}}"#),
        ));
    }
    let parts = match (&*store.shape, key) {
        ("text" | "bytes", Some(whole)) => vec![part(whole)],
        _ => key.iter().flat_map(|key| key.split('/')).map(part).collect(),
    };
    match store.get(&parts, "with a segment of the path for each part").await? {
        Some(json) => Ok(Response::json_text(200, &json)),
        None => Err(Response::error(404, format!("`{}` has no such key", store.name))),
    }
}

/// The key comes as parameters, since a browser would resolve a segment such as `..`. The value goes as
/// text, since it would round large numbers.
pub(super) async fn shown_value(monitor: &Monitor, request: &Request) -> Result<Value, Response> {
    let store = Store::find(monitor, &request.text("store"))?;
    let parts =
        Vec::from_iter(request.parameters().filter(|it| it.0 == "key").map(|it| part(it.1)));
    let value = store.get(&parts, "with a field for each part").await?;
    Ok(json!({ "value": shown::field(value.as_deref().map(str::as_bytes), shown::SINGLE_BYTES) }))
}

pub(super) async fn shown_entries(monitor: &Monitor, request: &Request) -> Result<Value, Response> {
    let store = Store::find(monitor, &request.text("store"))?;
    let parameters = Parameters::parse(request.parameters().filter(|it| it.0 != "store"))?;
    let Listing { entries, next } = store.scan(parameters).await?;
    let field = |text: &String| shown::field(Some(text.as_bytes()), shown::LISTED_BYTES);
    let entries = entries.iter().map(|(key, value)| json!([field(key), field(value)]));
    let now_ms = store.app.client().now_ms();
    Ok(json!({ "entries": Value::from_iter(entries), "next": next, "nowMs": now_ms }))
}

/// One that can be queried, of a job that runs.
struct Store {
    app: App,
    exposed: Exposed,
    name: String,
    shape: String,
    shards: u32,
}

/// Keys and values as JSON, and the cursor of the next page.
struct Listing {
    entries: Vec<(String, String)>,
    next: Option<String>,
}

impl Store {
    fn find(monitor: &Monitor, name: &str) -> Result<Self, Response> {
        let (phase, watched) = (monitor.phase(), monitor.0.watched.lock().clone());
        let (job, app) = match (watched.job.zip(watched.read_state), watched.phase) {
            (Some(((job, _), app)), Phase::Running) => (job, app().ok_or_else(Error::stopped)?),
            (None, Phase::Running) => {
                return Err(Response::error(404, "a broker alone has no stores"));
            }
            _ => {
                return Err(Response::error(
                    503,
                    format!("the job is not ready: {}", phase.name()),
                ));
            }
        };
        let spec = |exposed: &Exposed| &job.plan.stores()[exposed.store.index()];
        let Some(exposed) = job.plan.exposed().iter().find(|it| *spec(it).name == *name) else {
            let stores = Vec::from_iter(job.plan.exposed().iter().map(|it| &*spec(it).name));
            let error = format!("the job has no table or value, map or list state named `{name}`");
            return Err(Response::json(404, &json!({ "error": error, "stores": stores })));
        };
        let shape = spec(exposed).key_shape.to_string();
        Ok(Self { app, exposed: *exposed, name: name.into(), shape, shards: job.shards })
    }

    async fn get(&self, parts: &[KeyPart], how: &str) -> Result<Option<String>, Response> {
        let Exposed { store, read, scanner, .. } = self.exposed;
        let key = encode_key(&self.shape, parts).map_err(|cause| self.misfit(how, &cause))?;
        let (place, after) = ((store, (scanner.shard)(&key, self.shards)), Offsets::new());
        let value = self.app.read_shard(place, &after, move |it| read(it, &key)).await?;
        value.map(|value| self.json(&value)).transpose()
    }

    async fn scan(&self, parameters: Parameters) -> Result<Listing, Response> {
        let Parameters { prefix, text, from, before, limit, cursor, is_local } = parameters;
        let selection = Selection::written(&self.shape, &prefix, text, [&from, &before])
            .map_err(|cause| self.misfit("with a parameter for each part", &cause))?;
        let scan = Scan {
            store: self.exposed.store,
            scanner: self.exposed.scanner,
            selection: &selection,
            cursor: cursor.as_ref(),
            is_local,
            after: &Offsets::new(),
            limit: limit.unwrap_or(DEFAULT_LIMIT),
        };
        let page = self.app.scan(scan, Ok).await?;
        let (mut entries, mut bytes, mut next) = (Vec::new(), 0, page.next);
        for (key, value) in page.entries {
            let json = self.json(&value)?;
            bytes += key.len() + json.len();
            if bytes > MAX_JSON_BYTES && !entries.is_empty() {
                next = Some(Cursor(key));
                break;
            }
            entries.push((key_json(&self.shape, &key), json));
        }
        Ok(Listing { entries, next: next.map(|cursor| cursor.to_string()) })
    }

    fn json(&self, value: &AnyValue) -> Result<String, Response> {
        let mut json = Limited(Vec::new());
        (self.exposed.write_json)(value, &mut json).map_err(|cause| {
            Response::error(500, format!("the value cannot be given as JSON: {cause}"))
        })?;
        Ok(String::from_utf8_lossy(&json.0).into())
    }

    fn misfit(&self, how: &str, cause: &str) -> Error {
        invalid(format!("the keys of `{}` are {}, {how}: {cause}", self.name, self.shape))
    }
}

#[derive(Default)]
struct Parameters {
    prefix: Vec<KeyPart>,
    text: Option<Vec<u8>>,
    from: Vec<KeyPart>,
    before: Vec<KeyPart>,
    limit: Option<usize>,
    cursor: Option<Cursor>,
    is_local: bool,
}

impl Parameters {
    fn parse<'a>(given: impl Iterator<Item = (&'a str, &'a str)>) -> Result<Self, Error> {
        let mut all = Self::default();
        for (name, value) in given {
            match name {
                "prefix" => all.prefix.push(part(value)),
                "starts_with" => all.text = Some(percent_decode_str(value).collect()),
                "from" => all.from.push(part(value)),
                "before" => all.before.push(part(value)),
                "cursor" => all.cursor = Some(value.parse()?),
                "limit" => {
                    let limit = value.parse().ok().filter(|limit| (1..=MAX_LIMIT).contains(limit));
                    let refusal = || invalid(format!("the limit must be from 1 to {MAX_LIMIT}"));
                    all.limit = Some(limit.ok_or_else(refusal)?);
                }
                "local" => {
                    all.is_local = value.parse().map_err(|_| invalid("local is true or false"))?
                }
                _ => {
                    let known = "prefix, starts_with, from, before, limit, cursor and local";
                    return Err(invalid(format!("there is no parameter `{name}`, only {known}")));
                }
            }
        }
        Ok(all)
    }
}

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

fn part(segment: &str) -> KeyPart {
    let bytes = percent_decode_str(segment).collect();
    if segment == NONE { KeyPart::NoneOr(bytes) } else { KeyPart::Text(bytes) }
}

struct Limited(Vec<u8>);

impl Write for Limited {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.0.len() + bytes.len() > MAX_JSON_BYTES {
            return Err(io::Error::other("it is longer than 64 MiB"));
        }
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
