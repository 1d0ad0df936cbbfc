use std::time::Duration;

use semel::client::{Client, NewTopic, ProducerConfig, ProducerRecord, TopicPartition};
use semel::{App, ErrorKind, Runtime};
use tokio::time::{sleep, timeout};

use crate::support::*;

async fn produce(client: &Client, partition: u32, value: &str) {
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    producer.send(ProducerRecord::new("out").partition(partition).value(value)).await.unwrap();
    producer.close().await.unwrap();
}

async fn assert_fails(app: &App, kind: ErrorKind, words: &str) {
    let error = app.drain().await.unwrap_err();
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
    assert_eq!(app.stopped().await.unwrap_err().to_string(), error.to_string());
}

/// A broker and a database that both hold ten records.
async fn filled() -> (Client, Database) {
    let (client, database) = (Client::in_memory(), Database::default());
    let app = start_with(&client, &database).await;
    send(&app, 0..10).await;
    app.drain().await.unwrap();
    app.shutdown().await.unwrap();
    database.assert_holds(10);
    (client, database)
}

#[tokio::test(start_paused = true)]
async fn a_backlog_comes_in_bounded_batches_and_an_idle_sink_is_silent() {
    let (client, database) = filled().await;
    let app = start(&client).await;
    send(&app, 10..20_000).await;
    app.drain().await.unwrap();
    app.sink("db", &output(), database.clone()).await.unwrap();
    app.drain().await.unwrap();
    database.assert_holds(20_000);
    assert_eq!(database.lock().largest_batch, 8192);

    let calls = database.lock().calls;
    sleep(Duration::from_secs(600)).await;
    assert_eq!(database.lock().calls, calls);
}

#[tokio::test(start_paused = true)]
async fn lost_and_late_commits_and_crashes_leave_each_record_once() {
    let mut conflicts = 0;
    for seed in 0..12 {
        let (client, database) = (Client::in_memory(), Database::default());
        database.lock().chaos = Some(fastrand::Rng::with_seed(seed));
        let mut rng = fastrand::Rng::with_seed(!seed);
        let mut app = start_with(&client, &database).await;
        for step in 0..60 {
            send(&app, step * 5..step * 5 + 5).await;
            sleep(Duration::from_millis(rng.u64(..300))).await;
            if rng.u8(..10) == 0 {
                app.abandon().await;
                app = start_with(&client, &database).await;
            }
        }
        app.drain().await.unwrap();
        sleep(Duration::from_secs(1)).await;
        println!("seed {seed}");
        database.assert_holds(300);
        conflicts += database.lock().conflicts;
    }
    assert!(conflicts > 0);
}

#[tokio::test(start_paused = true)]
async fn the_job_goes_on_while_the_database_is_down() {
    let (client, database) = filled().await;
    let app = start_with(&client, &database).await;
    database.lock().is_down = true;
    send(&app, 10..20).await;
    assert!(timeout(Duration::from_secs(100), app.drain()).await.is_err());
    assert_eq!(app.read(&output()).await.unwrap().len(), 20);
    assert!((20..40).contains(&database.lock().calls), "it does not back off");

    database.lock().is_down = false;
    app.drain().await.unwrap();
    database.assert_holds(20);

    database.lock().is_down = true;
    send(&app, 20..30).await;
    sleep(Duration::from_secs(1)).await;
    app.shutdown_within(Duration::from_millis(100)).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn of_two_instances_one_writes_until_it_is_gone() {
    for first_to_go in 0..2 {
        let (client, database) = (Client::in_memory(), Database::default());
        let mut apps = Vec::new();
        for _ in 0..2 {
            let runtime = Runtime::on(&client).threads(0).as_cluster();
            let app = runtime.start(&copier()).await.unwrap();
            app.sink("db", &output(), database.clone()).await.unwrap();
            apps.push(app);
        }
        for number in 0..100 {
            send(&apps[0], number..number + 1).await;
            sleep(Duration::from_millis(150)).await;
        }
        for app in &apps {
            app.drain().await.unwrap();
            database.assert_holds(100);
        }
        assert_eq!(database.lock().conflicts, 1);

        apps.remove(first_to_go).shutdown().await.unwrap();
        send(&apps[0], 100..110).await;
        apps[0].drain().await.unwrap();
        database.assert_holds(110);
    }
}

#[tokio::test(start_paused = true)]
async fn a_refused_record_is_named_and_nothing_is_lost() {
    let (client, database) = (Client::in_memory(), Database::default());
    database.lock().refuses = Some(617);
    let app = start_with(&client, &database).await;
    // In one transaction, so that no marker shifts the offsets.
    app.send_all(&output(), (0..1000).map(|number| ((), number))).await.unwrap();
    let words = "topic out, partition 0, offset 617 was refused: it breaks a constraint";
    assert_fails(&app, ErrorKind::Sink, words).await;
    database.assert_holds(617);

    database.lock().refuses = None;
    start_with(&client, &database).await.drain().await.unwrap();
    database.assert_holds(1000);
}

#[tokio::test(start_paused = true)]
async fn an_unreadable_record_is_named() {
    let (client, database) = filled().await;
    produce(&client, 0, "10").await;
    produce(&client, 0, "eleven").await;
    let app = start_with(&client, &database).await;
    assert_fails(&app, ErrorKind::Sink, "cannot read topic out, partition 0, offset 12").await;
    database.assert_holds(11);
}

#[tokio::test(start_paused = true)]
async fn a_position_that_does_not_fit_the_log_is_refused() {
    let (client, database) = filled().await;
    let elsewhere = start_with(&Client::in_memory(), &database).await;
    assert_fails(&elsewhere, ErrorKind::Incompatible, "another incarnation of topic out").await;

    let stored = database.lock().position.clone().unwrap();
    client.admin().delete_records(&TopicPartition::new("out", 0), Some(5)).await.unwrap();
    for (from, to, words) in [
        ("[11]", "[12]", "which ends at 11"),
        ("[11]", "[11,1]", "offset 1 of out-1"),
        ("[11]", "[2]", "offsets 2 to 4 of out-0 were deleted"),
        ("\"out\"", "\"other\"", "in topic other, not out"),
        ("\"format\":1", "\"format\":2", "has format 2"),
        ("}", "", "cannot be read"),
    ] {
        database.lock().position = Some(stored.replace(from, to));
        assert_fails(&start_with(&client, &database).await, ErrorKind::Incompatible, words).await;
    }
    database.assert_holds(10);
}

#[tokio::test(start_paused = true)]
async fn a_topic_that_is_made_anew_under_a_sink_is_noticed() {
    let (client, database) = filled().await;
    let app = start_with(&client, &database).await;
    app.drain().await.unwrap();
    // Keeps the sink from seeing the time in which there is no topic.
    database.lock().is_down = true;
    produce(&client, 0, "10").await;
    sleep(Duration::from_secs(1)).await;
    client.admin().delete_topic("out").await.unwrap();
    client.admin().create_topic(NewTopic::new("out")).await.unwrap();
    for _ in 0..20 {
        produce(&client, 0, "99").await;
    }
    database.lock().is_down = false;
    assert_eq!(app.stopped().await.unwrap_err().kind(), ErrorKind::Incompatible);
    database.assert_holds(10);
}

#[tokio::test(start_paused = true)]
async fn added_partitions_are_followed() {
    let (client, database) = filled().await;
    let app = start_with(&client, &database).await;
    app.drain().await.unwrap();
    client.admin().grow_topic("out", 2).await.unwrap();
    produce(&client, 1, "10").await;
    timeout(Duration::from_secs(1), app.drain()).await.unwrap().unwrap();
    database.assert_holds(11);

    client.admin().grow_topic("out", 3).await.unwrap();
    produce(&client, 2, "11").await;
    sleep(Duration::from_secs(11)).await;
    database.assert_holds(12);
}

#[tokio::test(start_paused = true)]
async fn names_are_checked() {
    let database = Database::default();
    let app = start_with(&Client::in_memory(), &database).await;
    for name in ["db", "", "../up", "a.b", &"x".repeat(65)] {
        let error = app.sink(name, &output(), database.clone()).await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::Invalid, "{name}");
    }
}

#[tokio::test(start_paused = true)]
async fn retention_waits_for_a_sink_whose_database_is_down() {
    let (client, database) = filled().await;
    let start_offset = async || {
        sleep(Duration::from_secs(600)).await;
        let all = client.admin().describe_storage().await.unwrap();
        let out = all.into_iter().find(|it| it.partition.topic() == "out").unwrap();
        (out.start_offset, out.waits_for)
    };
    let app = start_with(&client, &database).await;
    client.admin().alter_topic("out", &[("retention.ms", Some("1000"))]).await.unwrap();
    assert_eq!(start_offset().await, (11, None));

    database.lock().is_down = true;
    send(&app, 10..20).await;
    assert_eq!(start_offset().await, (11, Some("copier:sink:db".into())));
    database.lock().is_down = false;
    assert_eq!(start_offset().await, (22, None));
    database.assert_holds(20);
}

#[tokio::test]
async fn after_a_restore_a_sink_goes_on_only_if_it_is_not_ahead_of_the_backup() {
    let (dir, client) = (tempfile::tempdir().unwrap(), Client::in_memory());
    let (behind, ahead) = (Database::default(), Database::default());
    let app = start_with(&client, &behind).await;
    send(&app, 0..10).await;
    app.drain().await.unwrap();
    app.shutdown().await.unwrap();
    let app = start_with(&client, &ahead).await;
    client.back_up(&dir).await.unwrap();
    send(&app, 10..12).await;
    app.drain().await.unwrap();
    app.shutdown().await.unwrap();

    // The restored log grows past both positions, so its end alone does not tell.
    let client = Client::open(&dir).await.unwrap();
    for numbers in [10..30, 30..40] {
        let app = start_with(&client, &behind).await;
        send(&app, numbers).await;
        app.drain().await.unwrap();
        app.shutdown().await.unwrap();
    }
    behind.assert_holds(40);
    assert_fails(&start_with(&client, &ahead).await, ErrorKind::Incompatible, "from a backup")
        .await;
    ahead.assert_holds(12);
}
