//! `/state/STORE/KEY` and `/state/STORE?prefix=...`.

use std::io::{self, Write};

use percent_encoding::percent_decode_str;
use semel_client::Offsets;
use semel_operators::engine::{Exposed, KeyPart, Selection, StoreSpec, encode_key, parts_of};
use serde_json::json;

use super::wire::Response;
use crate::app::scan::Scan;
use crate::monitor::meter::Phase;
use crate::stored::json::key_json;
use crate::{App, Cursor, Error, ErrorKind, Monitor};

const MAX_JSON_BYTES: usize = 64 << 20;
const DEFAULT_LIMIT: usize = 100;
const MAX_LIMIT: usize = 10_000;
/// As a whole segment that is not percent-encoded, it stands for `None`.
const NONE: &str = "@";

pub(super) async fn answer(monitor: &Monitor, path: &str, query: &str) -> Result<Response, Error> {
    let (phase, watched) = (monitor.phase(), monitor.0.watched.lock().clone());
    let (job, app) = match (watched.job.zip(watched.read_state), watched.phase) {
        (Some(((job, _), app)), Phase::Running) => (job, app().ok_or_else(Error::stopped)?),
        (None, Phase::Running) => return Ok(Response::error(404, "a broker alone has no stores")),
        _ => return Ok(Response::error(503, format!("the job is not ready: {}", phase.name()))),
    };
    let (name, key) = path.split_once('/').map_or((path, None), |(name, key)| (name, Some(key)));
    let name = percent_decode_str(name).decode_utf8_lossy();
    let spec = |exposed: &Exposed| &job.plan.stores()[exposed.store.index()];
    let Some(store) = job.plan.exposed().iter().find(|it| *spec(it).name == *name) else {
        let stores = Vec::from_iter(job.plan.exposed().iter().map(|it| &*spec(it).name));
        let error = format!("the job has no table or value, map or list state named `{name}`");
        return Ok(Response::json(404, &json!({ "error": error, "stores": stores })));
    };
    // A store whose key is `()` has one value, and no segment to name it by.
    let answered = match key.is_some() || parts_of(&spec(store).key_shape).is_empty() {
        true => get(&app, (*store, spec(store)), key, job.shards).await,
        false => scan(&app, (*store, spec(store)), query).await,
    };
    match answered {
        Err(error) if error.owner().is_some() => {
            Ok(Response::json(421, &json!({ "error": error.to_string(), "owner": error.owner() })))
        }
        answered => answered,
    }
}

async fn get(
    app: &App,
    (store, StoreSpec { name, key_shape: shape, .. }): (Exposed, &StoreSpec),
    key: Option<&str>,
    shards: u32,
) -> Result<Response, Error> {
    let parts = match (&**shape, key) {
        ("text" | "bytes", Some(whole)) => vec![part(whole)],
        _ => key.iter().flat_map(|key| key.split('/')).map(part).collect(),
    };
    let key = encode_key(shape, &parts).map_err(|cause| {
        let how = "with a segment of the path for each part";
        invalid(format!("the keys of `{name}` are {shape}, {how}: {cause}"))
    })?;
    let (place, after) = ((store.store, (store.scanner.shard)(&key, shards)), Offsets::new());
    let Some(value) = app.read_shard(place, &after, move |it| (store.read)(it, &key)).await? else {
        return Ok(Response::error(404, format!("`{name}` has no such key")));
    };
    let mut json = Limited(Vec::new());
    Ok(match (store.write_json)(&value, &mut json) {
        Ok(()) => Response::json_text(200, &String::from_utf8_lossy(&json.0)),
        Err(cause) => unwritable(&cause),
    })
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
    fn parse(query: &str) -> Result<Self, Error> {
        let mut all = Self::default();
        // Forms and HTTP libraries write a space so.
        for parameter in query.replace('+', " ").split('&').filter(|it| !it.is_empty()) {
            let (name, value) = parameter.split_once('=').unwrap_or((parameter, ""));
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

async fn scan(
    app: &App,
    (store, StoreSpec { name, key_shape: shape, .. }): (Exposed, &StoreSpec),
    query: &str,
) -> Result<Response, Error> {
    let Parameters { prefix, text, from, before, limit, cursor, is_local } =
        Parameters::parse(query)?;
    let selection =
        Selection::written(shape, &prefix, text, [&from, &before]).map_err(|cause| {
            invalid(format!(
                "the keys of `{name}` are {shape}, with a parameter for each part: {cause}"
            ))
        })?;
    let scan = Scan {
        store: store.store,
        scanner: store.scanner,
        selection: &selection,
        cursor: cursor.as_ref(),
        is_local,
        after: &Offsets::new(),
        limit: limit.unwrap_or(DEFAULT_LIMIT),
    };
    let page = app.scan(scan, Ok).await?;
    let (mut entries, mut bytes, mut next) = (Vec::new(), 0, page.next);
    for (key, value) in page.entries {
        let mut json = Limited(Vec::new());
        if let Err(cause) = (store.write_json)(&value, &mut json) {
            return Ok(unwritable(&cause));
        }
        bytes += key.len() + json.0.len();
        if bytes > MAX_JSON_BYTES && !entries.is_empty() {
            next = Some(Cursor(key));
            break;
        }
        let (key, value) = (key_json(shape, &key), String::from_utf8_lossy(&json.0));
        entries.push(format!(r#"{{"key":{key},"value":{value}}}"#));
    }
    let (entries, next) = (entries.join(","), json!(next.map(|cursor| cursor.to_string())));
    Ok(Response::json_text(200, &format!(r#"{{"entries":[{entries}],"next":{next}}}"#)))
}

fn invalid(message: impl std::fmt::Display) -> Error {
    Error::new(ErrorKind::Invalid, message)
}

fn unwritable(cause: &str) -> Response {
    Response::error(500, format!("the value cannot be given as JSON: {cause}"))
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
