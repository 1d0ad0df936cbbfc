//! What a job says of itself, in metrics and in words.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use semel::client::testing::{Fault, Faults, Target};
use semel::client::{Client, ErrorKind, ListenConfig, Producer, ProducerConfig, ProducerRecord};
use semel::{App, Call, EventTime, Job, Metrics, Monitor, OnError, StepError, Text, Topic};
use tokio::time::sleep;

use crate::support::*;

const SECOND: Duration = Duration::from_secs(1);

/// The sum of a metric's samples that have all these labels' values. It must have one.
#[track_caller]
fn value(metrics: &Metrics, name: &str, labels: &[&str]) -> f64 {
    let samples = metrics.iter().flat_map(|metric| {
        let named = |sample: &&semel::Sample| format!("{}{}", metric.name, sample.suffix) == name;
        metric.samples.iter().filter(named).collect::<Vec<_>>()
    });
    let has = |sample: &semel::Sample, text| sample.labels.iter().any(|(_, it)| it == text);
    let found = samples.filter(|sample| labels.iter().all(|&text| has(sample, text)));
    found.map(|it| it.value).reduce(|a, b| a + b).unwrap_or_else(|| panic!("{name} in {metrics}"))
}

async fn words(app: &App) -> String {
    app.monitor().status().await.to_string()
}

/// Leaves a transaction open after writing to the input.
pub async fn open_transaction(client: &Client, id: &str, values: &[&str]) -> Producer {
    let producer = client.producer(ProducerConfig::new().transactional_id(id)).await.unwrap();
    producer.init_transactions().await.unwrap();
    producer.begin_transaction().unwrap();
    for value in values {
        producer.send(ProducerRecord::new("in").value(value)).await.unwrap();
    }
    producer.flush().await.unwrap();
    producer
}

fn numbers() -> Job {
    let job = Job::new("numbers").on_error(OnError::DeadLetter);
    let parsed = job.read(&input()).try_map(|text| text.parse::<u32>()).named("parse \"it\"");
    let (even, odd) = parsed.branch(|number| number % 2 == 0);
    even.clone().write(&Topic::text("even"));
    even.merge(odd).named("all").key_by(|number| number % 3).count("thirds");
    job
}

#[tokio::test(start_paused = true)]
async fn steps_count_only_what_has_committed() {
    let (client, faults) = (Client::in_memory(), Faults::new());
    let app = inline(&faults.wrap(&client).unwrap()).start(&numbers()).await.unwrap();
    faults.inject(Target::Commit, Fault::Refuse(ErrorKind::Aborted));
    send(&app, &["1", "2", "x", "4", "5", "7"]).await;
    app.drain().await.unwrap();

    let metrics = app.monitor().metrics().await;
    let flow = |step| {
        let names = ["semel_step_records_in_total", "semel_step_records_out_total"];
        names.map(|name| value(&metrics, name, &["numbers", step]))
    };
    assert_eq!(["read in", "parse \"it\"", "all"].map(flow), [[6., 6.], [6., 5.], [5., 5.]]);
    assert_eq!(value(&metrics, "semel_step_records_in_total", &["write even"]), 2.);
    let rounds = app.stats().rounds_committed as f64;
    for (name, labels, expected) in [
        ("semel_records_read_total", &[][..], 6.),
        ("semel_rounds_aborted_total", &[], 1.),
        ("semel_rounds_aborted_total", &["broker"], 1.),
        ("semel_commit_duration_seconds_count", &[], rounds),
        ("semel_commit_duration_seconds_bucket", &["+Inf"], rounds),
        ("semel_dead_letters_total", &[], 1.),
        ("semel_dead_letters_waiting", &[], 1.),
        ("semel_state_memory_entries", &["thirds"], 2.),
        ("semel_state_cache_misses_total", &[], 0.),
        ("semel_stuck", &[], 0.),
    ] {
        assert_eq!(value(&metrics, name, labels), expected, "{name}");
    }
    assert!(value(&metrics, "semel_broker_sync_duration_seconds_count", &[]) >= rounds);
    assert!(value(&metrics, "semel_disk_used_bytes", &[]) > 0.);
    assert!(metrics.to_string().contains(r#"{job_id="numbers",step="parse \"it\""} 6"#));
    assert!(words(&app).await.contains("Waiting in `numbers-dead-letters`: 1 record that"));
    let listener = client.listen(ListenConfig::new("127.0.0.1:0")).await.unwrap();
    let command = format!("semel dead-letters resend numbers --brokers {}", listener.local_addr());
    assert!(words(&app).await.ends_with(&command));
    listener.close().await;
    assert!(!words(&app).await.contains("--brokers"));

    let other = inline(&client).start(&counter().0).await.unwrap();
    let both = Metrics::from_iter([metrics, other.monitor().metrics().await]).to_string();
    assert_eq!(both.matches("# TYPE semel_ready ").count(), 1);
    assert_eq!(both.matches("\nsemel_ready{job_id=").count(), 2);
}

#[tokio::test(start_paused = true)]
async fn an_open_transaction_is_named_and_an_aborted_one_leaves_no_lag() {
    let app = run(&counter().0, &["a"]).await;
    let producer = open_transaction(app.client(), "teller\u{1b}[2J", &["b", "c"]).await;
    send(&app, &["d"]).await;
    assert_eq!(words(&app).await, "Running and caught up");

    sleep(SECOND * 7).await;
    let said = words(&app).await;
    assert!(said.starts_with("Stuck: an open transaction holds back `in`\n"), "{said}");
    assert!(said.contains(r"`teller\u{1b}[2J` has been open for 7 s"), "{said}");
    assert!(said.contains("partition 0 of `in` at offset 1: up to 3 records"), "{said}");
    let metrics = app.monitor().metrics().await;
    assert_eq!(value(&metrics, "semel_oldest_open_transaction_age_seconds", &[]).round(), 7.);
    assert_eq!(value(&metrics, "semel_stuck", &["open_transaction"]), 1.);
    assert_eq!(value(&metrics, "semel_input_held_records", &["in"]), 3.);

    producer.abort_transaction().await.unwrap();
    app.drain().await.unwrap();
    let status = app.monitor().status().await;
    assert_eq!((status.is_stuck(), status.lag()), (false, Some(0)), "{status}");
}

#[tokio::test(start_paused = true)]
async fn windows_that_wait_name_the_empty_partition() {
    let job = Job::new("windows");
    let events = job.read(&Topic::<(), i64>::text("events").partitions(2));
    let (timed, _) = events.event_time(EventTime::of(|&ms| ms));
    let _ = timed.key_by(|_| ()).tumbling(SECOND).count("open");
    let app = inline(&Client::in_memory()).start(&job).await.unwrap();
    let event = |partition, ms| ProducerRecord::new("events").partition(partition).value(ms);
    produce(app.client(), [event(0, "500"), event(0, "9000")]).await;
    sleep(SECOND * 6).await;
    let said = words(&app).await;
    assert!(said.starts_with("Stuck: windows wait"), "{said}");
    assert!(said.contains("for partition 1 of `events`, which is empty"), "{said}");
    let metrics = app.monitor().metrics().await;
    let delay = (app.client().now_ms() - 9000) as f64 / 1e3;
    assert_eq!(value(&metrics, "semel_watermark_delay_seconds", &["0"]), delay);

    produce(app.client(), [event(1, "9000")]).await;
    sleep(SECOND * 6).await;
    assert_eq!(words(&app).await, "Running and caught up");
}

#[tokio::test(start_paused = true)]
async fn rounds_that_keep_aborting_give_their_step_and_the_lag() {
    let (job, is_down) = (Job::new("retrier"), Arc::new(AtomicBool::new(true)));
    let seen = is_down.clone();
    let check = move |text: Text| match seen.load(Ordering::Relaxed) {
        true => Err(StepError::try_again("the registry is down")),
        false => Ok(text),
    };
    job.read(&input()).try_map(check).named("check").write(&output());
    let app = inline(&Client::in_memory()).start(&job).await.unwrap();
    send(&app, &["a", "b"]).await;
    sleep(SECOND * 10).await;
    let status = app.monitor().status().await;
    let said = status.to_string();
    assert!(said.starts_with("Stuck: every round aborts") && said.contains("`check`"), "{said}");
    assert!(said.contains("the registry is down") && status.lag() == Some(2), "{said}");
    assert!(value(&app.monitor().metrics().await, "semel_rounds_aborted_total", &["step"]) > 5.);

    is_down.store(false, Ordering::Relaxed);
    app.drain().await.unwrap();
    assert_eq!(words(&app).await, "Running and caught up");
}

#[tokio::test(start_paused = true)]
async fn calls_that_keep_failing_are_named() {
    let job = Job::new("caller");
    let call = Call::new(async |_, _: Text, _| Err::<Text, _>(StepError::try_again("no route")));
    job.read(&input()).key_by(Text::clone).call("rates", call).write(&Topic::text("out"));
    let app = inline(&Client::in_memory()).start(&job).await.unwrap();
    send(&app, &["a", "b"]).await;
    sleep(SECOND * 10).await;
    let said = words(&app).await;
    assert!(said.starts_with("Stuck: the calls of `rates` fail"), "{said}");
    assert!(said.contains("with 2 pending. The last: no route."), "{said}");
}

#[tokio::test(start_paused = true)]
async fn a_silent_broker_is_reported_in_good_time() {
    let faults = Faults::new();
    let client = faults.wrap(&Client::in_memory()).unwrap();
    let app = inline(&client).start(&counter().0).await.unwrap();
    app.drain().await.unwrap();
    faults.inject(Target::Lookup, Fault::DelayReply(SECOND * 20));
    let metrics = app.monitor().metrics().await;
    assert_eq!(value(&metrics, "semel_broker_up", &[]), 0.);
    assert_eq!(value(&metrics, "semel_stuck", &["broker"]), 1.);
    assert!(!metrics.to_string().contains("semel_input_lag_records"));
}

#[tokio::test(start_paused = true)]
async fn a_job_is_ready_only_between_its_restore_and_its_end() {
    let (job, _) = counter();
    let earlier = run(&job, &refs(&random_values(1, 100, 40))).await;
    earlier.shutdown().await.unwrap();
    assert_eq!(words(&earlier).await, "Stopped");

    let (faults, monitor) = (Faults::new(), Monitor::new());
    (0..50).for_each(|_| faults.inject(Target::Fetch, Fault::DelayReply(SECOND)));
    let runtime = inline(&faults.wrap(earlier.client()).unwrap()).monitor(&monitor);
    let start = tokio::spawn(async move { runtime.start(&job).await.unwrap() });
    let mut left = Vec::new();
    while !start.is_finished() {
        let (status, metrics) = (monitor.status().await, monitor.metrics().await);
        if status.to_string().starts_with("Restoring state: 0% of") {
            assert!(!status.is_ready() && value(&metrics, "semel_ready", &[]) == 0.);
            left.push(value(&metrics, "semel_restore_remaining_records", &[]));
        }
        sleep(SECOND / 3).await;
    }
    assert!(left.first() > Some(&30.), "{left:?}");
    let (app, metrics) = (start.await.unwrap(), monitor.metrics().await);
    assert!(monitor.status().await.is_ready());
    assert_eq!(value(&metrics, "semel_restore_progress_ratio", &[]), 1.);
    assert_eq!(value(&metrics, "semel_restores_total", &[]), 1.);

    faults.clear();
    drop(app);
    sleep(SECOND * 5).await;
    assert_eq!(monitor.status().await.to_string(), "Stopped");
}

#[tokio::test(start_paused = true)]
async fn state_that_has_spilled_shows_its_misses_and_its_disk() {
    let dir = tempfile::tempdir().unwrap();
    let runtime = inline(&Client::in_memory()).shards(2).state_memory(64 << 10);
    let app = runtime.state_dir(dir.path()).start(&counter().0).await.unwrap();
    for _ in 0..2 {
        send(&app, &refs(&random_values(1, 2000, 2000))).await;
        app.drain().await.unwrap();
    }
    let metrics = app.monitor().metrics().await;
    for name in ["cache_hits_total", "cache_misses_total", "disk_bytes", "memory_bytes"] {
        assert!(value(&metrics, &format!("semel_state_{name}"), &[]) > 0., "{name}");
    }
}

#[test]
fn the_graph_is_mermaid_whatever_the_names() {
    let expected = r#"flowchart TD
    topic0[("in")]
    step1["parse #34;it#34;"]
    step2["branch"]
    step3["split"]
    topic1[("even")]
    step5["all"]
    step6["key_by"]
    step7["prepare"]
    step8{{"shuffle"}}
    step9["thirds"]
    topic0 --> step1
    step1 --> step2
    step2 --> step3
    step3 --> topic1
    step3 --> step5
    step3 --> step5
    step5 --> step6
    step6 --> step7
    step7 --> step8
    step8 --> step9
"#;
    assert_eq!(numbers().to_mermaid(), expected);
}
