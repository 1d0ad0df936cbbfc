//! The paths of a service. Each of its jobs has those of a job alone, under `/jobs/ID/`.

use std::collections::BTreeSet;

use futures::future::join_all;
use serde_json::{Value, json};

use super::request::Request;
use super::response::Response;
use super::{Site, files};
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
        "/" => return files::get("jobs.html"),
        // A restart for one job that fails on a record would stop all the others, again and again.
        "/healthz" => phases.iter().any(|phase| !matches!(phase, Phase::Failed | Phase::Stopped)),
        "/readyz" => phases.iter().all(|phase| *phase == Phase::Running),
        _ => return None,
    };
    let mut names = Vec::from_iter(phases.into_iter().map(Phase::name));
    names.sort_unstable();
    let counts = names.chunk_by(PartialEq::eq).map(|same| format!("{} {}", same.len(), same[0]));
    Some(Response::health(is_well, &Vec::from_iter(counts).join(", ")))
}

pub(super) async fn guarded(site: &Site, path: &str) -> Response {
    match path {
        "/metrics" => {
            let each = Vec::from_iter(site.jobs.iter().map(|(_, job)| job.monitor.metrics()));
            let text = Metrics::from_iter(join_all(each).await).to_string();
            Response::new(200, Metrics::CONTENT_TYPE, text)
        }
        "/api/jobs" => {
            let each = Vec::from_iter(site.jobs.iter().map(|(_, job)| job.monitor.status()));
            let jobs = site.jobs.iter().zip(join_all(each).await).map(|((id, _), status)| {
                let warnings = status.findings.iter().filter(|finding| !finding.is_blocking);
                let warnings = BTreeSet::from_iter(warnings.map(|finding| finding.kind.name()));
                json!({
                    "name": id, "phase": status.phase.name(), "word": status.word(),
                    "summary": status.summary, "lag": status.lag, "warnings": warnings,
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
