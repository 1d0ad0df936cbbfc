//! What each path answers.

use semel_client::ErrorKind as ClientErrorKind;

use super::schemas::Schemas;
use super::wire::{Request, Response};
use super::{Site, browse, overview, records, service, state};
use crate::monitor::meter::Phase;
use crate::{Error, ErrorKind, Metrics};

macro_rules! scripts {
    ($($name:literal),*) => {
        [$((concat!("/", $name), include_str!(concat!("console/", $name)))),*]
    };
}

const SCRIPTS: &[(&str, &str)] = &scripts![
    "api.js",
    "browse.js",
    "charts.js",
    "dom.js",
    "format.js",
    "jobs.js",
    "main.js",
    "overview.js",
    "pipeline.js",
    "records.js"
];

pub(super) async fn answer(site: &Site, request: &Request) -> Response {
    if request.host.as_ref().is_some_and(|host| !site.access.knows(host)) {
        return Response::error(403, "this host name is not allowed; add it with --http-host");
    }
    if !matches!(&*request.method, "GET" | "HEAD") {
        return Response::error(405, "the console only reads");
    }
    if let Some(response) =
        service::public(site, &request.path).or_else(|| public(site, &request.path))
    {
        return response;
    }
    if !site.access.admits(request.authorization.as_deref()) {
        return Response::error(401, "send the token, as `Authorization: Bearer TOKEN`");
    }
    if !site.jobs.is_empty() {
        return service::guarded(site, &request.path).await;
    }
    guarded(site, request).await.unwrap_or_else(|error| refusal(&error))
}

/// What holds no data of the job's.
fn public(site: &Site, path: &str) -> Option<Response> {
    let file = |kind, text: &'static str| Response::new(200, kind, text.as_bytes());
    let health = |is_well: fn(Phase) -> bool| {
        let phase = site.monitor.phase();
        let (status, word) = (if is_well(phase) { 200 } else { 503 }, phase.name());
        Response::new(status, "text/plain; charset=utf-8", format!("{word}\n").into_bytes())
    };
    Some(match path {
        "/" => file("text/html; charset=utf-8", include_str!("console/index.html")),
        "/console.css" => file("text/css; charset=utf-8", include_str!("console/console.css")),
        "/icon.svg" => file("image/svg+xml", include_str!("console/icon.svg")),
        // A restart does not help a job that is stuck, so that is no ill health.
        "/healthz" => health(|phase| !matches!(phase, Phase::Failed | Phase::Stopped)),
        "/readyz" => health(|phase| phase == Phase::Running),
        _ => file("text/javascript; charset=utf-8", SCRIPTS.iter().find(|it| it.0 == path)?.1),
    })
}

async fn guarded(site: &Site, request: &Request) -> Result<Response, Error> {
    let monitor = &site.monitor;
    if let Some(rest) = request.path.strip_prefix("/state/") {
        return state::answer(monitor, rest, &request.query).await;
    }
    let found = match &*request.path {
        "/metrics" => {
            let text = monitor.metrics().await.to_string();
            return Ok(Response::new(200, Metrics::CONTENT_TYPE, text.into_bytes()));
        }
        "/api/overview" => overview::of(&monitor.facts().await),
        path @ ("/api/topics" | "/api/groups" | "/api/records") => {
            let Some(client) = monitor.0.watched.lock().client.clone() else {
                return Ok(Response::error(503, "it is still opening its broker"));
            };
            let _turn = site.browsers.acquire().await;
            match path {
                "/api/topics" => browse::topics(&client).await?,
                "/api/groups" => browse::groups(&client).await?,
                _ => records::page(&client, &Schemas::of(monitor), request).await?,
            }
        }
        _ => {
            let paths = "/, /metrics, /healthz, /readyz, /state/STORE and /state/STORE/KEY";
            return Ok(Response::error(404, format!("the paths are {paths}")));
        }
    };
    Ok(Response::json(200, &found))
}

fn refusal(error: &Error) -> Response {
    let status = match (error.kind(), error.client_error().map(semel_client::Error::kind)) {
        (ErrorKind::Invalid, _) => 400,
        (_, Some(ClientErrorKind::UnknownTopic)) => 404,
        _ => 503,
    };
    Response::error(status, error)
}
