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
    assert_eq!(failure(Client::open(dir.path()).await), (ErrorKind::Locked, Action::Fatal));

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

#[tokio::test(start_paused = true)]
async fn brokers_in_memory_have_ids_of_their_own_unless_they_share_a_seed() {
    let id = async |client: Client| {
        client.admin().create_topic(NewTopic::new("t")).await.unwrap().incarnation
    };
    assert_ne!(id(Client::in_memory()).await, id(Client::in_memory()).await);
    assert_eq!(id(testing::in_memory(7)).await, id(testing::in_memory(7)).await);
}

#[tokio::test(start_paused = true)]
async fn a_producer_sees_a_topic_change_at_once() {
    let rig = Rig::new().await;
    let (admin, producer) = (rig.client.admin(), rig.producer(ProducerConfig::new()).await);
    let place = async |key: &str| {
        let record = ProducerRecord::new("out").key(key).value("v");
        producer.send(record).await.unwrap().await.unwrap().partition.partition()
    };
    assert_eq!(place("abc").await, 479_470_107 % 3);
    admin.grow_topic("out", 10).await.unwrap();
    assert_eq!(place("abc").await, 479_470_107 % 10);
    assert_says(admin.grow_topic("out", 10).await, ErrorKind::Config, &["more than the 10"]);

    admin.alter_topic("out", &[("cleanup.policy", Some("compact"))]).await.unwrap();
    assert_says(producer.send(record(&out(0), "v")).await, ErrorKind::InvalidRecord, &["key"]);
}

#[tokio::test(start_paused = true)]
async fn settings_go_by_kafkas_names() {
    let admin = Client::in_memory().admin();
    let chosen = async || {
        let set = admin.topic_settings("t").await.unwrap().into_iter().filter(|it| !it.is_default);
        set.map(|it| format!("{}={}", it.name, it.value)).collect::<Vec<_>>()
    };
    let typo = NewTopic::new("t").setting("retention", "1");
    assert_says(admin.create_topic(typo).await, ErrorKind::Config, &["retention.ms"]);
    admin.create_topic(NewTopic::new("t").compacted().setting("retention.ms", "5")).await.unwrap();
    assert_eq!(chosen().await, ["cleanup.policy=compact", "retention.ms=5"]);
    let changes = [("cleanup.policy", None), ("max.message.bytes", Some("999"))];
    admin.alter_topic("t", &changes).await.unwrap();
    assert_eq!(chosen().await, ["max.message.bytes=999", "retention.ms=5"]);
    assert_eq!(admin.describe_topic("t").await.unwrap().max_batch_bytes, 999);
}

#[tokio::test(start_paused = true)]
async fn deleted_records_are_an_error_for_a_reader_that_had_not_got_to_them() {
    let rig = Rig::new().await;
    rig.fill(&out(0), &["a", "b", "c"]).await;
    let mut behind = rig.consumer(ConsumerConfig::new(), &[out(0)]).await;
    let (admin, producer) = (rig.client.admin(), rig.owner("t").await);
    begin_with(&producer, &out(0), "open").await;
    assert_eq!(admin.delete_records(&out(0), Some(2)).await.unwrap(), 2);
    assert_eq!(rig.committed(&out(0)).await, ["c"]);
    assert_eq!(failure(behind.recv().await).0, ErrorKind::OffsetOutOfRange);
    assert_says(admin.delete_records(&out(0), Some(4)).await, ErrorKind::Protected, &["open"]);
    assert_eq!(admin.delete_records(&out(0), None).await.unwrap(), 3);
}

#[tokio::test(start_paused = true)]
async fn an_operator_aborts_the_transaction_that_was_seen_and_no_other() {
    let rig = Rig::new().await;
    let (admin, producer) = (rig.client.admin(), rig.owner("t").await);
    let gone = |result| assert_says(result, ErrorKind::UnknownTransaction, &["\"t\""]);
    gone(admin.abort_transaction(&admin.describe_transaction("t").await.unwrap()).await);
    assert_eq!(failure(admin.describe_transaction("u").await).0, ErrorKind::UnknownTransaction);
    begin_with(&producer, &out(0), "kept").await;
    let earlier = admin.describe_transaction("t").await.unwrap();
    producer.commit_transaction().await.unwrap();

    begin_with(&producer, &out(0), "hangs").await;
    rig.fill(&out(0), &["held back"]).await;
    tokio::time::sleep(SECOND * 9).await;
    gone(admin.abort_transaction(&earlier).await);
    let open = admin.list_transactions().await.unwrap().remove(0);
    assert_eq!((open.state, open.age), (TransactionState::Ongoing, Some(SECOND * 9)));
    assert_eq!(open.partitions, [out(0)]);
    let writer = admin.describe_producers(&out(0)).await.unwrap().remove(0);
    assert_eq!((writer.id, writer.transaction_start), (open.producer_id, Some(2)));

    admin.abort_transaction(&open).await.unwrap();
    assert_eq!(rig.committed(&out(0)).await, ["kept", "held back"]);
    assert_eq!(failure(producer.commit_transaction().await).0, ErrorKind::Fenced);
}
