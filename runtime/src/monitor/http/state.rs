//! `/state/STORE/KEY`.

use std::io::{self, Write};

use percent_encoding::percent_decode_str;
use semel_operators::engine::{Exposed, KeyPart, encode_key};
use serde_json::json;

use super::wire::Response;
use crate::monitor::meter::Phase;
use crate::{Error, ErrorKind, Monitor};

const MAX_JSON_BYTES: usize = 64 << 20;
/// As a whole segment that is not percent-encoded, it stands for `None`.
const NONE: &str = "@";

pub(super) async fn answer(monitor: &Monitor, path: &str) -> Result<Response, Error> {
    let (phase, watched) = (monitor.phase(), monitor.0.watched.lock().clone());
    let (job, read) = match (watched.job.zip(watched.read_state), watched.phase) {
        (Some(((job, _), read)), Phase::Running) => (job, read),
        (None, Phase::Running) => return Ok(Response::error(404, "a broker alone has no stores")),
        _ => return Ok(Response::error(503, format!("the job is not ready: {}", phase.name()))),
    };
    let mut segments = path.split('/');
    let name = percent_decode_str(segments.next().unwrap_or_default()).decode_utf8_lossy();
    let spec = |exposed: &Exposed| &job.plan.stores()[exposed.store.index()];
    let Some(store) = job.plan.exposed().iter().find(|it| *spec(it).name == *name) else {
        let stores = Vec::from_iter(job.plan.exposed().iter().map(|it| &*spec(it).name));
        let error = format!("the job has no table or value, map or list state named `{name}`");
        return Ok(Response::json(404, &json!({ "error": error, "stores": stores })));
    };

    let shape = &spec(store).key_shape;
    let mut parts: Vec<_> = segments.map(part).collect();
    if let ("text" | "bytes", Some((_, whole))) = (&**shape, path.split_once('/')) {
        parts = vec![part(whole)];
    }
    let key = encode_key(shape, &parts).map_err(|cause| {
        let how = "with a segment of the path for each part";
        Error::new(ErrorKind::Invalid, format!("the keys of `{name}` are {shape}, {how}: {cause}"))
    })?;

    let write = match read(*store, key).await {
        Ok(Some(write)) => write,
        Ok(None) => return Ok(Response::error(404, format!("`{name}` has no such key"))),
        Err(error) if error.owner().is_some() => {
            let body = json!({ "error": error.to_string(), "owner": error.owner() });
            return Ok(Response::json(421, &body));
        }
        Err(error) => return Err(error),
    };
    let mut json = Limited(Vec::new());
    Ok(match write(&mut json) {
        Ok(()) => Response::json_text(200, &String::from_utf8_lossy(&json.0)),
        Err(cause) => Response::error(500, format!("the value cannot be given as JSON: {cause}")),
    })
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
