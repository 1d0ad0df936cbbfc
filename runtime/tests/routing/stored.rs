//! Describing, resetting and moving a job that reads by a pattern.

use semel::client::Client;
use semel::{Import, Pattern, Reset, Rewind, StartFrom, StoredJob, Text};

use crate::support::*;

async fn sums(client: &Client) -> Vec<(Text, i64)> {
    let (job, sums) = summing(inputs());
    let app = inline(client).start(&job).await.unwrap();
    soon(app.drain()).await;
    let entries = soon(app.query(&sums).entries()).await;
    app.shutdown().await.unwrap();
    entries
}

#[tokio::test(start_paused = true)]
async fn a_reset_covers_every_matching_topic_and_minds_those_that_are_gone() {
    let client = Client::in_memory();
    put_in_order(&client, "in.a", &[("k", 1)]).await;
    put_in_order(&client, "in.b", &[("k", 2)]).await;
    assert_eq!(sums(&client).await, pairs(&[("in.a/k", 1), ("in.b/k", 2)]));
    put_in_order(&client, "in.c", &[("k", 3)]).await;
    let read = StoredJob::describe(&client, "sums").await.unwrap().inputs;
    let places = read.iter().map(|it| (it.partition.topic(), it.offset, it.end_offset));
    assert_eq!(Vec::from_iter(places), [("in.a", 1, 1), ("in.b", 1, 1), ("in.c", 0, 1)]);

    delete(&client, "in.a").await;
    let error = Reset::new("sums", StartFrom::Earliest).run(&client).await.unwrap_err().to_string();
    assert!(error.contains("in.a") && error.contains("--accept-loss"), "{error}");
    let reset = Reset::new("sums", StartFrom::Latest).topic("in.b", StartFrom::Earliest);
    reset.run(&client).await.unwrap();
    put_in_order(&client, "in.c", &[("k", 30)]).await;
    assert_eq!(sums(&client).await, pairs(&[("in.b/k", 2), ("in.c/k", 30)]));

    delete(&client, "sums-positions.matched").await;
    let error = inline(&client).start(&summing(inputs()).0).await.unwrap_err().to_string();
    assert!(error.contains("sums-positions.matched, which held its place"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn an_import_keeps_positions_and_the_watermark_of_topics_that_are_gone() {
    for deletes in [false, true] {
        let (client, dir, job) = (Client::in_memory(), tempfile::tempdir().unwrap(), windowing());
        put_in_order(&client, "in.a", &[("k", 100), ("k", 5100)]).await;
        let app = inline(&client).start(&job).await.unwrap();
        soon(app.drain()).await;
        app.shutdown().await.unwrap();
        if deletes {
            delete(&client, "in.a").await;
        }
        let file = dir.path().join("job");
        StoredJob::export(&client, "windows", &file).await.unwrap();
        Import::new(file).shards(2).replace(true).run(&client).await.unwrap();
        put_in_order(&client, "in.b", &[("k", 200), ("k", 5200)]).await;
        let app = inline(&client).shards(2).start(&job).await.unwrap();
        soon(app.finish()).await;
        assert_eq!(app.read(&numbers("counts")).await.unwrap(), pairs(&[("k", 1), ("k", 2)]));
        assert_eq!(late(&app).await, [200]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_rewind_covers_old_and_new_matching_topics_and_minds_those_that_are_gone() {
    let client = Client::in_memory();
    put_in_order(&client, "in.a", &[("k", 1)]).await;
    put_in_order(&client, "in.done", &[("k", 7)]).await;
    sums(&client).await;
    tokio::time::sleep(SECOND).await;
    delete(&client, "in.done").await;
    let saved = StoredJob::savepoint(&client, "sums").await.unwrap().id;
    put_in_order(&client, "in.a", &[("k", 10)]).await;
    put_in_order(&client, "in.b", &[("k", 2)]).await;
    let all = pairs(&[("in.a/k", 11), ("in.b/k", 2), ("in.done/k", 7)]);
    assert_eq!(sums(&client).await, all);
    let held = client.admin().group_offsets("sums:savepoints").await.unwrap();
    let held = Vec::from_iter(held.iter().map(|(at, offset)| (at.topic(), offset)));
    assert_eq!(held, [("in.a", 1), ("in.b", 0)]);

    let plan = Rewind::new("sums", saved).run(&client).await.unwrap();
    let again = plan.inputs.iter().map(|(at, offsets)| (at.topic(), offsets.clone()));
    assert_eq!(Vec::from_iter(again), [("in.a", 1..2), ("in.b", 0..1)]);
    assert_eq!(sums(&client).await, all);
    let (job, table) = summing(inputs());
    let app = inline(&client).shards(3).start(&job).await.unwrap();
    soon(app.drain()).await;
    assert_eq!(soon(app.query(&table).entries()).await, all);
    app.shutdown().await.unwrap();
    drop(app);

    delete(&client, "in.b").await;
    let error = Rewind::new("sums", saved).run(&client).await.unwrap_err().to_string();
    assert!(error.contains("in.b") && error.contains("--accept-loss"), "{error}");
    Rewind::new("sums", saved).accept_loss(true).run(&client).await.unwrap();
    assert_eq!(sums(&client).await, pairs(&[("in.a/k", 11), ("in.done/k", 7)]));
    assert!(Rewind::new("sums", saved).run(&client).await.is_err(), "the loss is not forgotten");
}

#[tokio::test(start_paused = true)]
async fn a_rewind_keeps_the_positions_of_a_pattern_that_the_job_no_longer_had() {
    let client = Client::in_memory();
    put_in_order(&client, "in.a", &[("k", 1)]).await;
    put_in_order(&client, "in.b", &[("k", 2)]).await;
    let all = sums(&client).await;
    let app = inline(&client).start(&summing(Pattern::new(numbers("in.a*"))).0).await.unwrap();
    let saved = soon(app.savepoint()).await.id;
    app.shutdown().await.unwrap();
    Rewind::new("sums", saved).run(&client).await.unwrap();
    assert_eq!(sums(&client).await, all);
}

#[tokio::test(start_paused = true)]
async fn a_rewind_restores_the_watermark_that_new_topics_start_with() {
    let (client, job) = (Client::in_memory(), windowing());
    put_in_order(&client, "in.a", &[("k", 100), ("k", 5100)]).await;
    let app = inline(&client).start(&job).await.unwrap();
    soon(app.drain()).await;
    let saved = soon(app.savepoint()).await.id;
    soon(app.finish()).await;
    app.shutdown().await.unwrap();
    delete(&client, "in.a").await;
    Rewind::new("windows", saved).accept_loss(true).run(&client).await.unwrap();
    put_in_order(&client, "in.b", &[("k", 200), ("k", 5200)]).await;
    let app = inline(&client).start(&job).await.unwrap();
    soon(app.finish()).await;
    let counts = app.read(&numbers("counts")).await.unwrap();
    assert_eq!(counts, pairs(&[("k", 1), ("k", 1), ("k", 2)]));
    assert_eq!(late(&app).await, [200]);
}
