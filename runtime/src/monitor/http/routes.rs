//! What each path answers.

use super::request::Request;
use super::response::Response;
use super::schemas::Schemas;
use super::{Site, browse, files, instances, overview, records, service, state};
use crate::Metrics;
use crate::monitor::meter::Phase;

pub(super) async fn answer(site: &Site, request: &Request) -> Response {
    if request.host.as_ref().is_some_and(|host| !site.access.knows(host)) {
        return Response::error(403, "this host name is not allowed; add it with --http-host");
    }
    if !request.only_reads {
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
    guarded(site, request).await.unwrap_or_else(|refusal| refusal)
}

/// What holds no data of the job's.
fn public(site: &Site, path: &str) -> Option<Response> {
    let health = |is_well: fn(Phase) -> bool| {
        let phase = site.monitor.phase();
        Some(Response::health(is_well(phase), phase.name()))
    };
    match path {
        "/" => files::get("index.html"),
        // A restart does not help a job that is stuck, so that is no ill health.
        "/healthz" => health(|phase| !matches!(phase, Phase::Failed | Phase::Stopped)),
        "/readyz" => health(|phase| phase == Phase::Running),
        _ => files::get(path.strip_prefix('/')?),
    }
}

async fn guarded(site: &Site, request: &Request) -> Result<Response, Response> {
    let monitor = &site.monitor;
    if let Some(rest) = request.path.strip_prefix("/state/") {
        return state::answer(monitor, rest, request).await;
    }
    let found = match &*request.path {
        "/metrics" => {
            let text = monitor.metrics().await.to_string();
            return Ok(Response::new(200, Metrics::CONTENT_TYPE, text));
        }
        "/api/overview" => overview::of(&monitor.facts().await),
        "/api/value" => state::shown_value(monitor, request).await?,
        "/api/entries" => state::shown_entries(monitor, request).await?,
        "/api/instances" => {
            let job = monitor.0.watched.lock().job.clone();
            let (job, _) = job.ok_or_else(|| Response::error(503, "the job is still starting"))?;
            instances::of(&job).await?
        }
        "/api/topics" | "/api/groups" | "/api/records" => from_broker(site, request).await?,
        _ => {
            let paths = "/, /metrics, /healthz, /readyz, /state/STORE and /state/STORE/KEY";
            return Err(Response::error(404, format!("the paths are {paths}")));
        }
    };
    Ok(Response::json(200, &found))
}

async fn from_broker(site: &Site, request: &Request) -> Result<serde_json::Value, Response> {
    let watched = site.monitor.0.watched.lock().clone();
    let client = watched.client.ok_or_else(|| match watched.standby {
        Some(_) => Response::error(503, "a standby has no broker until it takes over"),
        None => Response::error(503, "it is still opening its broker"),
    })?;
    let _turn = site.browsers.acquire().await;
    match &*request.path {
        "/api/topics" => browse::topics(&client, request).await,
        "/api/groups" => browse::groups(&client, &site.counter, request).await,
        _ => records::page(&client, &Schemas::of(&site.monitor), request).await,
    }
}
