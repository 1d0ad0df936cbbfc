use futures::StreamExt;
use semel_client::testing::{Fault, Target};
use semel_client::*;
use tokio::time::{Instant, sleep, timeout};

use crate::rig::*;

async fn texts(consumer: &mut Consumer) -> Vec<String> {
    drain(consumer).await.iter().map(text).collect()
}

#[tokio::test(start_paused = true)]
async fn read_committed_stops_at_the_oldest_open_transaction() {
    let rig = Rig::new().await;
    let producer = rig.owner("t").await;
    rig.fill(&out(0), &["before"]).await;
    begin_with(&producer, &out(0), "open").await;
    rig.fill(&out(0), &["behind"]).await;

    let mut careful = rig.consumer(read_committed(), &[out(0)]).await;
    let mut hasty = rig.consumer(ConsumerConfig::new(), &[out(0)]).await;
    let mut latest =
        rig.consumer(read_committed().missing_offset(MissingOffset::Latest), &[out(0)]).await;
    assert_eq!(texts(&mut careful).await, ["before"]);
    assert_eq!(texts(&mut hasty).await, ["before", "open", "behind"]);
    assert_eq!(careful.end_offsets(&[out(0)]).await.unwrap(), [(out(0), 1)].into());
    assert_eq!(hasty.end_offsets(&[out(0)]).await.unwrap(), [(out(0), 3)].into());

    producer.commit_transaction().await.unwrap();
    assert_eq!(texts(&mut careful).await, ["open", "behind"]);
    assert_eq!(texts(&mut latest).await, ["open", "behind"]);
}

#[tokio::test(start_paused = true)]
async fn aborted_data_is_dropped_from_any_start_and_with_any_fetch_size() {
    let rig = Rig::new().await;
    let (one, other) = (rig.owner("one").await, rig.owner("other").await);
    begin_with(&one, &out(0), "aborted").await;
    begin_with(&other, &out(0), "1").await;
    send(&one, &out(0), "aborted").await.await.unwrap();
    one.abort_transaction().await.unwrap();
    begin_with(&one, &out(0), "4").await;
    other.commit_transaction().await.unwrap();
    begin_with(&other, &out(0), "aborted").await;
    one.commit_transaction().await.unwrap();
    rig.fill(&out(0), &["8"]).await;
    other.abort_transaction().await.unwrap();

    for (bytes, start) in [1, 200, 1 << 20].into_iter().flat_map(|b| (0..=10).map(move |s| (b, s)))
    {
        let mut consumer = rig.consumer(read_committed().fetch_bytes(bytes), &[out(0)]).await;
        consumer.seek(&out(0), start).unwrap();
        let expected = [1, 4, 8].into_iter().filter(|offset| *offset >= start);
        let expected: Vec<_> = expected.map(|offset| offset.to_string()).collect();
        assert_eq!(texts(&mut consumer).await, expected, "from {start} by {bytes}");
        assert_eq!(consumer.position(&out(0)), Some(10));
    }
}

#[tokio::test(start_paused = true)]
async fn trailing_markers_and_aborted_batches_leave_no_lag() {
    let rig = Rig::new().await;
    let producer = rig.owner("t").await;
    begin_with(&producer, &out(0), "kept").await;
    producer.commit_transaction().await.unwrap();
    begin_with(&producer, &out(0), "dropped").await;
    producer.abort_transaction().await.unwrap();

    let mut consumer = rig.consumer(read_committed(), &[out(0)]).await;
    assert_eq!(consumer.lag().await.unwrap(), 4);
    assert_eq!(text(&consumer.recv().await.unwrap()), "kept");
    assert_eq!((consumer.position(&out(0)), consumer.lag().await.unwrap()), (Some(4), 0));
}

#[tokio::test(start_paused = true)]
async fn an_abort_does_not_move_a_consumer_and_a_seek_drops_its_buffer() {
    let rig = Rig::new().await;
    rig.fill(&input(0), &["a", "b", "c"]).await;
    let producer = rig.owner("t").await;
    let mut consumer = rig.consumer(read_committed().group("g"), &[input(0)]).await;
    consumer.recv().await.unwrap();
    producer.begin_transaction().unwrap();
    producer.send_offsets("g", consumer.positions()).await.unwrap();
    send(&producer, &out(0), "a").await.await.unwrap();
    producer.abort_transaction().await.unwrap();

    assert_eq!(consumer.committed(&[input(0)]).await.unwrap(), Offsets::new());
    assert_eq!(consumer.position(&input(0)), Some(1));
    consumer.seek(&input(0), 0).unwrap();
    assert_eq!(texts(&mut consumer).await, ["a", "b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn a_seek_discards_a_fetch_that_is_under_way() {
    let rig = Rig::new().await;
    rig.fill(&input(0), &["a", "b", "c"]).await;
    let mut consumer = rig.consumer(ConsumerConfig::new(), &[input(0)]).await;
    rig.faults.inject(Target::Fetch, Fault::DelayReply(SECOND));
    assert!(timeout(MS, consumer.recv()).await.is_err());
    consumer.seek(&input(0), 2).unwrap();
    assert_eq!(text(&consumer.recv().await.unwrap()), "c");
}

#[tokio::test(start_paused = true)]
async fn assign_waits_for_offsets_that_a_transaction_holds() {
    let rig = Rig::new().await;
    rig.fill(&input(0), &["a", "b"]).await;
    let config = ProducerConfig::new().transactional_id("t").transaction_timeout(SECOND * 600);
    let producer = rig.owner_with(config).await;
    let mut offsets = Offsets::new();
    offsets.insert_with_metadata(input(0), 1, "naïve\n\0");
    producer.begin_transaction().unwrap();
    producer.send_offsets("g", offsets.clone()).await.unwrap();
    send(&producer, &out(0), "a").await.await.unwrap();
    assert_eq!(rig.direct.admin().group_offsets("g").await.unwrap(), Offsets::new());

    let commit = async {
        sleep(SECOND * 300).await;
        producer.commit_transaction().await.unwrap();
    };
    let partitions = [input(0)];
    let (mut consumer, ()) =
        tokio::join!(rig.consumer(read_committed().group("g"), &partitions), commit);
    assert_eq!(texts(&mut consumer).await, ["b"]);
    assert_eq!(rig.direct.admin().group_offsets("g").await.unwrap(), offsets);
}

#[tokio::test(start_paused = true)]
async fn a_missing_offset_is_handled_as_configured() {
    let rig = Rig::new().await;
    rig.fill(&input(0), &["a", "b"]).await;
    rig.fill(&input(1), &["c", "d"]).await;
    let config = |missing| ConsumerConfig::new().group("g").missing_offset(missing);
    let mut strict = rig.client.consumer(config(MissingOffset::Error)).await.unwrap();
    strict.commit_offsets([(input(0), 1)].into()).await.unwrap();

    let both = [input(0), input(1)];
    assert_says(strict.assign(&both).await, ErrorKind::NoCommittedOffset, &["in-1", "\"g\""]);
    for (missing, start) in [(MissingOffset::Earliest, 0), (MissingOffset::Latest, 2)] {
        let consumer = rig.consumer(config(missing), &both).await;
        assert_eq!(consumer.positions(), [(input(0), 1), (input(1), start)].into());
    }
}

#[tokio::test(start_paused = true)]
async fn an_offset_out_of_range_is_an_error_until_a_seek() {
    let rig = Rig::new().await;
    rig.fill(&input(0), &["a"]).await;
    rig.fill(&input(1), &["b"]).await;
    let mut consumer = rig.consumer(ConsumerConfig::new(), &[input(0), input(1)]).await;
    consumer.seek(&input(1), 9).unwrap();
    for _ in 0..2 {
        assert_says(consumer.recv().await, ErrorKind::OffsetOutOfRange, &["in-1", "9"]);
    }
    consumer.seek(&input(1), 0).unwrap();
    assert_eq!(texts(&mut consumer).await, ["a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn misuse_says_what_to_do() {
    let rig = Rig::new().await;
    let mut consumer = rig.client.consumer(ConsumerConfig::new()).await.unwrap();
    assert_says(consumer.recv().await, ErrorKind::Misuse, &["assign"]);
    assert_says(consumer.seek(&input(0), 0), ErrorKind::Misuse, &["in-0", "assign"]);
    assert_says(consumer.commit().await, ErrorKind::Misuse, &["group"]);
    assert_says(consumer.assign([input(3)]).await, ErrorKind::UnknownTopic, &["in"]);
}

#[tokio::test(start_paused = true)]
async fn no_partition_starves_even_with_batches_over_the_limit() {
    let rig = Rig::new().await;
    rig.fill(&input(0), &numbers(0..30)).await;
    rig.fill(&input(1), &vec!["x".repeat(500); 30]).await;
    rig.fill(&input(2), &numbers(0..30)).await;
    for bytes in [1, 100, 1_000] {
        let config = ConsumerConfig::new().fetch_bytes(bytes).partition_fetch_bytes(bytes.min(100));
        let consumer = rig.consumer(config, &[input(0), input(1), input(2)]).await;
        let mut counts = [0; 3];
        let mut first = consumer.take(18);
        while let Some(record) = first.next().await {
            counts[record.unwrap().partition.partition() as usize] += 1;
        }
        assert!(counts.iter().all(|count| *count >= 4), "{counts:?} by {bytes}");
    }
}

#[tokio::test(start_paused = true)]
async fn offsets_are_found_by_time() {
    let rig = Rig::new().await;
    let producer = rig.producer(ProducerConfig::new()).await;
    for timestamp in [10, 20, 30] {
        producer.send(record(&out(0), "v").timestamp_ms(timestamp)).await.unwrap();
    }
    producer.flush().await.unwrap();
    let consumer = rig.consumer(ConsumerConfig::new(), &[]).await;
    for (timestamp, offset) in [(0, Some(0)), (20, Some(1)), (21, Some(2)), (31, None)] {
        assert_eq!(consumer.offset_for_time(&out(0), timestamp).await.unwrap(), offset);
    }
    assert_eq!(consumer.start_offsets(&[out(0)]).await.unwrap(), [(out(0), 0)].into());
}

#[tokio::test(start_paused = true)]
async fn idle_clients_stay_quiet_and_wake_at_once() {
    let rig = Rig::new().await;
    let producer = rig.producer(ProducerConfig::new()).await;
    let mut consumer = rig.consumer(ConsumerConfig::new(), &[out(0)]).await;
    let (start, before) = (Instant::now(), rig.faults.seen(Target::Any));
    let write = async {
        sleep(SECOND * 3_500).await;
        assert_eq!(rig.faults.seen(Target::Any) - before, 12);
        send(&producer, &out(0), "a").await;
    };
    tokio::join!(consumer.recv(), write).0.unwrap();
    assert_eq!(start.elapsed(), SECOND * 3_500);
}

#[tokio::test(start_paused = true)]
async fn a_paused_partition_gives_nothing_and_keeps_its_position() {
    let rig = Rig::new().await;
    rig.fill(&input(0), &["a", "b", "c"]).await;
    rig.fill(&input(1), &["x"]).await;
    let mut consumer = rig.consumer(ConsumerConfig::new(), &[input(0), input(1)]).await;
    assert_eq!(text(&consumer.recv().await.unwrap()), "a");
    assert_says(consumer.pause(&[input(1), input(2)]), ErrorKind::Misuse, &["in-2", "assign"]);
    consumer.pause(&[input(0)]).unwrap();
    assert_eq!(texts(&mut consumer).await, ["x"]);
    assert_eq!((consumer.position(&input(0)), consumer.has_backlog()), (Some(1), false));

    consumer.pause(&[input(1)]).unwrap();
    rig.fill(&input(1), &["y"]).await;
    assert!(consumer.poll_batches(SECOND).await.unwrap().is_empty());
    assert_eq!(texts(&mut consumer).await, NOTHING);
    consumer.resume(&[input(0)]).unwrap();
    assert!(consumer.has_backlog());
    assert_eq!(texts(&mut consumer).await, ["b", "c"]);
}

#[tokio::test(start_paused = true)]
async fn the_clock_in_memory_is_virtual() {
    let client = Client::in_memory();
    let before = client.now_ms();
    sleep(SECOND * 3_600).await;
    assert_eq!(client.now_ms() - before, 3_600_000);
}
