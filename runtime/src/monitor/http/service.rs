//! The paths of a service. Each of its jobs has those of a job alone, under `/jobs/ID/`.

use futures::future::join_all;
use serde_json::{Value, json};

use super::Site;
use super::wire::{Request, Response};
use crate::Metrics;
use crate::monitor::meter::Phase;

/// The job's site that a request is for, if it is for one. The request's path is then that within the site.
pub(super) fn choose<'a>(site: &'a Site, request: &mut Request) -> &'a Site {
    let within = request.path.strip_prefix("/jobs/").and_then(|rest| rest.split_once('/'));
    let found = within.and_then(|(id, path)| Some((site.jobs.iter().find(|it| it.0 == id)?, path)));
    let Some(((_, job), path)) = found else { return site };
    request.path = format!("/{path}");
    job
}

/// What holds no data of the jobs'.
pub(super) fn public(site: &Site, path: &str) -> Option<Response> {
    let phases = Vec::from_iter(site.jobs.iter().map(|(_, job)| job.monitor.phase()));
    let is_well = match path {
        _ if phases.is_empty() => return None,
        "/" => {
            let page = include_str!("console/jobs.html").as_bytes();
            return Some(Response::new(200, "text/html; charset=utf-8", page));
        }
        // A restart for one job that fails on a record would stop all the others, again and again.
        "/healthz" => phases.iter().any(|phase| !matches!(phase, Phase::Failed | Phase::Stopped)),
        "/readyz" => phases.iter().all(|phase| *phase == Phase::Running),
        _ => return None,
    };
    let mut names = Vec::from_iter(phases.into_iter().map(Phase::name));
    names.sort_unstable();
    let counts = names.chunk_by(PartialEq::eq).map(|same| format!("{} {}", same.len(), same[0]));
    let body = Vec::from_iter(counts).join(", ") + "\n";
    Some(Response::new(
        if is_well { 200 } else { 503 },
        "text/plain; charset=utf-8",
        body.into_bytes(),
    ))
}

pub(super) async fn guarded(site: &Site, path: &str) -> Response {
    match path {
        "/metrics" => {
            let each = Vec::from_iter(site.jobs.iter().map(|(_, job)| job.monitor.metrics()));
            let text = Metrics::from_iter(join_all(each).await).to_string();
            Response::new(200, Metrics::CONTENT_TYPE, text.into_bytes())
        }
        "/api/jobs" => {
            let each = Vec::from_iter(site.jobs.iter().map(|(_, job)| job.monitor.status()));
            let jobs = site.jobs.iter().zip(join_all(each).await).map(|((id, _), status)| {
                json!({
                    "name": id, "phase": status.phase.name(), "isStuck": status.is_stuck(),
                    "summary": status.summary, "lag": status.lag,
                })
            });
            Response::json(200, &Value::from_iter(jobs))
        }
        _ => {
            let jobs = Vec::from_iter(site.jobs.iter().map(|(id, _)| format!("/jobs/{id}/")));
            let jobs = jobs.join(", ");
            Response::error(
                404,
                format!("the paths are /, /metrics, /healthz, /readyz and those under {jobs}"),
            )
        }
    }
}
