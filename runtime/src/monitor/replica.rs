//! The built-in broker's replica, as metrics and in words.

use std::time::Duration;

use semel_client::StandbyWatch;

use super::facts::Facts;
use super::metrics::Collector;
use super::status::{Finding, Kind};
use crate::support::words::{sentence, span};

/// An upload that ends sooner than this is ordinary.
const PATIENCE: Duration = Duration::from_secs(5);

/// A standby, which follows a replica that another process owns.
#[derive(Clone)]
pub(super) struct Following {
    pub watch: StandbyWatch,
    /// Why it could not run the job.
    pub failure: Option<String>,
}

impl Following {
    pub fn of(standby: &semel_client::Standby) -> Self {
        Self { watch: standby.watch(), failure: None }
    }

    fn finding(&self) -> Option<Finding> {
        let (cause, remedy) = if self.watch.is_cut_off() {
            (
                "The standby cannot reach the replica.".into(),
                "Check the store, its keys and the network.",
            )
        } else {
            let why = sentence(self.failure.as_ref()?);
            (
                format!("The standby could not run the job: {why}"),
                "Fix that before you stop the owner.",
            )
        };
        Some(Finding::blocking(Kind::Replica, None, cause, remedy))
    }
}

pub(super) fn metrics(out: &mut Collector, facts: &Facts) {
    if facts.standby.is_some() {
        out.gauge(
            ("semel_replica_standby", "1 while it follows another process's replica."),
            &[],
            1.0,
        );
    }
    let Some(replica) = facts.readings.as_ref().and_then(|it| it.replica.as_ref()) else { return };
    let help = "Age of the oldest commit that the replica lacks; else 0.";
    out.gauge(("semel_replica_lag_seconds", help), &[], replica.lag.as_secs_f64());
    let help = "1 once the replica holds the whole data directory.";
    out.gauge(("semel_replica_restorable", help), &[], replica.is_restorable.into());
    let help = "1 if old objects could not be merged or deleted the last time.";
    out.gauge(("semel_replica_upkeep_failing", help), &[], replica.upkeep_failure.is_some().into());
    let traffic = &replica.traffic;
    let requests = [
        ("write", traffic.writes),
        ("read", traffic.reads),
        ("list", traffic.lists),
        ("delete", traffic.deletes),
    ];
    for (kind, count) in requests {
        let metric = ("semel_replica_requests_total", "Requests to the replica's store.");
        out.counter(metric, &[("kind", &kind)], count);
    }
    let metric = ("semel_replica_failures_total", "Requests to that store that failed.");
    out.counter(metric, &[], traffic.failures);
    let metric = ("semel_replica_written_bytes_total", "Bytes that were written to it.");
    out.counter(metric, &[], traffic.written_bytes);
}

pub(super) fn finding(facts: &Facts) -> Option<Finding> {
    if let Some(standby) = &facts.standby {
        return standby.finding();
    }
    let replica = facts.readings.as_ref()?.replica.as_ref()?;
    let url = &replica.url;
    let why = |failure: &Option<String>| match failure {
        Some(error) => format!(" The last attempt: {}", sentence(error)),
        None => String::new(),
    };
    let is_blocking = replica.lag >= PATIENCE.max(replica.allowed_lag);
    let (cause, remedy) = if is_blocking {
        let (time, why) = (span(replica.lag), why(&replica.failure));
        (
            format!("A commit has waited {time} for the replica at `{url}`.{why}"),
            "Check the store, its keys and the network. Work goes on by itself when they are back.",
        )
    } else if let Some(error) = replica.failure.as_ref().filter(|_| !replica.is_taken_over) {
        (
            format!("The replica at `{url}` cannot be reached: {}", sentence(error)),
            "Check the store, its keys and the network.",
        )
    } else if !replica.is_restorable {
        let why = why(&replica.upkeep_failure);
        (
            format!("The replica at `{url}` does not hold the whole data directory yet.{why}"),
            "Keep this disk until it does.",
        )
    } else {
        let why = sentence(replica.upkeep_failure.as_ref()?);
        (
            format!("Old objects of the replica at `{url}` cannot be merged or deleted: {why}"),
            "Fix that cause. Until then the replica grows, and a restore takes longer.",
        )
    };
    Some(Finding::blocking(Kind::Replica, None, cause, remedy).blocking_if(is_blocking))
}
