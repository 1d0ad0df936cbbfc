//! Inputs that match a pattern, in one process.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use semel::client::testing::{in_memory, power_cut};
use semel::client::{Client, NewTopic, ProducerConfig, ProducerRecord, TopicPartition};
use semel::{Call, Job, OnError, Pattern, Routes, StepError, Text};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn topics_that_come_and_go_count_once_through_crashes_and_spills() {
    for seed in 0..3 {
        let (mut client, dir) = (in_memory(seed), tempfile::tempdir().unwrap());
        let (mut rng, mut model) = (fastrand::Rng::with_seed(seed), BTreeMap::new());
        let (job, sums) = summing(inputs());
        let start = async |client: &Client| {
            inline(client).state_memory(64 << 10).state_dir(dir.path()).start(&job).await.unwrap()
        };
        let mut app = start(&client).await;
        for _ in 0..24 {
            put_some(&client, &mut rng, &mut model).await;
            if rng.u8(..3) == 0 {
                soon(app.drain()).await;
                let present = topics(&client, "in.").await;
                delete(&client, &present[rng.usize(..present.len())]).await;
            }
            if rng.u8(..3) == 0 {
                for _ in 0..rng.u32(..300) {
                    tokio::task::yield_now().await;
                }
                client = power_cut(&client).unwrap();
                app.abandon().await;
                put_some(&client, &mut rng, &mut model).await;
                app = start(&client).await;
            }
        }
        soon(app.drain()).await;
        assert!(soon(app.query(&sums).entries()).await == Vec::from_iter(model), "seed {seed}");
        assert!(dir.path().join("sums").exists(), "nothing was spilled");
    }
}

#[tokio::test(start_paused = true)]
async fn an_idle_job_finds_a_topic_by_itself_and_reads_one_that_is_replaced_from_its_start() {
    let (client, (job, sums)) = (Client::in_memory(), summing(inputs()));
    let app = inline(&client).start(&job).await.unwrap();
    tokio::time::sleep(SECOND).await;
    for (records, expected) in [(3, 3), (5, 8), (1, 9), (1, 10)] {
        put(&client, "in.a", &vec![("k", 1); records]).await;
        tokio::time::sleep(SECOND * 6).await;
        assert_eq!(soon(app.query(&sums).get("in.a/k")).await, Some(expected));
        assert_eq!(app.monitor().status().await.lag(), Some(0));
        delete(&client, "in.a").await;
    }
    tokio::time::sleep(SECOND * 120).await;
    let rounds = app.stats().rounds_committed;
    tokio::time::sleep(SECOND * 120).await;
    assert_eq!(app.stats().rounds_committed, rounds);
    assert_eq!(app.monitor().status().await.to_string(), "Running and caught up");
}

/// The step stands in for another process, which replaces the topic between a fetch and its commit.
#[tokio::test]
async fn a_round_that_has_read_a_replaced_topic_does_not_commit() {
    let (client, job) = (Client::in_memory(), Job::new("copy"));
    let ((reached, mut has_reached), (go, may_go)) =
        (tokio::sync::mpsc::unbounded_channel(), std::sync::mpsc::channel::<()>());
    let may_go = std::sync::Mutex::new(may_go);
    let values = job.read_matching(&inputs()).inspect(move |&value| {
        if value == 1 && reached.send(()).is_ok() {
            _ = may_go.lock().unwrap().recv();
        }
    });
    let output = semel::Topic::<(), i64>::text("out").partitions(1);
    values.write(&output);
    put_in_order(&client, "in.a", &[("k", 1)]).await;
    let app = inline(&client).threads(1).start(&job).await.unwrap();
    has_reached.recv().await;
    delete(&client, "in.a").await;
    put_in_order(&client, "in.a", &[("k", 10), ("k", 20)]).await;
    drop(go);
    soon(app.drain()).await;
    assert_eq!(app.read(&output).await.unwrap(), [((), 10), ((), 20)]);
}

#[tokio::test(start_paused = true)]
async fn a_new_topic_reopens_no_window_even_after_all_others_have_gone() {
    for (restarts, is_cluster) in [(false, false), (true, false), (true, true)] {
        let (client, job, counts) = (Client::in_memory(), windowing(), numbers("counts"));
        let runtime = if is_cluster { inline(&client).through_topics() } else { inline(&client) };
        let mut app = runtime.clone().start(&job).await.unwrap();
        put_in_order(&client, "in.a", &[("k", 100), ("k", 5100)]).await;
        soon(app.drain()).await;
        put_in_order(&client, "in.b", &[("k", 200), ("k", 5200)]).await;
        soon(app.drain()).await;
        delete(&client, "in.a").await;
        delete(&client, "in.b").await;
        soon(app.drain()).await;
        if restarts {
            app.shutdown().await.unwrap();
            app = runtime.clone().start(&job).await.unwrap();
        }
        // Without topics, the open window waits.
        soon(app.drain()).await;
        assert_eq!(app.read(&counts).await.unwrap(), pairs(&[("k", 1)]));
        put_in_order(&client, "in.a", &[("k", 300), ("k", 5300)]).await;
        soon(app.drain()).await;
        delete(&client, "in.a").await;
        soon(app.finish()).await;
        assert_eq!(app.read(&counts).await.unwrap(), pairs(&[("k", 1), ("k", 3)]));
        put_in_order(&client, "in.c", &[("k", 9000)]).await;
        soon(app.drain()).await;
        assert_eq!(late(&app).await, [200, 300, 9000]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_pattern_leaves_out_what_jobs_keep_and_what_this_one_writes() {
    let client = Client::in_memory();
    let other = inline(&client).start(&summing(inputs()).0).await.unwrap();
    put(&client, "in.a", &[("k", 1)]).await;
    soon(other.drain()).await;
    for topic in ["open-positions", "_schemas", "in.a-loaded-files", "named"] {
        put(&client, topic, &[("k", 1)]).await;
    }
    let (job, sums) = summing(Pattern::new(numbers("*")));
    let job = job.on_error(OnError::DeadLetter);
    sums.write(&numbers("all-sums"));
    job.read_keyed(&numbers("named")).route(&Routes::new(numbers("by.")), |key, _| key.clone());
    let app = inline(&client).job_id("all").start(&job).await.unwrap();
    soon(app.drain()).await;
    let expected = pairs(&[("in.a/k", 1), ("open-positions/k", 1)]);
    assert_eq!(soon(app.query(&sums).entries()).await, expected);
    assert_eq!((app.stats().records_read, topics(&client, "by.").await.len()), (3, 1));
}

#[tokio::test(start_paused = true)]
async fn a_job_reads_the_topics_that_it_creates_if_it_asks_to() {
    let (client, job, routes) =
        (Client::in_memory(), Job::new("loop"), Routes::new(numbers("in.")));
    let less = job.read_keyed_matching(&inputs().with_outputs()).map_values(|value| value - 1);
    less.filter_map_values(|it| (it >= 0).then_some(it)).route(&routes, |_, value| *value);
    put(&client, "in.start", &[("k", 4)]).await;
    let app = inline(&client).start(&job).await.unwrap();
    soon(app.drain()).await;
    assert_eq!(app.read(&routes.topic(0)).await.unwrap(), pairs(&[("k", 0)]));
    assert_eq!(app.stats().records_read, 5);
}

#[tokio::test(start_paused = true)]
async fn too_many_topics_or_two_patterns_for_one_stop_the_job_and_lose_nothing() {
    let client = Client::in_memory();
    let app = inline(&client).start(&summing(inputs().max_topics(2)).0).await.unwrap();
    for topic in ["in.a", "in.b", "in.c"] {
        put(&client, topic, &[("k", 1)]).await;
    }
    let error = failure(&app).await;
    assert!(error.contains("3 topics match in.*, and the limit is 2"), "{error}");
    let (job, sums) = summing(inputs());
    let app = inline(&client).start(&job).await.unwrap();
    soon(app.drain()).await;
    let expected = pairs(&[("in.a/k", 1), ("in.b/k", 1), ("in.c/k", 1)]);
    assert_eq!(soon(app.query(&sums).entries()).await, expected);
    app.shutdown().await.unwrap();

    _ = job.read_matching(&Pattern::new(numbers("*.c")));
    let error = inline(&client).start(&job).await.unwrap_err().to_string();
    assert!(error.contains("topic in.c matches both in.* and *.c"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn retention_waits_for_a_matching_topic_and_deleted_records_stop_the_job() {
    let (client, (job, sums)) = (Client::in_memory(), summing(inputs()));
    let app = inline(&client).start(&job).await.unwrap();
    let hasty = NewTopic::new("in.a").setting("retention.ms", "1000").setting("segment.ms", "1000");
    client.admin().create_topic(hasty).await.unwrap();
    soon(app.drain()).await;
    app.shutdown().await.unwrap();
    for _ in 0..3 {
        put(&client, "in.a", &[("k", 1)]).await;
        tokio::time::sleep(SECOND * 60).await;
    }
    let app = inline(&client).start(&job).await.unwrap();
    soon(app.drain()).await;
    assert_eq!(soon(app.query(&sums).get("in.a/k")).await, Some(3));
    put_in_order(&client, "in.b", &[]).await;
    soon(app.drain()).await;
    app.shutdown().await.unwrap();

    put(&client, "in.b", &[("k", 1)]).await;
    client.admin().delete_records(&TopicPartition::new("in.b", 0), None).await.unwrap();
    let error = inline(&client).start(&job).await.unwrap_err().to_string();
    assert!(error.contains("offsets 0 to 0 of in.b-0 were deleted"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_comes_back_after_its_topic_has_gone() {
    let (client, job) = (Client::in_memory(), Job::new("fussy").on_error(OnError::DeadLetter));
    let (is_fixed, output) =
        (Arc::new(AtomicBool::new(false)), semel::Topic::<(), Text>::text("out"));
    let fixed = is_fixed.clone();
    let described = job.read_matching(&inputs()).try_flat_map(move |value, out| {
        out.emit(
            format!("{value} from {}", out.metadata().origin().ok_or("no origin")?.topic).into(),
        );
        if fixed.load(Ordering::Relaxed) { Ok(()) } else { Err("a bug".into()) }
    });
    described.write(&output);
    let app = inline(&client).start(&job).await.unwrap();
    put(&client, "in.a", &[("k", 7)]).await;
    soon(app.drain()).await;
    delete(&client, "in.a").await;
    is_fixed.store(true, Ordering::Relaxed);

    let mut consumer = client.consumer(semel::client::ConsumerConfig::new()).await.unwrap();
    consumer.assign([TopicPartition::new("fussy-dead-letters", 0)]).await.unwrap();
    let letter = consumer.recv().await.unwrap();
    let copy = ProducerRecord::new("fussy-dead-letters-returned").value("7");
    let copy =
        letter.headers.iter().fold(copy, |it, h| it.header(&h.name, h.value.as_ref().unwrap()));
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    producer.send(copy).await.unwrap().await.unwrap();
    soon(app.drain()).await;
    assert_eq!(app.read(&output).await.unwrap(), [((), "7 from in.a".into())]);
}

#[tokio::test(start_paused = true)]
async fn a_dead_letter_shows_no_record_of_a_later_topic_with_the_same_name() {
    let (client, job) = (Client::in_memory(), Job::new("caller").on_error(OnError::DeadLetter));
    let call = Call::new(|_: Text, _: i64, _| async {
        tokio::time::sleep(SECOND * 20).await;
        Err::<(), StepError>("no answer".into())
    });
    let doubled = job.read_keyed_matching(&inputs()).map_values(|value| value * 2);
    _ = doubled.call("calls", call.attempts(1));
    let producer = async |value: &str, timestamp_ms| {
        put_in_order(&client, "in.a", &[]).await;
        let producer = client.producer(ProducerConfig::new()).await.unwrap();
        let record = ProducerRecord::new("in.a").key("k").value(value).timestamp_ms(timestamp_ms);
        producer.send(record).await.unwrap().await.unwrap();
    };
    producer("1", 1000).await;
    let app = inline(&client).start(&job).await.unwrap();
    tokio::time::sleep(SECOND).await;
    delete(&client, "in.a").await;
    producer("50", 2000).await;
    soon(app.drain()).await;
    // The first has only the value that the call had, and the second its own input record.
    let letters = app.read(&numbers("caller-dead-letters")).await.unwrap();
    assert_eq!(Vec::from_iter(letters.iter().map(|(_, value)| *value)), [2, 50]);
}
