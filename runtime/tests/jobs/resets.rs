//! Where a job starts after a reset, and which resets are refused.

use semel::client::{Client, ProducerRecord, TopicPartition};
use semel::{Import, Job, Reset, StartFrom, StoredJob, Text, Topic};

use crate::support::*;

const FIVE: StartFrom = StartFrom::TimestampMs(5);

fn topic(name: &str) -> Topic<Text, Text> {
    Topic::text(name).partitions(1)
}

/// Joins `in` with a table and a lookup. With `both`, it also copies the table's topic as a stream.
fn joining(both: bool) -> Job {
    let job = Job::new("join");
    let table = job.read_table("names", &topic("names"));
    let lookup = job.read_lookup("towns", &topic("towns"));
    let joined = job.read_keyed(&topic("in")).join_table(&table).into_stream();
    let found = joined.look_up(&lookup, |(key, _)| key.clone());
    found.map(|((_, joined), town)| format!("{joined:?} {town:?}").into()).write(&output());
    if both {
        job.read_keyed(&topic("names")).write(&topic("copies"));
    }
    job
}

/// Gives what the run adds to the output.
async fn run_job(client: &Client, job: &Job) -> Vec<String> {
    let earlier = values(client, "out").await.len();
    let app = inline(client).start(job).await.unwrap();
    app.drain().await.unwrap();
    app.shutdown().await.unwrap();
    values(client, "out").await.split_off(earlier)
}

async fn filled() -> Client {
    let client = Client::in_memory();
    for name in ["names", "towns", "in", "out"] {
        create(&client, name, 1).await;
    }
    let records = [("names", "Ann", 1), ("towns", "Oslo", 1), ("in", "old", 2), ("in", "new", 9)];
    let record =
        |(topic, value, ms)| ProducerRecord::new(topic).key("k").value(value).timestamp_ms(ms);
    produce(&client, records.map(record)).await;
    client
}

#[tokio::test(start_paused = true)]
async fn tables_are_read_from_their_start_unless_they_are_given_a_position() {
    let (client, job, dir) = (filled().await, joining(false), tempfile::tempdir().unwrap());
    let all = run_job(&client, &job).await;
    assert!(all.len() == 2 && all[1].contains("Ann") && all[1].contains("Oslo"), "{all:?}");
    // An export keeps which topics are tables.
    StoredJob::export(&client, "join", dir.path().join("job")).await.unwrap();
    Import::new(dir.path().join("job")).replace(true).run(&client).await.unwrap();
    StoredJob::reset(&client, "join", FIVE).await.unwrap();
    assert_eq!(run_job(&client, &job).await, all[1..]);

    let reset = Reset::new("join", StartFrom::Latest).topic("in", FIVE);
    reset.clone().topic("towns", StartFrom::Latest).run(&client).await.unwrap();
    assert_eq!(run_job(&client, &job).await, [all[1].replace("Some(\"Oslo\")", "None")]);
    let error = reset.topic("typo", FIVE).run(&client).await.unwrap_err().to_string();
    assert!(error.contains("does not read topic typo"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_both_a_table_and_a_stream_needs_its_own_position() {
    let (client, job) = (filled().await, joining(true));
    let all = run_job(&client, &job).await;
    let error = StoredJob::reset(&client, "join", FIVE).await.unwrap_err().to_string();
    assert!(error.contains("--topic names=POSITION"), "{error}");
    Reset::new("join", FIVE).topic("names", StartFrom::Earliest).run(&client).await.unwrap();
    assert_eq!(run_job(&client, &job).await, all[1..]);
}

#[tokio::test(start_paused = true)]
async fn a_reset_that_would_miss_deleted_input_is_refused_until_the_loss_is_accepted() {
    let client = Client::in_memory();
    create(&client, "in", 1).await;
    let record = |(value, ms)| ProducerRecord::new("in").value(value).timestamp_ms(ms);
    produce(&client, [("a", 1), ("b", 3), ("c", 9)].map(record)).await;
    counts(inline(&client)).await;
    client.admin().delete_records(&TopicPartition::new("in", 0), Some(1)).await.unwrap();
    for from in [StartFrom::Earliest, StartFrom::TimestampMs(1)] {
        let error = StoredJob::reset(&client, "counter", from).await.unwrap_err().to_string();
        assert!(error.contains("offsets 0 to 0 of in-0 were deleted"), "{error}");
    }
    assert_eq!(counts(inline(&client)).await, tally(&["a", "b", "c"]));

    StoredJob::reset(&client, "counter", FIVE).await.unwrap();
    assert_eq!(counts(inline(&client)).await, tally(&["c"]));
    Reset::new("counter", StartFrom::Earliest).accept_loss(true).run(&client).await.unwrap();
    assert_eq!(counts(inline(&client)).await, tally(&["b", "c"]));
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_leaves_out_what_a_reset_has() {
    let (client, job) = (filled().await, Job::new("join"));
    let count = job.read_keyed(&topic("in")).count("count");
    run_job(&client, &job).await;
    StoredJob::reset(&client, "join", FIVE).await.unwrap();
    run_job(&client, &job).await;
    job.rebuild_store("count", "again");
    let app = inline(&client).start(&job).await.unwrap();
    assert_eq!(app.query(&count).entries().await.unwrap(), [("k".into(), 1)]);
}

#[tokio::test(start_paused = true)]
async fn a_reset_after_a_move_to_other_topics_is_a_loss() {
    let (client, job, dir) = (filled().await, joining(false), tempfile::tempdir().unwrap());
    run_job(&client, &job).await;
    StoredJob::export(&client, "join", dir.path().join("job")).await.unwrap();
    let other = Client::in_memory();
    Import::new(dir.path().join("job")).run(&other).await.unwrap();
    let reset = Reset::new("join", StartFrom::Earliest);
    let error = reset.clone().run(&other).await.unwrap_err().to_string();
    assert!(error.contains("is not the topic that the job first read"), "{error}");
    reset.accept_loss(true).run(&other).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_lookup_does_not_silently_take_a_joined_table_out_of_order() {
    for is_loaded_first in [false, true] {
        let job = Job::new("join");
        let table = job.read_table("names", &topic("names"));
        let table = if is_loaded_first { table.load_first() } else { table };
        _ = job.read_keyed(&topic("in")).join_table(&table).count("joined");
        _ = job.read_lookup("copy", &topic("names"));
        let refusal = inline(&filled().await).start(&job).await.err().map(|it| it.to_string());
        let expected = "topic names is read first for the lookup `copy`";
        assert_eq!(refusal.map(|it| it.contains(expected)), (!is_loaded_first).then_some(true));
    }
}

#[tokio::test(start_paused = true)]
async fn a_joined_stream_is_never_read_before_its_table() {
    for (looked_up, is_refused) in [("in", true), ("names", false)] {
        let job = Job::new("join");
        let [first, second] =
            ["names", "towns"].map(|it| job.read_table(it, &topic(it)).load_first());
        _ = job.read_keyed(&topic("in")).join_table(&first).join_table(&second).count("joined");
        _ = job.read_lookup("copy", &topic(looked_up));
        let refusal = inline(&filled().await).start(&job).await.err().map(|it| it.to_string());
        assert_eq!(
            refusal.map(|it| it.contains("topic in is read first")),
            is_refused.then_some(true)
        );
    }
}
