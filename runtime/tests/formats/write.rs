//! Leaves a data directory as a crash would, with a journal that has to be replayed.

use std::path::Path;
use std::time::Duration;

use semel::client::{
    Client, Hold, NewTopic, Offsets, Producer, ProducerConfig, ProducerRecord, TopicPartition,
};
use semel::sink::Files;
use semel::{App, Runtime, StoredJob, Text, Topic};

use crate::job::{self, topic};

pub const JOBS: [&str; 2] = ["one", "many"];

pub fn plain() -> TopicPartition {
    TopicPartition::new("plain", 0)
}

/// `many` runs as on Kafka, with repartition topics.
pub async fn start(
    client: &Client,
    dir: &Path,
    name: &str,
    answers: bool,
) -> (App, semel::Table<Text, u64>) {
    let (job, counts) = job::of(name, answers);
    let mut runtime = Runtime::on(client).shards(2).threads(0);
    if name == "many" {
        runtime = runtime.through_topics().state_dir(dir.join("instance"));
    }
    (runtime.start(&job).await.unwrap(), counts)
}

pub async fn transactional(client: &Client) -> Producer {
    let config = ProducerConfig::new().transactional_id("writer");
    let producer = client.producer(config).await.unwrap();
    producer.init_transactions().await.unwrap();
    producer
}

async fn begin(producer: &Producer, value: &str, offset: i64) {
    producer.begin_transaction().unwrap();
    let record =
        ProducerRecord::new("plain").key("k").value(value).header("h", "v").timestamp_ms(7);
    producer.send(record).await.unwrap();
    let mut offsets = Offsets::new();
    offsets.insert_with_metadata(plain(), offset, value);
    producer.send_offsets("readers", offsets).await.unwrap();
    producer.flush().await.unwrap();
}

async fn feed(app: &App, name: &str) {
    let ann = || Text::from("ann");
    let homes = [("ann".into(), Text::from("Oslo")), ("bob".into(), "Oslo".into())];
    app.send_all(&topic(name, "homes"), homes).await.unwrap();
    app.send_all(&topic(name, "ages"), [(ann(), 30), ("bob".into(), 40)]).await.unwrap();
    app.drain().await.unwrap();
    app.send(&topic(name, "rates"), ann(), 1).await.unwrap();
    app.send(&topic(name, "in"), ann(), "unreadable".to_owned()).await.unwrap();
    app.send_all(&topic(name, "in"), [(ann(), 2), (ann(), 3)]).await.unwrap();
    app.drain().await.unwrap();
}

/// Compaction starts only after some seconds, so it is waited for only if `waits`.
pub async fn all(to: &Path, waits: bool) {
    let scratch = tempfile::tempdir().unwrap();
    let dir = scratch.path();
    let client = Client::open(dir.join("data")).await.unwrap();
    let (admin, producer) = (client.admin(), client.producer(ProducerConfig::new()).await.unwrap());

    let latest = NewTopic::new("latest").compacted().setting("max.compaction.lag.ms", "1");
    admin.create_topic(latest).await.unwrap();
    admin.create_topic(NewTopic::new("plain").setting("retention.bytes", "1000000")).await.unwrap();
    for (topic, value) in [("latest", "old"), ("latest", "new"), ("plain", "deleted")] {
        producer
            .send(ProducerRecord::new(topic).key("k").value(value))
            .await
            .unwrap()
            .await
            .unwrap();
    }
    admin.delete_records(&plain(), None).await.unwrap();
    admin.hold("readers", Hold::topics(["plain"])).await.unwrap();
    let writer = transactional(&client).await;
    begin(&writer, "committed", 2).await;
    writer.commit_transaction().await.unwrap();
    begin(&writer, "aborted", 3).await;
    writer.abort_transaction().await.unwrap();

    for name in JOBS {
        let (app, _) = start(&client, dir, name, false).await;
        feed(&app, name).await;
        if name == "one" {
            let lines = Topic::<(), Text>::text("lines").partitions(1);
            app.ingest(&lines, crate::check::Lines(2)).await.unwrap();
            app.sink("copy", &lines, Files::json_lines(dir.join("sunk"))).await.unwrap();
            app.drain().await.unwrap();
        }
        app.shutdown().await.unwrap();
    }
    StoredJob::export(&client, "one", dir.join("export")).await.unwrap();
    let is_compacted = async || {
        let storage = admin.describe_storage().await.unwrap();
        storage.iter().any(|it| it.partition.topic() == "latest" && it.compacted_before > 0)
    };
    while waits && !is_compacted().await {
        tokio::time::sleep(Duration::from_millis(100)).await;
    }
    drop(writer);
    client.close().await.unwrap();

    // All so far is in a checkpoint, and what follows is in the journal alone.
    let client = Client::open(dir.join("data")).await.unwrap();
    client.admin().create_topic(NewTopic::new("late").partitions(2)).await.unwrap();
    for name in JOBS {
        let (app, counts) = start(&client, dir, name, false).await;
        let receipt = app.send(&topic(name, "calls"), "ann".into(), 41).await.unwrap();
        app.query(&counts).after(&receipt).get("ann").await.unwrap();
        app.shutdown().await.unwrap();
    }
    let writer = transactional(&client).await;
    begin(&writer, "open", 4).await;
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    producer.send(ProducerRecord::new("plain").value("after")).await.unwrap().await.unwrap();
    crate::copy(dir, to);
}
