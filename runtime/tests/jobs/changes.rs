//! A job or its topics changing between runs.

use semel::client::{Client, ProducerRecord};
use semel::{ErrorKind, Job, Runtime, Text};

use crate::support::*;

async fn after_a_run() -> Client {
    let app = run(&counter().0, &["a", "a"]).await;
    app.shutdown().await.unwrap();
    app.client().clone()
}

async fn assert_refused(runtime: Runtime, job: &Job, expected: &str) {
    let error = runtime.start(job).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Incompatible, "{error}");
    assert!(error.to_string().contains(expected), "{error}");
}

#[tokio::test(start_paused = true)]
async fn a_change_that_would_orphan_or_misread_state_is_refused_and_disturbs_nothing() {
    let (client, (original, counts)) = (after_a_run().await, counter());
    let running = inline(&client).start(&original).await.unwrap();
    let topics = client.admin().list_topics().await.unwrap();

    type Build = fn(&Job);
    let changes: [(Build, &str); 3] = [
        (
            |job| _ = job.read(&input()).key_by(Text::clone).count("renamed"),
            "no longer has the store `counts`",
        ),
        (
            |job| _ = job.read(&input()).key_by(Text::clone).sum("counts", |_| 1),
            "was of the kind \"count\" and is now \"sum\"",
        ),
        (
            |job| _ = job.read(&input()).key_by(|_| 1u32).count("counts"),
            "were text and are now u32",
        ),
    ];
    for (describe, expected) in changes {
        let job = Job::new("counter");
        describe(&job);
        assert_refused(inline(&client), &job, expected).await;
    }
    let job = Job::new("counter");
    _ = job.read(&input()).key_by(Text::clone).count("other");
    assert_refused(inline(&client).shards(4), &job, "it no longer has the store `counts`").await;

    assert_eq!(client.admin().list_topics().await.unwrap(), topics);
    let receipt = running.send(&input(), (), "a".into()).await.unwrap();
    assert_eq!(running.query(&counts).after(&receipt).get("a").await.unwrap(), Some(3));
}

#[tokio::test(start_paused = true)]
async fn steps_and_stores_can_be_added() {
    let (client, job) = (after_a_run().await, Job::new("counter"));
    let keyed = job.read(&input()).filter(|_| true).key_by(|value| value.to_string());
    let (new, old) = (keyed.clone().count("new"), keyed.count("counts"));
    let app = inline(&client).start(&job).await.unwrap();
    let receipt = app.send(&input(), (), "a".into()).await.unwrap();
    assert_eq!(app.query(&old).after(&receipt).get("a").await.unwrap(), Some(3));
    assert_eq!(app.query(&new).get("a").await.unwrap(), Some(1));
}

#[tokio::test(start_paused = true)]
async fn the_number_of_shards_stays_with_the_job_and_job_ids_keep_state_apart() {
    let (client, (job, counts)) = (after_a_run().await, counter());
    for runtime in [inline(&client).shards(3), inline(&client)] {
        let app = runtime.job_id("second").start(&job).await.unwrap();
        app.drain().await.unwrap();
        assert_eq!(app.query(&counts).get("a").await.unwrap(), Some(2));
        app.shutdown().await.unwrap();
    }
    assert_eq!(
        client.admin().describe_topic("second-changelog.counts").await.unwrap().partitions,
        3
    );
}

#[tokio::test(start_paused = true)]
async fn a_deleted_topic_is_noticed() {
    let cases = [
        ("counter-changelog.counts", "which held the store `counts`, was deleted"),
        ("counter-manifest", "holds records already"),
    ];
    for (topic, expected) in cases {
        let client = after_a_run().await;
        client.admin().delete_topic(topic).await.unwrap();
        assert_refused(inline(&client), &counter().0, expected).await;
    }
}

#[tokio::test(start_paused = true)]
async fn an_input_that_was_created_again_is_read_from_its_start() {
    let (client, (job, counts)) = (after_a_run().await, counter());
    client.admin().delete_topic("in").await.unwrap();
    create(&client, "in", 1).await;
    produce(&client, ["a", "b", "c"].map(|value| ProducerRecord::new("in").value(value))).await;
    let app = inline(&client).start(&job).await.unwrap();
    app.drain().await.unwrap();
    assert_eq!(app.query(&counts).entries().await.unwrap(), tally(&["a", "a", "a", "b", "c"]));
}

#[tokio::test(start_paused = true)]
async fn state_of_another_type_is_an_error_and_stays_stored() {
    fn keeping<A: semel::State>(initial: A) -> (Job, semel::Table<Text, A>) {
        let job = Job::new("job");
        let table = job.read(&input()).key_by(Text::clone).fold("kept", initial, |_, _| ());
        (job, table)
    }
    let (job, table) = keeping(String::from("text"));
    let client = run(&job, &["a"]).await.client().clone();
    let error = inline(&client).start(&keeping(0u64).0).await.unwrap_err();
    assert!(
        error.to_string().contains("job-changelog.kept") && error.to_string().contains("`u64`"),
        "{error}"
    );
    let app = inline(&client).start(&job).await.unwrap();
    assert_eq!(app.query(&table).get("a").await.unwrap().unwrap(), "text");
}
