//! What the status and the metrics say of database sources.

use super::diagnosis::PATIENCE;
use super::facts::Facts;
use super::meter::SourceState;
use super::metrics::Collector;
use super::status::{Finding, Kind};
use crate::support::words::{counted, number, sentence, span};

/// PostgreSQL's default `max_wal_size`: about this much is kept anyway.
const MUCH_LOG_BYTES: u64 = 1 << 30;

pub(super) fn states(facts: &Facts) -> Vec<SourceState> {
    facts.job.iter().flat_map(|job| job.measured.sources.read()).collect()
}

pub(super) fn findings(facts: &Facts) -> Vec<Finding> {
    states(facts).iter().filter_map(finding).collect()
}

fn finding(source: &SourceState) -> Option<Finding> {
    let slot = &source.slot;
    let kept = |bytes: u64| format!("{} MiB of its log", number(bytes >> 20));
    let trouble = source.trouble.as_ref().filter(|it| it.since.elapsed() >= PATIENCE);
    let (cause, remedy) = if let Some(trouble) = trouble {
        let last = source.retained_bytes.map(|it| format!(" PostgreSQL last kept {}.", kept(it)));
        let cause = format!(
            "The source of slot `{slot}` has failed for {}: {}{}",
            span(trouble.since.elapsed()),
            sentence(&trouble.cause),
            last.unwrap_or_default()
        );
        (cause, "Fix that cause. The source then goes on from its last commit, and loses nothing.")
    } else if source.stands_by {
        let cause = format!("Another instance reads slot `{slot}`.");
        (cause, "This one takes over when that one stops.")
    } else if let Some(records) = source.uncommitted {
        let cause = format!(
            "The source of slot `{slot}` has written {} of a copy or of a large transaction.",
            counted(records, "record")
        );
        (cause, "They become readable together. A restart would begin them again.")
    } else {
        let bytes = source.retained_bytes.filter(|&bytes| bytes >= MUCH_LOG_BYTES)?;
        let remedy = match source.lag_bytes >= Some(bytes / 2) {
            true => "The source is behind. The space is freed as it catches up.",
            false => "Look for a transaction that has long been open in the database, and end it.",
        };
        (format!("PostgreSQL keeps {} for slot `{slot}`.", kept(bytes)), remedy)
    };
    Some(Finding::blocking(Kind::Source, Some(slot), cause, remedy).blocking_if(trouble.is_some()))
}

pub(super) fn metrics(out: &mut Collector, facts: &Facts) {
    for source in states(facts) {
        let labels = [("slot", &source.slot as _)];
        if let Some((retained, lag)) = source.retained_bytes.zip(source.lag_bytes) {
            let metric = ("semel_source_retained_bytes", "Log that the database keeps for a slot.");
            out.gauge(metric, &labels, retained as f64);
            let metric = ("semel_source_lag_bytes", "Log that lies after a slot's position.");
            out.gauge(metric, &labels, lag as f64);
        }
        let metric = ("semel_source_failures_total", "Failures of a source that were tried again.");
        out.counter(metric, &labels, source.failures);
    }
}
