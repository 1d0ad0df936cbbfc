//! Says in words what the facts mean. It asks nobody.

use std::time::Duration;

use super::command::Command;
use super::facts::Facts;
use super::lag::MAX_PARTITIONS;
use super::probe::{Hold, JobFacts, MAX_GROUPS};
use super::status::{Finding, Kind, Status};
use crate::Waiting;
use crate::monitor::meter::{AbortCause, Phase, SinkMeter, overdue, restoring};
use crate::support::words::{counted, moment, number, partition, sentence, span};

/// Whatever ends sooner than this is ordinary.
pub(super) const PATIENCE: Duration = Duration::from_secs(5);
/// The same, for a single call or commit, which may be large.
const LONG_PATIENCE: Duration = Duration::from_secs(15);
/// A failure is tried again well within this, so an older one is over.
const RETRY_TIME: Duration = Duration::from_secs(15);
/// A backlog counts once it is this long in records, and in time at the present rate.
const MIN_BACKLOG: (u64, f64) = (1000, 5.0);
const MAX_HOLDS_TOLD: usize = 8;

pub(super) fn status(facts: &Facts) -> Status {
    let mut findings = Vec::from_iter(failure(facts));
    if !matches!(facts.phase, Phase::Stopped | Phase::Failed) {
        findings.extend(super::replica::finding(facts));
        // A broker that waits for its replica cannot be asked either.
        let waits = findings.iter().any(|it| it.kind == Kind::Replica && it.is_blocking);
        findings.extend(disk_full(facts).or_else(|| broker(facts).filter(|_| !waits)));
        findings.extend(registry(facts).into_iter().chain(holds(facts)));
        findings.extend(super::source::findings(facts).into_iter().chain(unwatched(facts)));
    }
    if let Some(job) = facts.job.as_ref().filter(|_| facts.probed.is_some()) {
        let is_full = findings.iter().any(|finding| finding.kind == Kind::DiskFull);
        findings.extend(aborts(job).filter(|_| !is_full));
        findings.extend(steps(job).into_iter().chain(sinks(facts, job)));
        let waiting = job.measured.waiting.iter();
        findings.extend(waiting.filter_map(|(it, since)| idle(facts, job, it, since.elapsed())));
        if facts.phase == Phase::Running && findings.iter().all(|finding| !finding.is_blocking) {
            findings.extend(stalled(facts, job).or_else(|| behind(facts)));
        }
        findings.extend(dead_letters(facts, job).into_iter().chain(late_records(facts, job)));
    }
    findings.sort_by_key(|finding| !finding.is_blocking);
    let (summary, stands_by) = (summary(facts, &findings), stands_by(facts));
    Status { phase: facts.phase, stands_by, summary, lag: facts.lag(), findings }
}

fn stands_by(facts: &Facts) -> bool {
    match (facts.phase, &facts.job) {
        (Phase::Running, Some(job)) => job.measured.standing.running == 0,
        (phase, _) => phase == Phase::Starting && facts.standby.is_some(),
    }
}

fn summary(facts: &Facts, findings: &[Finding]) -> String {
    let blocker = findings.iter().find(|finding| finding.is_blocking);
    let measured = facts.job.as_ref().map(|job| &job.measured);
    match (facts.phase, blocker) {
        (Phase::Failed, _) if facts.job_id.is_none() => "Failed: it takes no more writes".into(),
        (Phase::Failed, _) => "Stopped by an error".into(),
        (Phase::Stopped, _) => "Stopped".into(),
        (_, Some(blocker)) => format!("Stuck: {}", headline(blocker)),
        (Phase::Stopping, _) => "Stopping".into(),
        (Phase::Restoring, _) => (measured.and_then(|it| it.restore.as_ref()))
            .map_or_else(|| "Restoring state".into(), restoring),
        (Phase::Starting, _) if measured.is_some_and(|it| it.standing.is_joining) => {
            "Starting: waiting for the group to share out the shards".into()
        }
        (Phase::Starting, _) if stands_by(facts) => "Standing by: following the replica".into(),
        (Phase::Starting, _) => "Starting".into(),
        (Phase::Running, _) if stands_by(facts) => {
            "Standing by: other instances have all the shards".into()
        }
        (Phase::Running, _) if is_copying(facts) => "Running, and copying from a database".into(),
        (Phase::Running, _) => match facts.lag() {
            Some(0) => "Running and caught up".into(),
            Some(lag) if findings.iter().any(|finding| finding.kind == Kind::Behind) => {
                format!("Running, {} behind", counted(lag, "record"))
            }
            Some(_) => "Running and keeping up".into(),
            None => "Running".into(),
        },
    }
}

fn is_copying(facts: &Facts) -> bool {
    super::source::states(facts).iter().any(|source| source.uncommitted.is_some())
}

fn headline(finding: &Finding) -> String {
    let subject = finding.subject.as_deref().unwrap_or_default();
    match finding.kind {
        Kind::Broker => "waiting for the broker".into(),
        Kind::DiskFull => "the disk is full".into(),
        Kind::Replica => "waiting for the replica".into(),
        Kind::Registry => "waiting for the schema registry".into(),
        Kind::OpenTransaction => format!("an open transaction holds back `{subject}`"),
        Kind::IdlePartition => format!("windows wait for an idle partition of `{subject}`"),
        Kind::Source => format!("the source of slot `{subject}` fails"),
        Kind::Sink => format!("sink `{subject}` cannot store its records"),
        Kind::Aborts => "every round aborts".into(),
        Kind::Step if finding.subject.is_some() => format!("the calls of `{subject}` fail"),
        Kind::Step => "a step has not returned".into(),
        Kind::Failed
        | Kind::Stalled
        | Kind::Behind
        | Kind::DeadLetters
        | Kind::LateRecords
        | Kind::Unwatched => "nothing commits".into(),
    }
}

fn failure(facts: &Facts) -> Option<Finding> {
    let remedy = "Nothing committed is lost. Fix the cause and start it again.";
    let cause = format!("The error: {}", sentence(facts.failure.as_ref()?));
    Some(Finding::blocking(Kind::Failed, None, cause, remedy))
}

fn registry(facts: &Facts) -> Option<Finding> {
    let cause = format!("It {}", sentence(facts.unprepared.as_ref()?));
    Some(Finding::blocking(
        Kind::Registry,
        None,
        cause,
        "Work goes on by itself once the registry answers.",
    ))
}

fn disk_full(facts: &Facts) -> Option<Finding> {
    let aborts = || {
        let measured = &facts.job.as_ref()?.measured;
        let trouble = measured.aborting.as_ref().filter(|it| it.last_at.elapsed() < RETRY_TIME)?;
        (measured.last_abort == Some(AbortCause::DiskFull)).then_some(&trouble.cause)
    };
    let cause = facts.readings.as_ref().and_then(|it| it.no_room.as_ref()).or_else(aborts)?;
    let remedy = "Free some space. Work goes on by itself once there is some.";
    Some(Finding::blocking(
        Kind::DiskFull,
        None,
        format!("Writes are refused: {}", sentence(cause)),
        remedy,
    ))
}

fn broker(facts: &Facts) -> Option<Finding> {
    let syncing =
        facts.readings.as_ref().and_then(|it| it.syncing_for).filter(|it| *it >= PATIENCE);
    let committing = facts.job.as_ref().and_then(|job| job.measured.committing_since);
    let cause = match (syncing, &facts.probed, overdue(committing, LONG_PATIENCE)) {
        (Some(time), ..) => format!("A write has waited {} for the disk.", span(time)),
        (_, Some(Err(error)), _) => format!("The broker cannot be asked: {}", sentence(error)),
        (.., Some(time)) => format!("A commit has waited {} for the broker.", span(time)),
        _ => return None,
    };
    let remedy = match facts.readings {
        Some(_) => "Check the disk that holds the data directory.",
        None => {
            "Check the cluster and the network to it. Work goes on by itself when they are back."
        }
    };
    Some(Finding::blocking(Kind::Broker, None, cause, remedy))
}

/// One finding for each transaction, or for each partition whose transaction is not known.
fn holds(facts: &Facts) -> Vec<Finding> {
    let mut groups: Vec<Vec<&Hold>> = Vec::new();
    let old = facts.probed().into_iter().flat_map(|it| &it.holds).filter(|it| it.age >= PATIENCE);
    let id = |hold: &Hold| hold.transaction.as_ref().map(|it| it.producer_id);
    // A source's own long transaction has a finding of its own, and must not be aborted.
    let copy =
        facts.job_id.as_ref().filter(|_| is_copying(facts)).map(|job| format!("{job}-sources"));
    let is_copy = |hold: &Hold| {
        let is_named =
            |id: &String| hold.transaction.as_ref().is_none_or(|it| *it.transactional_id == **id);
        copy.as_ref().is_some_and(is_named)
    };
    for hold in old.filter(|hold| !is_copy(hold)) {
        match groups.iter_mut().find(|group| id(hold).is_some() && id(group[0]) == id(hold)) {
            Some(group) => group.push(hold),
            None => groups.push(vec![hold]),
        }
    }
    groups.iter_mut().for_each(|group| group.sort_by_key(|hold| !is_read(facts, hold)));
    groups.sort_by_key(|group| !is_read(facts, group[0]));
    groups.iter().take(MAX_HOLDS_TOLD).map(|group| open_transaction(facts, group)).collect()
}

/// Whether the job reads the partition, rather than only writing it; or on a broker, whether a group does.
fn is_read(facts: &Facts, Hold { partition: at, has_group, .. }: &Hold) -> bool {
    let Some(JobFacts { deployment, measured, .. }) = &facts.job else { return *has_group };
    measured.positions.get(at).is_some()
        || measured.sinks.iter().any(|sink| *sink.topic == *at.topic())
        || deployment.changelogs.iter().any(|topic| topic.name() == at.topic())
}

fn open_transaction(facts: &Facts, holds: &[&Hold]) -> Finding {
    let first @ Hold { partition: at, extent, age, transaction, .. } = holds[0];
    let others = match holds.len() as u64 - 1 {
        0 => String::new(),
        more => format!(", and {}", counted(more, "other partition")),
    };
    let held = counted(holds.iter().map(|hold| hold.extent.held()).sum(), "record");
    let is_read = is_read(facts, first);
    let unread = if is_read || facts.job.is_some() { "" } else { " No group reads them yet." };
    let effect = format!(
        "It holds back {} at offset {}{others}: up to {held} cannot be read until it ends.{unread}",
        partition(at),
        extent.stable
    );
    let address = facts.address.as_ref();
    let (cause, remedy, command) = match transaction {
        Some(it) => (
            format!(
                "Transaction `{}` has been open for {}. {effect}",
                it.transactional_id.replace('`', "\\u{60}"),
                span(*age)
            ),
            format!(
                "Let its producer commit, or restart that producer. The broker aborts it in {}, \
                 or you can abort it now.",
                span(it.timeout.saturating_sub(*age))
            ),
            Command::of(address, "txn abort", Some(&it.transactional_id)),
        ),
        None => (
            format!("A transaction has been open for at least {}. {effect}", span(*age)),
            "List the open transactions to find its producer. Let that commit, restart it, or abort \
             the transaction."
                .into(),
            Command::of(address, "txn list", None),
        ),
    };
    let finding = Finding::blocking(Kind::OpenTransaction, Some(at.topic()), cause, remedy);
    Finding { command, ..finding.blocking_if(is_read) }
}

fn unwatched(facts: &Facts) -> Option<Finding> {
    facts.probed().filter(|probed| probed.is_partial)?;
    let cause = format!(
        "This status and the metrics cover only the first {} and {}.",
        counted(MAX_PARTITIONS as u64, "partition"),
        counted(MAX_GROUPS as u64, "group")
    );
    let remedy = "Find the others by name in the console's lists of topics and groups.";
    Some(Finding::blocking(Kind::Unwatched, None, cause, remedy).blocking_if(false))
}

fn idle(facts: &Facts, job: &JobFacts, waiting: &Waiting, time: Duration) -> Option<Finding> {
    let Waiting { step, partition: at, watermark_ms, timer_ms, others_are_past } = waiting;
    // A partition with unread records is only slow, or held.
    let extent = facts.probed().and_then(|probed| probed.extents.get(at));
    let offset = job.measured.positions.get(at);
    let has_unread = extent.zip(offset).is_some_and(|(it, offset)| it.end > offset.max(it.start));
    if !others_are_past || has_unread || time < PATIENCE {
        return None;
    }
    let state = match watermark_ms {
        Some(ms) => format!("whose event time stands at `{}`", moment(*ms)),
        None if extent.is_some_and(|it| it.start == it.end) => "which is empty".into(),
        None => "from which no event time has come".into(),
    };
    let cause = format!(
        "The windows and timers of `{step}` have waited {} for {}, {state}. Other partitions are \
         past `{}`, when the first is due.",
        span(time),
        partition(at),
        moment(*timer_ms)
    );
    let timeout =
        job.deployment.source_index(at).and_then(|it| job.deployment.plan.timing(it)?.idle_timeout);
    let remedy = match timeout {
        Some(timeout) => format!("They go on once it has been idle for {}.", span(timeout)),
        None => "Write to that partition, or give the job's `EventTime` an `idle_timeout`. If the \
                 input is complete, run once with `--finish`."
            .into(),
    };
    let finding = Finding::blocking(Kind::IdlePartition, Some(at.topic()), cause, remedy);
    Some(finding.blocking_if(timeout.is_none()))
}

fn sinks(facts: &Facts, job: &JobFacts) -> Vec<Finding> {
    let finding = |sink: &SinkMeter| {
        let (record, name) = (sink.health.read(), &sink.name);
        let trouble = record.trouble.filter(|it| it.since.elapsed() >= PATIENCE);
        let cause = match (trouble, overdue(record.calling_since, LONG_PATIENCE)) {
            (Some(it), _) => format!(
                "Sink `{name}` cannot reach its database or files, and has tried for {}: {}",
                span(it.since.elapsed()),
                sentence(&it.cause)
            ),
            (_, Some(time)) => format!("Sink `{name}` has waited {} for an answer.", span(time)),
            _ => return None,
        };
        let waiting = facts.sink_lag(sink).filter(|lag| lag.records > 0);
        let waiting = waiting.map(|lag| format!(" It is {} behind.", lag.words()));
        let remedy = format!(
            "Bring that back, and the sink catches up by itself. The job goes on, and its records \
             wait in `{}`.",
            sink.topic
        );
        Some(Finding::blocking(
            Kind::Sink,
            Some(name),
            cause + &waiting.unwrap_or_default(),
            remedy,
        ))
    };
    job.measured.sinks.iter().filter_map(finding).collect()
}

fn aborts(JobFacts { measured, .. }: &JobFacts) -> Option<Finding> {
    let trouble = measured.aborting.as_ref().filter(|it| {
        it.count > 2 && it.since.elapsed() >= PATIENCE && it.last_at.elapsed() < RETRY_TIME
    })?;
    let cause = format!(
        "{} in a row have aborted, over {}. The last: {}",
        counted(trouble.count, "round"),
        span(trouble.since.elapsed()),
        sentence(&trouble.cause)
    );
    let remedy = "Fix that cause. The job keeps trying from its last commit, and loses nothing.";
    Some(Finding::blocking(Kind::Aborts, trouble.step.as_deref(), cause, remedy))
}

fn steps(JobFacts { deployment, measured, .. }: &JobFacts) -> Vec<Finding> {
    let mut findings = Vec::new();
    if let Some(time) = overdue(measured.passing_since, LONG_PATIENCE) {
        let cause = format!("One batch has been in the steps for {}.", span(time));
        let remedy = "Look for a step that blocks or loops, in a stack trace of the `semel-worker` \
                      threads. Work that waits for a service belongs in a `call`.";
        findings.push(Finding::blocking(Kind::Step, None, cause, remedy));
    }
    for (spec, (pending, health)) in deployment.plan.calls().iter().zip(&measured.calls) {
        let trouble = health.read().trouble;
        let Some(it) = trouble.filter(|it| *pending > 0 && it.since.elapsed() >= PATIENCE) else {
            continue;
        };
        let step = deployment.plan.step_name(spec.step);
        let cause = format!(
            "No call of `{step}` has worked for {}, with {} pending. The last: {}",
            span(it.since.elapsed()),
            number(*pending as u64),
            sentence(&it.cause)
        );
        let remedy = "Bring back the service that it calls. Pending calls are stored, and are tried \
                      again as often as the step allows.";
        findings.push(Finding::blocking(Kind::Step, Some(step), cause, remedy));
    }
    findings
}

fn stalled(facts: &Facts, job: &JobFacts) -> Option<Finding> {
    let settings = &job.deployment.settings;
    let patience = LONG_PATIENCE + settings.min_round_interval + settings.max_round_time;
    let time = Some(facts.probed()?.stalled_for).filter(|&time| time >= patience)?;
    let lag = counted(facts.lag()?, "record");
    let cause = format!("The job is {lag} behind, and has committed nothing for {}.", span(time));
    let remedy = match job.measured.calls.iter().any(|(pending, _)| *pending > 0) {
        true => "Calls are pending, and no input is read while too many are. Check their service.",
        false => "Read its log. A restart goes on from the last commit.",
    };
    Some(Finding::blocking(Kind::Stalled, None, cause, remedy))
}

fn behind(facts: &Facts) -> Option<Finding> {
    let (lag, rate) = (facts.lag()?, facts.rate());
    if lag < MIN_BACKLOG.0 || (lag as f64) < rate * MIN_BACKLOG.1 {
        return None;
    }
    let now = facts.now_ms.div_euclid(1000);
    let earlier = facts.trend.recent(facts.now_ms, 60).find_map(|it| Some((now - it.at, it.lag?)));
    let outlook = match earlier.filter(|(seconds, _)| *seconds >= PATIENCE.as_secs() as i64) {
        Some((seconds, then)) if then > lag => {
            let left = u128::from(lag) * seconds as u128 / u128::from(then - lag);
            let left = Duration::from_secs(left.try_into().unwrap_or(u64::MAX));
            format!(" At this pace it catches up in {}.", span(left))
        }
        Some((seconds, then)) if then < lag => {
            format!(" The backlog has grown by {} in {seconds} s.", number(lag - then))
        }
        _ => String::new(),
    };
    let cause = format!(
        "The job is {} behind, and processes {} a second.{outlook}",
        counted(lag, "record"),
        number(rate as u64)
    );
    let remedy = "If the backlog keeps growing, give it more threads or, on Kafka, more instances.";
    Some(Finding::blocking(Kind::Behind, None, cause, remedy).blocking_if(false))
}

fn dead_letters(facts: &Facts, JobFacts { deployment, .. }: &JobFacts) -> Option<Finding> {
    let count = facts.probed()?.dead_letters.filter(|count| count.records > 0)?;
    let topic = deployment.dead_letters.as_ref()?.name();
    let cause = format!("Waiting in `{topic}`: {} that a step or a sink failed on.", count.words());
    let remedy = "Fix the cause, then send them back to the job.";
    let finding = Finding::blocking(Kind::DeadLetters, Some(topic), cause, remedy);
    let command = Command::resend(facts.address.as_ref(), &deployment.id);
    Some(Finding { command, ..finding.blocking_if(false) })
}

fn late_records(
    facts: &Facts,
    JobFacts { deployment, measured, .. }: &JobFacts,
) -> Option<Finding> {
    let topic = deployment.late_records.as_ref()?.name();
    let cause = measured.stats.lateness(&deployment.id).map(|it| sentence(&it)).or_else(|| {
        let has_any = facts.probed()?.late_records?.records > 0;
        has_any.then(|| format!("`{topic}` holds records that came too late for a step."))
    })?;
    let remedy = "Each names the step whose results lack it, and says how late it was.";
    Some(Finding::blocking(Kind::LateRecords, Some(topic), cause, remedy).blocking_if(false))
}
