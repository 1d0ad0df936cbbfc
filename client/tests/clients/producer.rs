use std::collections::BTreeSet;

use futures::FutureExt;
use semel_client::testing::{Fault, Target};
use semel_client::*;
use tokio::time::{Instant, sleep, timeout};

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn records_come_back_whole_under_every_codec() {
    use Compression::*;
    for compression in [None, Gzip, Snappy, Lz4, Zstd] {
        let rig = Rig::new().await;
        // Only a batch that shrinks leaves room in the fetch for the one after it.
        let long = "long ".repeat(2_000);
        let producer = rig.producer(ProducerConfig::new().compression(compression)).await;
        let bare = || ProducerRecord::new("out").partition(0);
        let full = bare().key("k").value(&long).header("h", "1").header("h", "").null_header("é");
        for record in [full.timestamp_ms(7), bare(), bare().key("").value("")] {
            producer.send(record).await.unwrap();
        }
        producer.flush().await.unwrap();
        rig.fill(&out(0), &["next"]).await;

        let records = rig.records(&out(0), Isolation::ReadUncommitted).await;
        let fields: Vec<_> =
            records.iter().map(|r| (r.key.as_deref(), r.value.as_deref())).collect();
        let some = |text: &'static str| Some(text.as_bytes());
        let null = Option::None;
        assert_eq!(
            fields[..3],
            [(some("k"), Some(long.as_bytes())), (null, null), (some(""), some(""))]
        );
        let headers: Vec<_> =
            records[0].headers.iter().map(|h| (&*h.name, h.value.as_deref())).collect();
        assert_eq!(headers, [("h", some("1")), ("h", some("")), ("é", null)]);
        assert_eq!(records[0].timestamp_ms, 7);

        let mut consumer = rig.consumer(ConsumerConfig::new().fetch_bytes(5_000), &[out(0)]).await;
        let batches = consumer.poll_batches(SECOND).await.unwrap();
        assert_eq!(batches.len(), if compression == None { 1 } else { 2 }, "{compression}");
    }
}

#[tokio::test(start_paused = true)]
async fn keys_go_where_java_sends_them_and_the_rest_spread() {
    let rig = Rig::new().await;
    let producer = rig.producer(ProducerConfig::new().batch_bytes(200)).await;
    let partition = async |record| producer.send(record).await.unwrap().await.unwrap().partition;
    // Java hashes these to 479470107 and -790332482, and clears the sign bit.
    assert_eq!(partition(ProducerRecord::new("out").key("abc")).await, out(479_470_107 % 3));
    assert_eq!(partition(ProducerRecord::new("out").key("foobar")).await, out(1_357_151_166 % 3));
    let mut used = BTreeSet::new();
    for _ in 0..9 {
        used.insert(partition(ProducerRecord::new("out")).await);
    }
    assert_eq!(used.len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_batch_lingers_until_its_time_is_up_it_is_full_or_a_flush_comes() {
    let rig = Rig::new().await;
    let producer = rig.producer(ProducerConfig::new().linger(SECOND).batch_bytes(200)).await;
    let start = Instant::now();
    send(&producer, &out(0), "a").await;
    sleep(SECOND / 2).await;
    assert_eq!(send(&producer, &out(0), "b").await.await.unwrap().offset, Some(1));
    assert_eq!((start.elapsed(), rig.faults.seen(Target::Write)), (SECOND, 1));

    let first = send(&producer, &out(0), &"c".repeat(100)).await;
    send(&producer, &out(0), &"d".repeat(100)).await;
    first.await.unwrap();
    producer.flush().await.unwrap();
    assert_eq!((start.elapsed(), rig.faults.seen(Target::Write)), (SECOND, 3));
}

#[tokio::test(start_paused = true)]
async fn send_waits_when_the_buffer_is_full() {
    let rig = Rig::new().await;
    let producer = rig.producer(ProducerConfig::new().buffer_bytes(1_000)).await;
    rig.faults.inject(Target::Write, Fault::DelayReply(SECOND * 5));
    let value = "x".repeat(400);
    send(&producer, &out(0), &value).await;
    send(&producer, &out(0), &value).await;
    assert!(timeout(SECOND, send(&producer, &out(0), &value)).await.is_err());
    assert_eq!(send(&producer, &out(0), &value).await.await.unwrap().offset, Some(2));
}

#[tokio::test(start_paused = true)]
async fn bad_records_are_refused_at_once_and_harm_nothing() {
    let rig = Rig::new().await;
    rig.direct.admin().create_topic(NewTopic::new("keyed").compacted()).await.unwrap();
    let producer = rig.producer(ProducerConfig::new()).await;
    let huge = "x".repeat(2 << 20);
    let cases = [
        (ProducerRecord::new("nowhere"), ErrorKind::UnknownTopic, "nowhere"),
        (ProducerRecord::new("out").partition(3), ErrorKind::UnknownTopic, "partition 3"),
        (ProducerRecord::new("out").value(&huge), ErrorKind::TooLarge, "max_batch_bytes"),
        (ProducerRecord::new("keyed"), ErrorKind::InvalidRecord, "key"),
    ];
    for (record, kind, phrase) in cases {
        assert_says(producer.send(record).await, kind, &[phrase]);
    }
    assert_eq!(send(&producer, &out(0), "a").await.await.unwrap().offset, Some(0));
}

#[tokio::test(start_paused = true)]
async fn internal_topics_cannot_be_written() {
    let producer = Rig::new().await.producer(ProducerConfig::new()).await;
    let record = ProducerRecord::new("__consumer_offsets").key("k").value("v");
    let result = async { producer.send(record).await?.await }.await;
    assert_says(result, ErrorKind::Config, &["__consumer_offsets"]);
}

#[tokio::test(start_paused = true)]
async fn the_delivery_timeout_says_whether_the_record_may_have_been_written() {
    let cases = [
        (Target::Write, Fault::LoseRequest, Action::OutcomeUnknown),
        (Target::Write, Fault::DelayReply(SECOND * 99), Action::OutcomeUnknown),
        (Target::Write, Fault::Refuse(ErrorKind::Unavailable), Action::Retry),
        (Target::Init, Fault::LoseRequest, Action::Retry),
    ];
    for (target, fault, action) in cases {
        let rig = Rig::new().await;
        let producer = rig.producer(ProducerConfig::new().delivery_timeout(SECOND * 3)).await;
        (0..100).for_each(|_| rig.faults.inject(target, fault));
        let start = Instant::now();
        let result = send(&producer, &out(0), "a").await.await;
        assert_eq!((failure(result), start.elapsed()), ((ErrorKind::TimedOut, action), SECOND * 3));

        rig.faults.clear();
        send(&producer, &out(0), "b").await.await.unwrap();
        assert_eq!(rig.everything(&out(0)).await.last().unwrap(), "b");
    }
}

#[tokio::test(start_paused = true)]
async fn flush_reports_once_a_failure_that_nobody_awaited() {
    let rig = Rig::new().await;
    let producer = rig.producer(ProducerConfig::new()).await;
    rig.faults.inject(Target::Write, Fault::Refuse(ErrorKind::InvalidRecord));
    send(&producer, &out(0), "a").await;
    sleep(SECOND).await;
    assert_says(producer.flush().await, ErrorKind::InvalidRecord, &["out-0"]);
    producer.flush().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn without_acks_a_delivery_is_ready_at_once_and_has_no_offset() {
    let producer = Rig::new().await.producer(ProducerConfig::new().acks(Acks::None)).await;
    let delivered = send(&producer, &out(0), "a").await.now_or_never().unwrap().unwrap();
    assert_eq!((delivered.partition, delivered.offset), (out(0), None));
}

#[tokio::test(start_paused = true)]
async fn a_dropped_producer_sends_what_it_holds_and_its_task_ends() {
    let rig = Rig::new().await;
    let tasks = || tokio::runtime::Handle::current().metrics().num_alive_tasks();
    let before = tasks();
    let producer = rig.producer(ProducerConfig::new().linger(SECOND * 60)).await;
    send(&producer, &out(0), "a").await;
    drop(producer);
    sleep(MS).await;
    assert_eq!(tasks(), before);
    assert_eq!(rig.everything(&out(0)).await, ["a"]);
}
