//! Event time: lateness, idle partitions, bad dates, the end of the input, and the order of reading.

use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use semel::client::{Client, ProducerConfig, ProducerRecord};
use semel::testing::{Input, TestDriver};
use semel::{EventTime, Job, OnError, Text, Topic, Window};

use crate::support::{inline, values};

const MS: Duration = Duration::from_millis(1);

fn events() -> Topic<(), i64> {
    Topic::text("events").partitions(2)
}

fn late() -> Topic<(), i64> {
    Topic::text("late").partitions(1)
}

fn counts() -> Topic<(), (i64, u64)> {
    Topic::json("counts").partitions(1)
}

fn time() -> EventTime<i64> {
    EventTime::of(|&ms| ms)
}

/// Counts events in windows of 100 ms.
fn job(time: EventTime<i64>) -> Job {
    let job = Job::new("windows").on_error(OnError::DeadLetter);
    let (on_time, too_late) = job.read(&events()).event_time(time);
    too_late.write(&late());
    let counted = on_time.key_by(|_| ()).tumbling(MS * 100).count("open").into_stream();
    counted.map(|((), (window, count))| (window.start_ms, count)).write(&counts());
    job
}

fn send(test: &mut TestDriver, partition: u32, times: &[i64]) -> Vec<(i64, u64)> {
    test.send_all(&events(), times.iter().map(|&ms| Input::new((), ms).partition(partition)))
        .unwrap();
    test.read_values(&counts()).unwrap()
}

#[test]
fn lateness_is_judged_by_partition_and_windows_close_on_the_slowest() {
    let mut test = TestDriver::start(&job(time().lateness(MS * 10))).unwrap();
    assert_eq!(send(&mut test, 0, &[50, 40, 39, 500]), []);
    let waiting = test.waiting().unwrap().remove(0);
    assert_eq!(
        (waiting.partition.partition(), waiting.watermark_ms, waiting.others_are_past),
        (1, None, true)
    );
    assert!(waiting.to_string().contains("`open` waits for events"), "{waiting}");

    test.restart().unwrap();
    assert_eq!(send(&mut test, 0, &[489]), []);
    assert_eq!(send(&mut test, 1, &[5, 109]), []);
    assert_eq!(send(&mut test, 1, &[99, 110]), [(0, 4)]);
    assert_eq!(test.read_values(&late()).unwrap(), [39, 489]);
}

#[test]
fn finishing_closes_every_window_for_good() {
    let mut test = TestDriver::start(&job(time())).unwrap();
    send(&mut test, 0, &[1, 101]);
    test.finish().unwrap();
    assert_eq!(test.read_values(&counts()).unwrap(), [(0, 1), (100, 1)]);
    assert_eq!(test.stored_entries().unwrap(), 0);
    test.restart().unwrap();
    assert_eq!(send(&mut test, 1, &[999]), []);
    assert_eq!(test.read_values(&late()).unwrap(), [999]);
}

#[test]
fn a_date_far_ahead_or_before_1970_is_a_dead_letter_and_closes_nothing() {
    let mut test = TestDriver::start(&job(time())).unwrap();
    for partition in [0, 1] {
        assert_eq!(send(&mut test, partition, &[1, 4_070_908_800_000, i64::MAX, i64::MIN, 2]), []);
    }
    let errors: Vec<_> =
        test.dead_letters().unwrap().into_iter().map(|letter| letter.error).collect();
    assert!(
        errors.len() == 6 && errors[0].contains("max_future") && errors[2].contains("1970"),
        "{errors:?}"
    );
    test.finish().unwrap();
    assert_eq!(test.read_values(&counts()).unwrap(), [(0, 4)]);
}

#[test]
fn an_idle_partition_follows_the_others_and_when_all_are_idle_time_goes_on() {
    let mut test = TestDriver::start(&job(time().idle_timeout(MS * 20))).unwrap();
    test.advance(MS * 15).unwrap();
    assert_eq!(send(&mut test, 0, &[10, 110]), []);
    test.advance(MS * 5).unwrap();
    assert_eq!(test.read_values(&counts()).unwrap(), [(0, 1)]);
    test.advance(MS * 70).unwrap();
    assert_eq!(test.read_values(&counts()).unwrap(), []);
    test.advance(MS * 20).unwrap();
    assert_eq!(test.read_values(&counts()).unwrap(), [(100, 1)]);

    test.restart().unwrap();
    assert_eq!(send(&mut test, 1, &[150]), []);
    assert_eq!(test.read_values(&late()).unwrap(), [150]);
}

#[tokio::test(start_paused = true)]
async fn records_behind_an_open_transaction_keep_a_partition_from_idling_and_an_idle_job_is_silent()
{
    let client = Client::in_memory();
    let app = inline(&client).start(&job(time().idle_timeout(MS * 20))).await.unwrap();
    let producer = client.producer(ProducerConfig::new().transactional_id("slow")).await.unwrap();
    producer.init_transactions().await.unwrap();
    producer.begin_transaction().unwrap();
    producer
        .send(ProducerRecord::new("events").partition(1).value("20"))
        .await
        .unwrap()
        .await
        .unwrap();
    let record = |ms| ProducerRecord::new("events").partition(0).value(ms);
    crate::support::produce(&client, [record("10"), record("110")]).await;

    tokio::time::sleep(MS * 5000).await;
    assert!(values(&client, "counts").await.is_empty());
    producer.commit_transaction().await.unwrap();
    tokio::time::sleep(MS * 5000).await;
    assert_eq!(values(&client, "counts").await, ["[0,2]", "[100,1]"]);

    let rounds = app.stats().rounds_committed;
    tokio::time::sleep(MS * 100_000).await;
    assert_eq!(app.stats().rounds_committed, rounds);
}

#[test]
fn a_backfill_reads_partitions_in_rough_time_order() {
    let (job, most_ahead) = (Job::new("backfill"), Arc::new(AtomicI64::new(0)));
    let seen = most_ahead.clone();
    _ = job
        .read(&events())
        .event_time(time())
        .0
        .key_by(|_| ())
        .with_timers("none")
        .process_with::<()>(move |ms, cx| {
            seen.fetch_max(ms - cx.watermark_ms().max(0), Ordering::Relaxed);
            Ok(())
        });
    let mut test = TestDriver::start_with(&job, |runtime| runtime.max_round_bytes(1024)).unwrap();
    test.crash().unwrap();
    // One partition is ten times as dense, so equal reading would put the other far ahead.
    test.send_all(&events(), (0..1000).map(|n| Input::new((), n * 10).partition(0))).unwrap();
    test.send_all(&events(), (0..10_000).map(|n| Input::new((), n).partition(1))).unwrap();
    test.restart().unwrap();
    assert!((1..1000).contains(&most_ahead.load(Ordering::Relaxed)), "{most_ahead:?}");
}

#[test]
fn a_window_over_windows_waits_for_all_of_them() {
    let (job, totals) = (Job::new("nested"), Topic::<(), (Window, u64)>::json("totals"));
    let by_key = job.read(&events()).event_time(time()).0.key_by(|ms| ms % 10_000);
    let inner = by_key.tumbling(MS * 10_000).count("inner").into_stream().key_by(|_| ());
    inner.tumbling(MS * 10_000).count("outer").write(&totals);
    // More timers fall due at once than one pass fires.
    let mut test = TestDriver::start_with(&job, |runtime| runtime.shards(1)).unwrap();
    test.send_all(&events(), (0..10_000).map(|ms| Input::new((), ms).partition(0))).unwrap();
    test.finish().unwrap();
    assert_eq!(
        test.read_values(&totals).unwrap(),
        [(Window { start_ms: 0, end_ms: 10_000 }, 10_000)]
    );
}

#[test]
fn a_job_that_misuses_time_is_refused_with_the_way_out() {
    let timed = |job: &Job| job.read(&events()).event_time(time());
    type Build<'a> = &'a dyn Fn(&Job);
    let cases: [(Build<'_>, &str); 6] = [
        (
            &|job| _ = job.read(&events()).key_by(|_| ()).tumbling(MS).count("w"),
            "call `event_time`",
        ),
        (&|job| _ = timed(job).1.key_by(|_| ()).sessions(MS).count("w"), "late records"),
        (
            &|job| {
                _ = timed(job).0.key_by(|_| Text::new()).count("c").updates().sliding(MS).count("w")
            },
            "`every_update`",
        ),
        (&|job| _ = (timed(job), timed(job)), "twice"),
        (&|job| _ = timed(job).0.key_by(|_| ()).tumbling(MS / 2).count("w"), "whole milliseconds"),
        (&|job| _ = timed(job).0.key_by(|_| ()).hopping(MS, MS * 2).count("w"), "cannot hop"),
    ];
    for (describe, way_out) in cases {
        let job = Job::new("job");
        describe(&job);
        let error = TestDriver::start(&job).unwrap_err();
        assert!(error.to_string().contains(way_out), "{error}");
    }
}

#[tokio::test(start_paused = true)]
async fn finishing_waits_for_records_behind_an_open_transaction() {
    let client = Client::in_memory();
    let app = inline(&client).start(&job(time())).await.unwrap();
    let producer = client.producer(ProducerConfig::new().transactional_id("slow")).await.unwrap();
    producer.init_transactions().await.unwrap();
    producer.begin_transaction().unwrap();
    let record = |ms| ProducerRecord::new("events").partition(0).value(ms);
    producer.send(record("1")).await.unwrap().await.unwrap();
    crate::support::produce(&client, [record("2")]).await;
    app.finish().await.unwrap();
    assert_eq!(values(&client, "counts").await, ["[0,1]"]);
}

#[test]
fn a_job_that_reads_its_own_windows_finishes_them_first() {
    let (job, totals) = (job(time()), Topic::<(), u64>::json("totals"));
    let (own, _) = job.read(&counts()).event_time(EventTime::of_record());
    let summed = own.key_by(|_| ()).tumbling(MS * 1000).sum("total", |&(_, count)| count);
    summed.map_values(|(_, sum)| sum).write(&totals);
    let mut test = TestDriver::start(&job).unwrap();
    send(&mut test, 0, &[1, 2, 101]);
    test.finish().unwrap();
    assert_eq!(test.read_values(&totals).unwrap(), [3]);
}
