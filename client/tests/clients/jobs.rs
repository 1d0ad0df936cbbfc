//! The batch-wise calls that jobs are built on.

use std::time::Duration;

use futures::FutureExt;
use semel_client::testing::{Fault, Target};
use semel_client::*;
use tokio::time::{Instant, timeout};

use crate::rig::*;

/// About three short records fit in a batch.
fn buffer(values: &[impl AsRef<str>]) -> RecordBuffer {
    let mut buffer = RecordBuffer::new(90);
    for value in values {
        buffer.push(5, None, Some(value.as_ref().as_bytes()), &[]).unwrap();
    }
    buffer
}

fn values(batches: &[FetchedBatch]) -> Vec<String> {
    let records = batches.iter().flat_map(|batch| batch.records_from(batch.start()));
    records
        .map(|record| String::from_utf8(record.unwrap().value.unwrap().into()).unwrap())
        .collect()
}

#[test]
fn a_record_that_is_too_large_leaves_the_buffer_as_it_was() {
    let mut buffer = buffer(&numbers(0..10));
    let before = (buffer.len(), buffer.size());
    assert_says(buffer.push(0, None, Some(&[0; 90]), &[]), ErrorKind::TooLarge, &["90"]);
    assert_eq!((buffer.len(), buffer.size()), before);
    assert_eq!((buffer.take().len(), buffer.is_empty()), (10, true));
}

#[test]
fn the_handles_can_be_shared_between_threads() {
    fn shareable<T: Send + Sync + 'static>() {}
    shareable::<(Client, Admin, Producer, Consumer, Delivery, Error)>();
    shareable::<(FetchedBatch, RecordBuffer)>();
}

#[tokio::test(start_paused = true)]
async fn write_all_keeps_order_in_as_few_requests_as_the_window_allows() {
    for (config, requests) in [(ProducerConfig::new(), 2), (ProducerConfig::new().retries(0), 1)] {
        let rig = Rig::new().await;
        let writes = vec![
            (out(1), buffer(&numbers(0..15))),
            (out(0), buffer(&["other"])),
            (out(2), buffer(&NOTHING)),
            (out(1), buffer(&numbers(15..30))),
        ];
        let written = rig.producer(config).await.write_all(writes).await.unwrap();
        assert_eq!(written, [(out(1), 15), (out(0), 1), (out(1), 30)]);
        assert_eq!(rig.faults.seen(Target::Write), requests);
        assert_eq!(rig.everything(&out(1)).await, numbers(0..30));
    }
}

#[tokio::test(start_paused = true)]
async fn transact_is_one_request_that_is_safe_to_repeat() {
    let rig = Rig::new().await;
    let producer = rig.owner("t").await;
    let before = rig.faults.seen(Target::Any);
    rig.faults.inject(Target::Commit, Fault::LoseReply);
    let writes = vec![(out(0), buffer(&numbers(0..40))), (out(0), buffer(&numbers(40..41)))];
    let offsets = Offsets::from([(input(0), 7)]);
    let written = producer.transact(writes, Some(("g".into(), offsets.clone()))).await.unwrap();
    assert_eq!(written, [(out(0), 40), (out(0), 41)]);
    assert_eq!(rig.faults.seen(Target::Any) - before, 2);
    assert_eq!(rig.everything(&out(0)).await, numbers(0..41));
    assert_eq!(rig.direct.admin().group_offsets("g").await.unwrap(), offsets);
}

#[tokio::test(start_paused = true)]
async fn transact_beyond_the_request_limit_is_still_all_or_nothing() {
    let rig = Rig::new().await;
    let producer = rig.owner("t").await;
    let (mut large, value) = (RecordBuffer::new(1 << 20), vec![7; 1_000_000]);
    (0..70).for_each(|_| large.push(0, None, Some(&value), &[]).unwrap());
    rig.faults.inject(Target::Commit, Fault::Refuse(ErrorKind::Aborted));
    let result = producer.transact(vec![(out(0), large)], None).await;
    assert_eq!(failure(result), (ErrorKind::Aborted, Action::Abort));
    assert!(rig.faults.seen(Target::Write) > 0);

    producer.transact(vec![(out(0), buffer(&["next"]))], None).await.unwrap();
    assert_eq!(rig.committed(&out(0)).await, ["next"]);
}

#[tokio::test(start_paused = true)]
async fn transact_splits_more_batches_than_the_broker_takes_at_once() {
    let rig = Rig::new().await;
    let writes = vec![(out(0), buffer(&["v"])); 100_001];
    let written = rig.owner("t").await.transact(writes, None).await.unwrap();
    assert_eq!(written.last(), Some(&(out(0), 100_001)));
}

#[tokio::test(start_paused = true)]
async fn a_refusal_that_replay_cannot_cure_is_fatal_but_leaves_the_producer_ready() {
    let rig = Rig::new().await;
    let producer = rig.owner("t").await;
    let writes = vec![(out(0), buffer(&["no"])), (out(3), buffer(&["no"]))];
    let result = producer.transact(writes, None).await;
    assert_eq!(failure(result), (ErrorKind::UnknownTopic, Action::Fatal));
    producer.transact(vec![(out(0), buffer(&["yes"]))], None).await.unwrap();
    assert_eq!(rig.committed(&out(0)).await, ["yes"]);
}

#[tokio::test(start_paused = true)]
async fn a_dropped_transact_cannot_be_replayed_unheard() {
    let rig = Rig::new().await;
    let producer = rig.owner("t").await;
    let transact = || producer.transact(vec![(out(0), buffer(&["a"]))], None);
    assert!(transact().now_or_never().is_none());
    assert_eq!(rig.committed(&out(0)).await, ["a"]);
    assert_says(transact().await, ErrorKind::Misuse, &["commit_transaction"]);
    producer.commit_transaction().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn batches_start_at_the_position_and_can_be_resumed() {
    let rig = Rig::new().await;
    rig.owner("t").await.transact(vec![(out(0), buffer(&numbers(0..6)))], None).await.unwrap();
    let mut consumer = rig.consumer(read_committed().fetch_bytes(1), &[out(0)]).await;
    consumer.seek(&out(0), 1).unwrap();

    let batches = consumer.poll_batches(Duration::ZERO).await.unwrap();
    assert_eq!((values(&batches), batches[0].next_offset()), (numbers(1..3), 3));
    let mut records = batches[0].records_from(batches[0].start());
    records.next();
    let resumed = batches[0].records_from(records.next_position()).next().unwrap().unwrap();
    assert_eq!((resumed.offset, resumed.timestamp), (2, 5));

    assert_eq!(text(&consumer.recv().await.unwrap()), "3");
    assert_eq!(values(&consumer.poll_batches(Duration::MAX).await.unwrap()), numbers(4..6));
    assert!(consumer.has_backlog());
    assert!(consumer.poll_batches(Duration::MAX).await.unwrap().is_empty());
    assert_eq!((consumer.position(&out(0)), consumer.has_backlog()), (Some(7), false));
}

#[tokio::test(start_paused = true)]
async fn polling_waits_as_long_as_asked_and_loses_nothing_when_dropped() {
    let rig = Rig::new().await;
    let mut consumer = rig.consumer(read_committed(), &[out(0)]).await;
    for wait in [Duration::ZERO, SECOND, SECOND * 1_000] {
        let start = Instant::now();
        assert!(consumer.poll_batches(wait).await.unwrap().is_empty());
        assert_eq!(start.elapsed(), wait);
    }
    rig.fill(&out(0), &["a"]).await;
    rig.faults.inject(Target::Fetch, Fault::DelayReply(SECOND));
    assert!(timeout(MS, consumer.poll_batches(SECOND)).await.is_err());
    assert_eq!(values(&consumer.poll_batches(SECOND).await.unwrap()), ["a"]);
}
