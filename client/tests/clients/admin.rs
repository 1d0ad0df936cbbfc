use semel_client::*;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn topics_are_created_described_listed_and_deleted() {
    let mut rig = Rig::new().await;
    let admin = rig.client.admin();
    let topic = NewTopic::new("log").partitions(2).compacted().max_batch_bytes(5_000);
    let created = admin.create_topic(topic.clone()).await.unwrap();
    assert_eq!((created.partitions, created.compacted, created.max_batch_bytes), (2, true, 5_000));
    assert_eq!(admin.describe_topic("log").await.unwrap(), created);
    assert_says(admin.create_topic(topic.clone()).await, ErrorKind::TopicExists, &["log"]);
    let names: Vec<_> = admin.list_topics().await.unwrap().into_iter().map(|t| t.name).collect();
    assert_eq!(names, ["in", "log", "out"]);

    admin.delete_topic("log").await.unwrap();
    assert_says(admin.describe_topic("log").await, ErrorKind::UnknownTopic, &["log"]);
    rig.power_cut();
    let again = rig.client.admin().create_topic(topic).await.unwrap();
    assert_ne!(again.incarnation, created.incarnation);
}

#[tokio::test(start_paused = true)]
async fn impossible_topics_are_refused() {
    let admin = Client::in_memory().admin();
    let topic = || NewTopic::new("t");
    let bad = [NewTopic::new("../t"), topic().partitions(0), topic().partitions(u32::MAX)];
    for topic in bad.into_iter().chain([topic().max_batch_bytes(usize::MAX)]) {
        assert_eq!(failure(admin.create_topic(topic).await), (ErrorKind::Config, Action::Fatal));
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn closing_unlocks_the_directory_while_handles_live() {
    let dir = tempfile::tempdir().unwrap();
    let client = Client::open(dir.path()).await.unwrap();
    client.admin().create_topic(NewTopic::new("out")).await.unwrap();
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    send(&producer, &out(0), "kept").await.await.unwrap();
    let mut waiting = client.consumer(ConsumerConfig::new()).await.unwrap();
    waiting.assign([out(0)]).await.unwrap();
    waiting.recv().await.unwrap();
    let waiting = tokio::spawn(async move { waiting.recv().await });
    assert_eq!(failure(Client::open(dir.path()).await), (ErrorKind::Storage, Action::Fatal));

    client.close().await.unwrap();
    let closed = (ErrorKind::Closed, Action::Fatal);
    assert_eq!(failure(waiting.await.unwrap()), closed);
    assert_eq!(failure(send(&producer, &out(0), "late").await.await), closed);

    let client = Client::open(dir.path()).await.unwrap();
    let mut consumer = client.consumer(ConsumerConfig::new()).await.unwrap();
    consumer.assign([out(0)]).await.unwrap();
    assert_eq!(text(&consumer.recv().await.unwrap()), "kept");
    assert_eq!(consumer.lag().await.unwrap(), 0);
    client.close().await.unwrap();
}
