//! What the job's `OnError` does for a sink of the user's, and for files.

use std::time::Duration;

use semel::client::{Client, ProducerConfig, ProducerRecord};
use semel::sink::Files;
use semel::{App, ErrorKind, Job, OnError, Runtime};
use tokio::time::sleep;

use crate::support::*;

async fn start_on(client: &Client, job: Job, on_error: OnError, database: &Database) -> App {
    let app = Runtime::on(client).threads(0).start(&job.on_error(on_error)).await.unwrap();
    app.sink("db", &output(), database.clone()).await.unwrap();
    app
}

#[tokio::test(start_paused = true)]
async fn a_record_that_is_refused_or_unreadable_is_set_aside_once_through_crashes() {
    for seed in 0..8 {
        let (client, database) = (Client::in_memory(), Database::default());
        database.lock().refuses = Some(17);
        database.lock().chaos = Some(fastrand::Rng::with_seed(seed));
        let mut app = start_on(&client, copier(), OnError::DeadLetter, &database).await;
        let producer = client.producer(ProducerConfig::new()).await.unwrap();
        for value in (0..30).map(|it| if it == 9 { "nine".into() } else { it.to_string() }) {
            producer.send(ProducerRecord::new("out").value(&value)).await.unwrap();
        }
        let mut rng = fastrand::Rng::with_seed(!seed);
        for _ in 0..20 {
            sleep(Duration::from_millis(rng.u64(..40))).await;
            app.abandon().await;
            app = start_on(&client, copier(), OnError::DeadLetter, &database).await;
        }
        app.drain().await.unwrap();
        let kept = Vec::from_iter((0..30).filter(|it| ![9, 17].contains(it)));
        assert_eq!(database.lock().rows, kept, "seed {seed}");
        let letters = letters(&app).await;
        assert_eq!(Vec::from_iter(letters.iter().map(value)), ["nine", "17"], "seed {seed}");
        let told = ["step", "topic", "offset", "error"].map(|name| header(&letters[1], name));
        assert_eq!(told, ["sink db", "out", "17", "it breaks a constraint"]);
    }
}

#[tokio::test(start_paused = true)]
async fn a_letter_that_is_sent_back_does_not_enter_a_job_that_reads_the_topic() {
    let (client, database, job) = (Client::in_memory(), Database::default(), Job::new("reader"));
    let counts = job.read(&output()).key_by(|it| *it).count("counts");
    database.lock().refuses = Some(1);
    let app = start_on(&client, job, OnError::DeadLetter, &database).await;
    app.send_all(&output(), [((), 0), ((), 1), ((), 2)]).await.unwrap();
    app.drain().await.unwrap();

    let letter = letters(&app).await.remove(0);
    let mut copy = ProducerRecord::new("reader-dead-letters-returned").value("1");
    for header in &letter.headers {
        copy = copy.header(&header.name, header.value.as_ref().unwrap());
    }
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    producer.send(copy).await.unwrap();
    producer.close().await.unwrap();
    app.drain().await.unwrap();
    assert_eq!(app.query(&counts).entries().await.unwrap(), [(0, 1), (1, 1), (2, 1)]);
    assert_eq!(database.lock().rows, [0, 2]);
    let error = header(&letters(&app).await[1], "error");
    assert!(error.starts_with("it breaks a constraint. What a sink refused cannot"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn with_retry_a_refused_record_waits_for_its_cure() {
    let database = Database::default();
    database.lock().refuses = Some(3);
    let app = start_on(&Client::in_memory(), copier(), OnError::Retry, &database).await;
    send(&app, 0..10).await;
    sleep(Duration::from_secs(30)).await;
    database.assert_holds(3);
    database.lock().refuses = None;
    app.drain().await.unwrap();
    database.assert_holds(10);
}

#[tokio::test(start_paused = true)]
async fn no_record_is_blamed_for_a_file_that_is_in_the_way() {
    let (client, directory) = (Client::in_memory(), tempfile::tempdir().unwrap());
    std::fs::write(directory.path().join("copier.files-0000000001.jsonl"), "mine\n").unwrap();
    let job = copier().on_error(OnError::DeadLetter);
    let app = Runtime::on(&client).threads(0).start(&job).await.unwrap();
    send(&app, 0..3).await;
    app.sink("files", &output(), Files::json_lines(directory.path())).await.unwrap();
    assert_eq!(app.drain().await.unwrap_err().kind(), ErrorKind::Sink);
    assert_eq!(letters(&app).await.len(), 0);
}
