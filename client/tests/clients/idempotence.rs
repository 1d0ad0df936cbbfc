//! Five requests in flight, and what follows when one of them fails.

use futures::future::join_all;
use semel_client::testing::{Fault, Target};
use semel_client::*;
use tokio::task::yield_now;
use tokio::time::sleep;

use crate::rig::*;

const SLOW: Fault = Fault::DelayReply(MS.saturating_mul(50));

/// A producer that the partition knows, through a first record `0`.
async fn known_producer(rig: &Rig, config: ProducerConfig) -> Producer {
    let producer = rig.producer(config.batch_bytes(1)).await;
    send(&producer, &out(0), "0").await.await.unwrap();
    producer
}

/// Sends `1` to `last`, each in a request of its own where the window allows.
async fn burst(rig: &Rig, producer: &Producer, faults: &[Fault], last: usize) -> Vec<Delivery> {
    faults.iter().for_each(|fault| rig.faults.inject(Target::Write, *fault));
    let mut deliveries = Vec::new();
    for value in numbers(1..last + 1) {
        deliveries.push(send(producer, &out(0), &value).await);
        yield_now().await;
    }
    deliveries
}

async fn offsets(deliveries: Vec<Delivery>) -> Vec<Result<i64, (ErrorKind, Action)>> {
    let results = join_all(deliveries).await.into_iter();
    results.map(|r| r.map(|at| at.offset.unwrap()).map_err(|e| (e.kind(), e.action()))).collect()
}

#[tokio::test(start_paused = true)]
async fn five_requests_are_in_flight_and_no_more() {
    let rig = Rig::new().await;
    let producer = known_producer(&rig, ProducerConfig::new()).await;
    let deliveries = burst(&rig, &producer, &[SLOW; 5], 8).await;
    sleep(MS * 10).await;
    assert_eq!(rig.faults.seen(Target::Write), 1 + 5);
    assert_eq!(offsets(deliveries).await, (1..=8).map(Ok).collect::<Vec<_>>());
}

#[tokio::test(start_paused = true)]
async fn order_holds_whichever_of_five_requests_meets_whichever_fault() {
    let late = MS * 70;
    let faults = [
        Fault::LoseRequest,
        Fault::LoseReply,
        Fault::DelayRequest(late),
        Fault::DelayRequest(SECOND * 45),
        Fault::DelayReply(SECOND * 45),
        Fault::ArriveLate(late),
        Fault::Repeat(late),
        Fault::Refuse(ErrorKind::Unavailable),
    ];
    for (fault, place) in faults.into_iter().flat_map(|fault| (0..5).map(move |n| (fault, n))) {
        let rig = Rig::new().await;
        let producer = known_producer(&rig, ProducerConfig::new()).await;
        let mut script = [SLOW; 5];
        script[place] = fault;
        let found = offsets(burst(&rig, &producer, &script, 12).await).await;
        assert_eq!(found, (1..=12).map(Ok).collect::<Vec<_>>(), "{script:?}");
        sleep(SECOND * 60).await;
        assert_eq!(rig.everything(&out(0)).await, numbers(0..13), "{script:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_second_batch_cannot_overtake_the_first_that_a_partition_sees() {
    let rig = Rig::new().await;
    let producer = rig.producer(ProducerConfig::new().batch_bytes(1)).await;
    send(&producer, &out(1), "gets the producer its id").await.await.unwrap();
    let deliveries = burst(&rig, &producer, &[Fault::DelayRequest(SECOND)], 3).await;
    assert_eq!(offsets(deliveries).await, [Ok(0), Ok(1), Ok(2)]);
}

#[tokio::test(start_paused = true)]
async fn after_a_refusal_the_rest_are_renumbered_and_keep_their_order() {
    let rig = Rig::new().await;
    let producer = known_producer(&rig, ProducerConfig::new()).await;
    let script = [SLOW, Fault::Refuse(ErrorKind::InvalidRecord), Fault::LoseReply];
    let found = offsets(burst(&rig, &producer, &script, 7).await).await;
    let refused = Err((ErrorKind::InvalidRecord, Action::Fatal));
    assert_eq!(found, [Ok(1), refused, Ok(2), Ok(3), Ok(4), Ok(5), Ok(6)]);
    assert_eq!(rig.everything(&out(0)).await, ["0", "1", "3", "4", "5", "6", "7"]);
}

#[tokio::test(start_paused = true)]
async fn batches_behind_one_that_the_broker_finds_too_large_are_renumbered() {
    let rig = Rig::new().await;
    let small = TopicPartition::new("small", 0);
    rig.direct.admin().create_topic(NewTopic::new("small").max_batch_bytes(2_000)).await.unwrap();
    let producer = rig.producer(ProducerConfig::new()).await;
    // The first time round, the partition does not know the producer.
    for _ in 0..2 {
        let writes = ["x".repeat(3_000), "a".into(), "b".into()].map(|value| {
            let mut buffer = RecordBuffer::new(10_000);
            buffer.push(0, None, Some(value.as_bytes()), &[]).unwrap();
            (small.clone(), buffer)
        });
        assert_says(producer.write_all(writes.into()).await, ErrorKind::TooLarge, &["small-0"]);
    }
    assert_eq!(rig.everything(&small).await, ["a", "b", "a", "b"]);
}

#[tokio::test(start_paused = true)]
async fn batches_behind_one_of_unknown_fate_are_never_written_twice() {
    let rig = Rig::new().await;
    let producer = known_producer(&rig, ProducerConfig::new().retries(2)).await;
    // `1` is one attempt ahead of `2`, so it runs out of retries first. Both get written.
    let script = [Fault::LoseReply, Fault::DelayReply(SECOND * 40), Fault::DelayReply(SECOND * 40)];
    let mut deliveries = burst(&rig, &producer, &script, 1).await;
    sleep(MS * 10).await;
    deliveries.push(send(&producer, &out(0), "2").await);
    rig.faults.inject(Target::Write, Fault::LoseReply);
    let unknown = Err((ErrorKind::Unavailable, Action::OutcomeUnknown));
    assert_eq!(offsets(deliveries).await, [unknown, unknown]);
    send(&producer, &out(0), "3").await.await.unwrap();
    assert_eq!(rig.everything(&out(0)).await, numbers(0..4));
}

#[tokio::test(start_paused = true)]
async fn a_producer_that_uses_up_its_epochs_gets_a_new_id() {
    let rig = Rig::new().await;
    let producer = known_producer(&rig, ProducerConfig::new()).await;
    for _ in 0..=i16::MAX {
        rig.faults.inject(Target::Write, Fault::Refuse(ErrorKind::InvalidRecord));
        send(&producer, &out(0), "refused").await.await.unwrap_err();
    }
    assert_eq!(offsets(burst(&rig, &producer, &[Fault::LoseReply], 2).await).await, [Ok(1), Ok(2)]);
    assert_eq!(rig.faults.seen(Target::Init), 2);
}

#[tokio::test(start_paused = true)]
async fn in_a_transaction_a_refusal_means_abort() {
    let rig = Rig::new().await;
    let producer = rig.owner_with(ProducerConfig::new().transactional_id("t").batch_bytes(1)).await;
    begin_with(&producer, &out(0), "0").await;
    rig.faults.inject(Target::Write, Fault::Refuse(ErrorKind::InvalidRecord));
    let deliveries = vec![send(&producer, &out(0), "1").await, send(&producer, &out(0), "2").await];
    let doomed = (ErrorKind::InvalidRecord, Action::Abort);
    assert_eq!(offsets(deliveries).await, [Err(doomed); 2]);
    assert_eq!(failure(producer.send(record(&out(0), "3")).await), doomed);
    assert_eq!(failure(producer.commit_transaction().await), doomed);

    producer.abort_transaction().await.unwrap();
    begin_with(&producer, &out(0), "again").await;
    producer.commit_transaction().await.unwrap();
    assert_eq!(rig.committed(&out(0)).await, ["again"]);
}
