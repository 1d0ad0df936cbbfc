//! Steps that fail.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use semel::client::{Client, ProducerRecord};
use semel::{Error, ErrorKind, Job, OnError, Origin, StepError, Stream, Text, Topic};

use crate::support::*;

async fn failure(job: &Job, values: &[&str]) -> (Client, Error) {
    let client = Client::in_memory();
    let app = inline(&client).start(job).await.unwrap();
    send(&app, values).await;
    (client, app.drain().await.unwrap_err())
}

fn check(value: &Text) -> Result<(), String> {
    if value == "bad" { Err("no good".into()) } else { Ok(()) }
}

type AddStep = fn(Stream<Text>) -> Stream<Text>;

/// Each passes values on, but fails on `bad`.
const FALLIBLE: [(&str, AddStep); 6] = [
    ("map", |s| s.try_map(|v| check(&v).map(|()| v))),
    ("filter", |s| s.try_filter(|v| check(v).map(|()| true))),
    ("filter_map", |s| s.try_filter_map(|v| check(&v).map(|()| Some(v)))),
    ("inspect", |s| s.try_inspect(check)),
    ("flat_map", |s| {
        s.try_flat_map(|v, out| {
            out.emit(v.clone());
            Ok(check(&v)?)
        })
    }),
    ("inspect", |s| s.inspect(|v| check(v).unwrap())),
];

#[tokio::test(start_paused = true)]
async fn a_failure_stops_the_job_names_step_and_record_and_commits_nothing() {
    for (kind, add_step) in FALLIBLE {
        let job = Job::new("job");
        add_step(job.read(&input())).write(&output());
        let (client, error) = failure(&job, &["a", "bad", "c"]).await;

        assert_eq!(
            (error.kind(), error.origin()),
            (ErrorKind::Step, Some(Origin::new("in", 0, 1)))
        );
        let message = error.to_string();
        assert!(message.starts_with(&format!("step `{kind} at {}:", file!())), "{message}");
        assert!(message.contains("topic in, partition 0, offset 1") && message.contains("no good"));
        assert_eq!(values(&client, "out").await, [""; 0]);

        // Nothing is lost: the mended job gets every record.
        let mended = Job::new("job");
        mended.read(&input()).write(&output());
        inline(&client).start(&mended).await.unwrap().drain().await.unwrap();
        assert_eq!(values(&client, "out").await, ["a", "bad", "c"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_can_choose_dead_letters() {
    for (_, add_step) in FALLIBLE {
        let job = Job::new("job");
        add_step(job.read(&input())).on_error(OnError::DeadLetter).write(&output());
        let app = run(&job, &["a", "bad", "c"]).await;
        assert_eq!(values(app.client(), "out").await, ["a", "c"]);
        assert_eq!(values(app.client(), "job-dead-letters").await, ["bad"]);
        assert_eq!((app.stats().dead_letters, app.count_dead_letters().await.unwrap()), (1, 1));
    }
}

#[tokio::test(start_paused = true)]
async fn a_step_can_choose_to_stop_in_a_job_of_dead_letters() {
    let job = Job::new("job").on_error(OnError::DeadLetter);
    job.read(&input()).try_inspect(check).named("check").on_error(OnError::Stop).write(&output());
    assert_eq!(failure(&job, &["bad"]).await.1.step(), Some("check"));
}

#[tokio::test(start_paused = true)]
async fn a_record_is_one_dead_letter_with_its_bytes_and_its_story() {
    let job = Job::new("job").on_error(OnError::DeadLetter);
    let letters = job.read(&input()).flat_map(|word, out| out.extend(word.chars()));
    let _ = letters
        .key_by(|c| *c)
        .process_with::<()>(|_, _| Err("é".repeat(9000).into()))
        .named("picky");

    let app = inline(&Client::in_memory()).start(&job).await.unwrap();
    let record =
        ProducerRecord::new("in").key("k").value("abcdef").header("trace", "7").timestamp_ms(42);
    produce(app.client(), [record]).await;
    app.drain().await.unwrap();

    let [letter] = &records(app.client(), "job-dead-letters").await[..] else {
        panic!("not one letter")
    };
    assert_eq!(
        (text(&letter.key), text(&letter.value), letter.timestamp_ms),
        ("k".into(), "abcdef".into(), 42)
    );
    let headers: Vec<_> =
        letter.headers.iter().map(|h| format!("{}={}", h.name, text(&h.value))).collect();
    let story =
        ["trace=7", "semel.topic=in", "semel.partition=0", "semel.offset=0", "semel.step=picky"];
    assert_eq!(headers[..5], story);
    assert_eq!(headers[5], format!("semel.error={}", "é".repeat(512)));
}

#[tokio::test(start_paused = true)]
async fn a_failed_update_of_an_aggregate_is_undone() {
    let job = Job::new("job");
    let keyed = job.read(&input()).key_by(|value| value.len() as u8);
    let joined = keyed.try_fold("joined", String::new(), |all, value| {
        all.push_str(&value);
        Ok(check(&value)?)
    });
    let joined = joined.on_error(OnError::DeadLetter);
    joined.write(&Topic::text("out").partitions(1));
    let app = run(&job, &["bad", "x", "one", "bad", "two"]).await;
    assert_eq!(
        app.query(&joined).entries().await.unwrap(),
        [(1, "x".into()), (3, "onetwo".into())]
    );
    let mut written = values(app.client(), "out").await;
    written.sort();
    assert_eq!(written, ["onetwo", "x"]);
}

#[tokio::test(start_paused = true)]
async fn a_sum_never_wraps() {
    let summing = |on_error| {
        let job = Job::new("job").on_error(on_error);
        let sum =
            job.read(&input()).key_by(|_| ()).sum("sum", |value| value.parse::<u8>().unwrap());
        (job, sum)
    };
    let (_, error) = failure(&summing(OnError::Stop).0, &["200", "100", "5"]).await;
    assert!(error.to_string().contains("does not fit `u8`"), "{error}");

    let (job, sum) = summing(OnError::DeadLetter);
    let app = run(&job, &["200", "100", "5"]).await;
    assert_eq!(app.query(&sum).get(&()).await.unwrap(), Some(205));
    assert_eq!(values(app.client(), "job-dead-letters").await, ["100"]);
}

#[tokio::test(start_paused = true)]
async fn an_oversized_output_is_the_writing_steps_failure() {
    let job = Job::new("job");
    let large = job.read(&input()).map(|value| value.repeat(1000).into());
    large.write(&output().max_record_bytes(2000));
    let (_, error) = failure(&job, &["a", "abc"]).await;
    assert_eq!((error.step(), error.origin().unwrap().offset), (Some("write out"), 1));
    assert!(error.to_string().contains("raise that limit"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn try_again_replays_the_round_and_makes_no_dead_letter() {
    let (job, outages) =
        (Job::new("job").on_error(OnError::DeadLetter), Arc::new(AtomicU32::new(0)));
    let counts = job.read(&input()).key_by(Text::clone).every_update().count("counts");
    let checked = counts.updates().into_stream().try_map(move |(word, count)| {
        if count == 2 && outages.fetch_add(1, Ordering::Relaxed) < 3 {
            return Err(StepError::try_again("the registry is down"));
        }
        Ok(format!("{word}{count}").into())
    });
    checked.write(&output());

    let app = run(&job, &["a", "a", "a"]).await;
    assert_eq!(values(app.client(), "out").await, ["a1", "a2", "a3"]);
    assert_eq!((app.stats().rounds_aborted, app.stats().dead_letters), (3, 0));
}

#[tokio::test(start_paused = true)]
async fn a_job_that_is_not_valid_is_refused_before_it_creates_anything() {
    let counting = |name: &str, stores: &[&str]| {
        let job = Job::new(name);
        stores.iter().for_each(|store| _ = job.read(&input()).key_by(Text::clone).count(store));
        job
    };
    let cases = [
        (counting("job", &[]), "reads no topic"),
        (counting("job", &["a", "a"]), "two stores are named `a`"),
        (counting("job", &["a/b"]), "cannot name a store"),
        (counting("../job", &["a"]), "cannot name a job"),
    ];
    let client = Client::in_memory();
    let before = client.admin().list_topics().await.unwrap();
    for (job, expected) in cases {
        let error = inline(&client).start(&job).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && error.to_string().contains(expected),
            "{error}"
        );
    }
    let error = inline(&client).shards(0).start(&counter().0).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Invalid);
    assert_eq!(client.admin().list_topics().await.unwrap(), before);
}
