//! Every metric: its name, its meaning, and the facts that it comes from.

use std::collections::BTreeMap;

use super::facts::Facts;
use super::metrics::Collector;
use super::probe::JobFacts;
use super::status::Kind;
use super::{Metrics, diagnosis};
use crate::Stats;
use crate::monitor::meter::{AbortCause, Phase};

pub(super) fn metrics(facts: &Facts) -> Metrics {
    let mut out = Collector::new(facts.job_id.clone());
    general(&mut out, facts);
    if let Some(job) = &facts.job {
        rounds(&mut out, job);
        inputs(&mut out, facts);
        state(&mut out, job);
        outside(&mut out, facts, job);
    }
    super::source::metrics(&mut out, facts);
    broker(&mut out, facts);
    super::replica::metrics(&mut out, facts);
    out.finish()
}

fn general(out: &mut Collector, facts: &Facts) {
    let version = env!("CARGO_PKG_VERSION");
    out.gauge(
        ("semel_build_info", "Always 1, with Semel's version."),
        &[("version", &version)],
        1.0,
    );
    let metric = ("semel_uptime_seconds", "Time since the start.");
    out.gauge(metric, &[], facts.uptime.as_secs_f64());
    let metric = ("semel_ready", "1 if it is running and has restored its state.");
    out.gauge(metric, &[], (facts.phase == Phase::Running).into());
    let findings = diagnosis::status(facts).findings;
    for kind in Kind::BLOCKING {
        let is_stuck = findings.iter().any(|it| it.kind == kind && it.is_blocking);
        let metric = ("semel_stuck", "1 while work stands still for this reason.");
        out.gauge(metric, &[("reason", &kind.name())], is_stuck.into());
    }
}

fn rounds(out: &mut Collector, JobFacts { topology, measured, .. }: &JobFacts) {
    let metric = ("semel_records_read_total", "Input records whose effects have committed.");
    out.counter(metric, &[], measured.stats.records_read);
    for (index, step) in topology.steps.iter().enumerate() {
        let (taken, made) = topology.flow(index, &measured.counts);
        let metric =
            ("semel_step_records_in_total", "Values that a step took, in committed rounds.");
        out.counter(metric, &[("step", &step.name)], taken);
        if topology.links.iter().any(|link| link.from == index) {
            let help = "Values that a step passed on, in committed rounds.";
            out.counter(("semel_step_records_out_total", help), &[("step", &step.name)], made);
        }
    }
    let metric = ("semel_rounds_committed_total", "Rounds that committed.");
    out.counter(metric, &[], measured.stats.rounds_committed);
    for cause in AbortCause::ALL {
        let metric =
            ("semel_rounds_aborted_total", "Times that the job went back to its last commit.");
        out.counter(metric, &[("cause", &cause.name())], measured.aborts[cause as usize]);
    }
    let metric = ("semel_commit_duration_seconds", "Time that the broker took to commit a round.");
    out.histogram(metric, &measured.commits);
    let metric = ("semel_round_duration_seconds", "Time from a round's first work to its commit.");
    out.histogram(metric, &measured.rounds);
    if let Some(ms) = measured.last_commit_ms {
        let metric = ("semel_last_commit_timestamp_seconds", "When the last round committed.");
        out.gauge(metric, &[], ms as f64 / 1e3);
    }
    let metric = ("semel_shards", "Shards that this instance runs.");
    out.gauge(metric, &[], measured.standing.running as f64);
    let metric = ("semel_rebalances_total", "Times that the group gave or took shards.");
    out.counter(metric, &[], measured.rebalances);
}

fn inputs(out: &mut Collector, facts: &Facts) {
    for input in facts.inputs() {
        let (topic, number) = (input.partition.topic(), input.partition.partition());
        let labels = [("topic", &topic as _), ("partition", &number as _)];
        if let Some((lag, extent)) = input.lag().zip(input.extent) {
            let metric =
                ("semel_input_lag_records", "Offsets that could be read and are not processed.");
            out.gauge(metric, &labels, lag as f64);
            let metric = ("semel_input_held_records", "Offsets that an open transaction hides.");
            out.gauge(metric, &labels, extent.held() as f64);
        }
        if let Some(delay_ms) = input.watermark_delay_ms(facts.now_ms) {
            let help = "How far the partition's watermark is behind the clock.";
            out.gauge(("semel_watermark_delay_seconds", help), &labels, delay_ms as f64 / 1e3);
        }
    }
}

fn state(out: &mut Collector, JobFacts { deployment, measured, .. }: &JobFacts) {
    for (store, size) in deployment.plan.stores().iter().zip(&measured.stores) {
        let labels = [("store", &store.name as _)];
        let metric = ("semel_state_memory_entries", "Entries of a store that are in memory.");
        out.gauge(metric, &labels, size.entries as f64);
        let metric = ("semel_state_memory_bytes", "Memory that a store uses.");
        out.gauge(metric, &labels, size.memory_bytes as f64);
        let metric = ("semel_state_cache_hits_total", "Look-ups of a key that memory answered.");
        out.counter(metric, &labels, size.hits);
        let metric = ("semel_state_cache_misses_total", "Look-ups of a key that went to disk.");
        out.counter(metric, &labels, size.misses);
    }
    let metric = ("semel_state_memory_limit_bytes", "Memory that all stores may use.");
    out.gauge(metric, &[], deployment.settings.allowed_memory() as f64);
    let metric =
        ("semel_restore_progress_ratio", "How much of the present restore is done; else 1.");
    out.gauge(metric, &[], measured.restore.map_or(1.0, |progress| progress.ratio()));
    let metric = ("semel_restore_remaining_records", "Changelog offsets that are left to restore.");
    out.gauge(metric, &[], measured.restore.map_or(0.0, |progress| progress.left as f64));
    out.counter(
        ("semel_restores_total", "Restores of state that finished."),
        &[],
        measured.restores,
    );
}

fn outside(out: &mut Collector, facts: &Facts, JobFacts { deployment, measured, .. }: &JobFacts) {
    let metric =
        ("semel_dead_letters_total", "Records that a step failed on, or that a sink refused.");
    out.counter(metric, &[], measured.stats.dead_letters);
    if let Some(count) = facts.probed().and_then(|probed| probed.dead_letters) {
        let help = "Dead letters of any run that were neither sent back nor dismissed.";
        out.gauge(("semel_dead_letters_waiting", help), &[], count.records as f64);
    }
    let Stats { late_records, late_records_dropped, most_late_ms, .. } = measured.stats;
    let metric =
        ("semel_late_records_total", "Records that came too late for a step, and were kept.");
    out.counter(metric, &[], late_records);
    let help = "Records that came too late for a step, and were dropped as the job allows.";
    out.counter(("semel_late_records_dropped_total", help), &[], late_records_dropped);
    let help = "How far behind its watermark the latest record that was kept has been.";
    out.gauge(("semel_late_records_max_seconds", help), &[], most_late_ms as f64 / 1000.0);
    for (spec, (pending, health)) in deployment.plan.calls().iter().zip(&measured.calls) {
        let labels = [("step", &deployment.plan.step_name(spec.step) as _)];
        out.gauge(
            ("semel_calls_pending", "Calls that have no result yet."),
            &labels,
            *pending as f64,
        );
        let metric = ("semel_call_failures_total", "Attempts at a call that failed.");
        out.counter(metric, &labels, health.read().failures);
    }
    for sink in &measured.sinks {
        let labels = [("sink", &sink.name as _)];
        if let Some(lag) = facts.sink_lag(sink) {
            out.gauge(
                ("semel_sink_lag_records", "Records that a sink has yet to store."),
                &labels,
                lag.records as f64,
            );
        }
        let metric = ("semel_sink_failures_total", "Failures of a sink that were tried again.");
        out.counter(metric, &labels, sink.health.read().failures);
    }
}

fn broker(out: &mut Collector, facts: &Facts) {
    if let Some(probed) = &facts.probed {
        let metric = ("semel_broker_up", "1 if the broker answered for this scrape.");
        out.gauge(metric, &[], probed.is_ok().into());
    }
    if let Some(readings) = &facts.readings {
        let help = "Time that the built-in broker took to write and sync a group of changes.";
        out.histogram(("semel_broker_sync_duration_seconds", help), &readings.syncs);
        let metric =
            ("semel_broker_written_bytes_total", "Bytes that the built-in broker made durable.");
        out.counter(metric, &[], readings.written_bytes);
    }
    disk(out, facts);
    let Some(probed) = facts.probed() else { return };
    let listed = probed.open.iter().flatten().filter_map(|transaction| transaction.age);
    let oldest = listed.chain(probed.holds.iter().map(|hold| hold.age)).max().unwrap_or_default();
    let metric = ("semel_oldest_open_transaction_age_seconds", "Age of the oldest one; else 0.");
    out.gauge(metric, &[], oldest.as_secs_f64());
    if let Some(open) = &probed.open {
        out.gauge(
            ("semel_open_transactions", "Transactions that are open."),
            &[],
            open.len() as f64,
        );
    }
    if facts.job_id.is_some() {
        return;
    }
    for (topic, offsets) in
        by_topic(probed.extents.iter().map(|(at, it)| (at.topic(), it.end as u64)))
    {
        let metric = ("semel_topic_offsets_total", "Records and markers ever written to a topic.");
        out.counter(metric, &[("topic", &topic)], offsets);
    }
    for group in &probed.groups {
        let lags = group.places().filter_map(|it| Some((it.partition.topic(), it.lag?.records)));
        for (topic, lag) in by_topic(lags) {
            let metric =
                ("semel_group_lag_records", "Committed records that a group has yet to read.");
            out.gauge(metric, &[("group", &group.name), ("topic", &topic)], lag as f64);
        }
    }
}

fn disk(out: &mut Collector, Facts { disk, .. }: &Facts) {
    let gauges = [
        (
            ("semel_disk_used_bytes", "Size of the built-in broker's data directory."),
            disk.broker.used,
        ),
        (
            ("semel_disk_free_bytes", "Room on the disk that holds that directory."),
            disk.broker.free,
        ),
        (("semel_disk_limit_bytes", "The cap on that directory."), disk.broker.cap),
        (("semel_state_disk_bytes", "Size of the local copies of the job's state."), disk.state),
    ];
    for (metric, bytes) in gauges {
        bytes.into_iter().for_each(|bytes| out.gauge(metric, &[], bytes as f64));
    }
}

fn by_topic<'a>(values: impl Iterator<Item = (&'a str, u64)>) -> BTreeMap<&'a str, u64> {
    let mut sums = BTreeMap::new();
    values.for_each(|(topic, value)| *sums.entry(topic).or_default() += value);
    sums
}
