//! Sinks of a broker that has a replica, or that was restored.

use std::time::Duration;

use semel::Runtime;
use semel::client::{Client, DirectoryConfig, ReplicaConfig};

use crate::support::*;

#[tokio::test]
async fn with_a_lag_a_sink_stores_nothing_that_the_replica_lacks() {
    let dir = tempfile::tempdir().unwrap();
    let replica = ReplicaConfig::new(format!("file://{}/replica", dir.path().display()));
    let open = async |name, replica| {
        Client::open_with(DirectoryConfig::new(dir.path().join(name)).replica(replica))
            .await
            .unwrap()
    };
    let lagging = replica.clone().lag(Duration::from_secs(600));
    let client = open("first", lagging.write_interval(Duration::from_millis(300))).await;
    let database = Database::default();
    let app = start_with(&client, &database).await;
    for number in 0..20 {
        send(&app, number..number + 1).await;
    }
    app.drain().await.unwrap();

    // The first has not stopped, and whatever it has not sent is lost.
    let client = open("second", replica).await;
    let successor = start_with(&client, &database).await;
    send(&successor, 20..30).await;
    successor.drain().await.unwrap();
    database.assert_holds(30);
}

#[tokio::test]
async fn a_sink_that_is_ahead_says_where_the_two_part_and_moves_there_only_with_its_code() {
    let (dir, client, database) =
        (tempfile::tempdir().unwrap(), Client::in_memory(), Database::default());
    let app = start_with(&client, &database).await;
    send(&app, 0..10).await;
    app.drain().await.unwrap();
    client.back_up(dir.path().join("backup")).await.unwrap();
    send(&app, 10..15).await;
    app.drain().await.unwrap();

    let run = async |client: &Client, code: &str| {
        let app = Runtime::on(client).threads(0).move_sink(code).start(&copier()).await?;
        app.sink("db", &output(), database.clone()).await?;
        let drained = app.drain().await;
        app.shutdown().await.and(drained)
    };
    let client = Client::open(dir.path().join("backup")).await.unwrap();
    let error = run(&client, "another code").await.unwrap_err().to_string();
    assert!(error.contains("offsets 11 to 16 of out-0"), "{error}");
    let code = &error.split_once("--move-sink ").unwrap().1[..12];
    database.lock().rows.truncate(10);
    run(&client, code).await.unwrap();
    client.back_up(dir.path().join("later")).await.unwrap();

    let app = start_with(&client, &database).await;
    send(&app, 10..20).await;
    app.drain().await.unwrap();
    database.assert_holds(20);

    let client = Client::open(dir.path().join("later")).await.unwrap();
    assert!(run(&client, code).await.unwrap_err().to_string().contains("--move-sink"));
}
