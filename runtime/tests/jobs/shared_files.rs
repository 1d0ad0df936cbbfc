//! A file is in its topic once, whichever job loads it.

use std::fs;
use std::path::Path;

use semel::client::{Client, ProducerRecord};
use semel::{App, FileSource};

use crate::support::*;

async fn start(client: &Client, id: &str) -> App {
    inline(client).job_id(id).start(&counter().0).await.unwrap()
}

async fn load(app: &App, path: &Path) -> (u64, u64) {
    let loaded = app.load(&input(), FileSource::text(path)).await.unwrap();
    (loaded.earlier_records, loaded.records)
}

#[tokio::test]
async fn jobs_that_take_turns_add_only_what_is_new() {
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let (path, apps) =
        (dir.path().join("a"), [start(&client, "v1").await, start(&client, "v2").await]);
    for lines in 1..=4 {
        fs::write(&path, "a\n".repeat(lines)).unwrap();
        assert_eq!(load(&apps[lines % 2], &path).await, (lines as u64 - 1, 1));
    }
    assert_eq!(values(&client, "in").await.len(), 4);
}

#[tokio::test]
async fn jobs_that_load_at_the_same_time_add_each_file_once() {
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let names = Vec::from_iter((0..10).map(|number| number.to_string()));
    names.iter().for_each(|name| fs::write(dir.path().join(name), name).unwrap());
    let (one, other) = (start(&client, "v1").await, start(&client, "v2").await);
    let loaded = tokio::join!(load(&one, dir.path()), load(&other, dir.path()));
    assert_eq!(values(&client, "in").await, names);
    assert_eq!(loaded.0.0 + loaded.0.1, 10);
}

#[tokio::test]
async fn positions_that_were_stored_for_each_job_hold_for_all() {
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let (path, app) = (dir.path().join("a"), start(&client, "v1").await);
    fs::write(&path, "a\n").unwrap();
    load(&app, &path).await;
    app.shutdown().await.unwrap();
    // Format 1 had the same records in the job's own topic.
    let stored = records(&client, "in-loaded-files").await.remove(0);
    client.admin().delete_topic("in-loaded-files").await.unwrap();
    client
        .admin()
        .create_topic(semel::client::NewTopic::new("v1-sources").compacted())
        .await
        .unwrap();
    let (key, value) = (stored.key.unwrap(), stored.value.unwrap());
    produce(&client, [ProducerRecord::new("v1-sources").key(&key).value(&value)]).await;

    fs::write(&path, "a\nb\n").unwrap();
    assert_eq!(load(&start(&client, "v2").await, &path).await, (1, 1));
    assert_eq!(load(&start(&client, "v1").await, &path).await, (2, 0));
}

#[tokio::test]
async fn an_export_carries_the_files_that_another_job_loaded() {
    let (old, new, dir) = (Client::in_memory(), Client::in_memory(), tempfile::tempdir().unwrap());
    let (path, export) = (dir.path().join("a"), dir.path().join("job"));
    fs::write(&path, "a\n").unwrap();
    load(&start(&old, "v1").await, &path).await;
    counts(inline(&old)).await;
    semel::StoredJob::export(&old, "counter", &export).await.unwrap();
    semel::Import::new(export).run(&new).await.unwrap();
    assert_eq!(load(&start(&new, "counter").await, &path).await, (1, 0));
}

#[tokio::test]
async fn files_that_an_imported_job_had_loaded_are_new_to_the_other_jobs_of_an_empty_topic() {
    let (old, new, dir) = (Client::in_memory(), Client::in_memory(), tempfile::tempdir().unwrap());
    let (path, export) = (dir.path().join("a"), dir.path().join("job"));
    fs::write(&path, "a\n").unwrap();
    load(&start(&old, "counter").await, &path).await;
    counts(inline(&old)).await;
    semel::StoredJob::export(&old, "counter", &export).await.unwrap();
    semel::Import::new(export).run(&new).await.unwrap();
    // As on another machine, it is not the very file that was loaded.
    fs::write(dir.path().join("copy"), "a\n").unwrap();
    fs::rename(dir.path().join("copy"), &path).unwrap();
    assert_eq!(load(&start(&new, "counter").await, &path).await, (1, 0));
    assert_eq!(load(&start(&new, "other").await, &path).await, (0, 1));
    assert_eq!(load(&start(&new, "counter").await, &path).await, (1, 0));
    assert_eq!(values(&new, "in").await, ["a"]);
}
