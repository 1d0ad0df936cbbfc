//! All that the console's first page shows. `console/api.js` has the types.

use std::cmp::Reverse;
use std::time::Duration;

use semel_operators::engine::{Role, parts_of};
use serde_json::{Value, json};

use super::shown;
use crate::monitor::facts::Facts;
use crate::monitor::meter::KEPT_SECONDS;
use crate::monitor::probe::JobFacts;
use crate::monitor::{diagnosis, source};

/// Of each list, those that matter most.
const MAX_ROWS: usize = 100;

pub(super) fn of(facts: &Facts) -> Value {
    let status = diagnosis::status(facts);
    let findings = status.findings.iter().map(|it| {
        json!({
            "kind": it.kind.name(), "isBlocking": it.is_blocking, "subject": it.subject,
            "cause": it.cause, "remedy": it.remedy, "command": it.command.as_ref().map(shown::command),
        })
    });
    let seconds = facts.seconds().recent(facts.now_ms, KEPT_SECONDS);
    let seconds = seconds.map(|it| {
        json!([it.at, it.records, it.commits, ms(it.commit_time), ms(it.slowest_commit)])
    });
    let lags = facts.trend.recent(facts.now_ms, KEPT_SECONDS);
    json!({
        "name": facts.job_id,
        "version": env!("CARGO_PKG_VERSION"),
        "nowMs": facts.now_ms,
        "uptimeMs": ms(facts.uptime),
        "phase": status.phase.name(),
        "word": status.word(),
        "summary": status.summary,
        "findings": Value::from_iter(findings),
        "lag": status.lag.or(facts.trend.recent(facts.now_ms, 1).last().and_then(|it| it.lag)),
        "held": facts.inputs().filter_map(|it| it.extent).map(|it| it.held()).sum::<u64>(),
        "rate": facts.rate(),
        "seconds": Value::from_iter(seconds),
        "lags": Value::from_iter(lags.filter_map(|it| Some(json!([it.at, it.lag?])))),
        "transactions": transactions(facts),
        "disk": { "used": facts.disk.broker.used, "free": facts.disk.broker.free, "cap": facts.disk.broker.cap },
        "replica": replica(facts),
        "standby": standby(facts),
        "job": facts.job.as_ref().map(|job| of_job(facts, job)),
    })
}

fn ms(time: Duration) -> f64 {
    time.as_micros() as f64 / 1e3
}

fn replica(facts: &Facts) -> Option<Value> {
    let it = facts.readings.as_ref()?.replica.as_ref()?;
    Some(json!({
        "url": it.url, "lagMs": ms(it.lag), "allowedLagMs": ms(it.allowed_lag),
        "isRestorable": it.is_restorable, "isFailing": it.failure.is_some(),
        "isTakenOver": it.is_taken_over, "writtenBytes": it.traffic.written_bytes,
        "writes": it.traffic.writes, "failures": it.traffic.failures,
    }))
}

fn standby(facts: &Facts) -> Option<Value> {
    let it = facts.standby.as_ref()?;
    Some(json!({
        "url": it.watch.url(), "isCutOff": it.watch.is_cut_off(),
        "silenceMs": it.watch.silence().map(ms), "canRun": it.failure.is_none(),
    }))
}

fn sources(facts: &Facts) -> Value {
    Value::from_iter(source::states(facts).iter().map(|it| {
        let state = match it {
            _ if it.trouble.is_some() => "failing",
            _ if it.stands_by => "standing by",
            _ if it.uncommitted.is_some() => "copying",
            _ if it.retained_bytes.is_none() => "connecting",
            _ => "following",
        };
        // Only a source that is connected knows how its slot stands now.
        let known = |bytes: Option<u64>| bytes.filter(|_| it.trouble.is_none() && !it.stands_by);
        json!({
            "slot": it.slot, "state": state, "uncommitted": it.uncommitted, "failures": it.failures,
            "retainedBytes": known(it.retained_bytes), "lagBytes": known(it.lag_bytes),
        })
    }))
}

/// What the console needs a field for. An optional part has the parts of what it holds.
fn key_parts(shape: &str) -> Value {
    let part =
        |shape: &str| json!({ "shape": shape, "inner": shape.strip_suffix('?').map(key_parts) });
    Value::from_iter(parts_of(shape).into_iter().map(part))
}

fn transactions(facts: &Facts) -> Value {
    let open = facts.probed().and_then(|probed| probed.open.as_ref()).into_iter().flatten();
    // A transaction that is only on its way would make the list flicker.
    let lasting = open.filter(|it| it.age >= Some(Duration::from_secs(1))).take(MAX_ROWS);
    Value::from_iter(lasting.map(|it| {
        let partitions = it.partitions.iter().take(MAX_ROWS).map(ToString::to_string);
        json!({
            "id": it.transactional_id, "ageMs": it.age.map(ms), "timeoutMs": ms(it.timeout),
            "partitions": Value::from_iter(partitions),
        })
    }))
}

fn of_job(facts: &Facts, JobFacts { deployment: job, topology, measured }: &JobFacts) -> Value {
    let steps = topology.steps.iter().enumerate().map(|(index, step)| {
        let (role, topic) = match &step.role {
            Role::Read(topic, _) => ("read", Some(topic)),
            Role::Write(topic) => ("write", Some(topic)),
            Role::Shuffle => ("shuffle", None),
            Role::Compute => ("compute", None),
        };
        let (taken, _) = topology.flow(index, &measured.counts);
        json!({ "name": step.name, "label": step.label, "role": role, "topic": topic, "count": taken })
    });
    let stores = job.plan.stores().iter().zip(&measured.stores).enumerate();
    let stores = stores.map(|(index, (spec, used))| {
        json!({
            "name": &*spec.name, "kind": spec.kind, "keyParts": key_parts(&spec.key_shape),
            "isQueryable": job.plan.exposed().iter().any(|it| it.store.index() == index),
            "entries": used.entries, "bytes": used.memory_bytes,
            "lookUps": used.hits + used.misses, "misses": used.misses,
        })
    });
    let sinks = measured.sinks.iter().map(|sink| {
        let (lag, failures) = (facts.sink_lag(sink).map(shown::count), sink.health.read().failures);
        json!({ "name": sink.name, "topic": &*sink.topic, "lag": lag, "failures": failures })
    });
    json!({
        "isRemote": job.client.is_remote(),
        "instance": job.cluster.as_ref().map(|cluster| &cluster.instance.name),
        "guarantee": job.settings.guarantee.to_string(),
        "shards": [measured.standing.running, job.shards],
        "restored": measured.restore.map(|progress| progress.ratio()),
        "records": measured.stats.records_read,
        "rounds": measured.stats.rounds_committed,
        "aborts": measured.aborts.iter().sum::<u64>(),
        "lastCommitMs": measured.last_commit_ms,
        "deadLetters": facts.probed().and_then(|probed| probed.dead_letters).map(shown::count),
        "deadLetterTopic": job.dead_letters.as_ref().map(|topic| topic.name()),
        "lateRecords": facts.probed().and_then(|probed| probed.late_records).map(shown::count),
        "lateRecordTopic": job.late_records.as_ref().map(|topic| topic.name()),
        "lateDropped": measured.stats.late_records_dropped,
        "sources": sources(facts),
        "steps": Value::from_iter(steps),
        "links": Value::from_iter(topology.links.iter().map(|link| json!([link.from, link.to]))),
        "inputs": inputs(facts),
        "inputCount": measured.positions.len(),
        "stores": Value::from_iter(stores),
        "sinks": Value::from_iter(sinks),
    })
}

fn inputs(facts: &Facts) -> Value {
    let mut inputs: Vec<_> = facts.inputs().collect();
    if inputs.len() > MAX_ROWS {
        inputs.sort_by_key(|it| Reverse((it.extent.map(|extent| extent.held()), it.lag())));
        inputs.truncate(MAX_ROWS);
        // Rows that change places every second cannot be clicked.
        inputs.sort_by_key(|it| it.partition);
    }
    Value::from_iter(inputs.iter().map(|it| {
        json!({
            "topic": it.partition.topic(), "partition": it.partition.partition(),
            "offset": it.offset, "lag": it.lag(), "held": it.extent.map(|extent| extent.held()),
            "watermarkMs": it.watermark_ms.filter(|&ms| ms < i64::MAX),
            "isFinished": it.watermark_ms == Some(i64::MAX),
        })
    }))
}
