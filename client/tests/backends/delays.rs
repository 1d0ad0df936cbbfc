//! A request that arrives after its transaction has ended must not become part of the next one.

use std::sync::atomic::Ordering::SeqCst;

use semel_client::*;

use crate::relay::*;
use crate::rig::*;

/// Begins a transaction as a program does that follows the errors' advice.
async fn begin_next(rig: &Rig, mut producer: Producer, value: &str) -> Producer {
    if let Err(error) = producer.begin_transaction() {
        assert_eq!((error.action(), producer.is_spent()), (Action::OutcomeUnknown, true));
        producer = rig.owner("t").await;
        producer.begin_transaction().unwrap();
    }
    producer.send(record(&rig.out(0), value)).await.unwrap().await.unwrap();
    producer
}

#[tokio::test]
async fn a_delayed_commit_does_not_commit_the_next_transaction() {
    let (relay, rig) = Relay::start(|config| config).await;
    within_time(async {
        let producer = rig.owner("t").await;
        relay.delays.store(END_TRANSACTION, SeqCst);
        producer.transact(vec![(rig.out(0), buffer(&["whole"]))], None).await.unwrap();
        let producer = begin_next(&rig, producer, "half").await;
        relay.deliver().await;
        let aborted = producer.abort_transaction().await;
        assert_eq!(rig.committed(&rig.out(0)).await, ["whole"]);
        aborted.unwrap();
    })
    .await;
}

#[tokio::test]
async fn a_delayed_abort_does_not_abort_a_part_of_the_next_transaction() {
    let (relay, rig) = Relay::start(|config| config).await;
    within_time(async {
        let producer = begin_next(&rig, rig.owner("t").await, "dropped").await;
        relay.delays.store(END_TRANSACTION, SeqCst);
        producer.abort_transaction().await.unwrap();
        let producer = begin_next(&rig, producer, "first").await;
        relay.deliver().await;
        producer.send(record(&rig.out(1), "second")).await.unwrap();
        producer.commit_transaction().await.unwrap();
        assert_eq!(rig.committed(&rig.out(0)).await, ["first"]);
    })
    .await;
}

#[tokio::test]
async fn delayed_offsets_do_not_replace_those_of_the_next_transaction() {
    let (relay, rig) = Relay::start(|config| config).await;
    within_time(async {
        let producer = rig.owner("t").await;
        relay.delays.store(COMMIT_OFFSETS_IN_TRANSACTION, SeqCst);
        producer.transact(Vec::new(), rig.claim(1)).await.unwrap();
        let producer = begin_next(&rig, producer, "v").await;
        let (group, offsets) = rig.claim(2).unwrap();
        producer.send_offsets(group, offsets).await.unwrap();
        relay.deliver().await;
        producer.commit_transaction().await.unwrap();
        let offsets = rig.admin.group_offsets(&rig.group()).await.unwrap();
        assert_eq!(offsets.get(&rig.input(0)), Some(2));
    })
    .await;
}

#[tokio::test]
async fn delayed_records_end_a_producer_only_if_it_aborts_them() {
    let (relay, rig) = Relay::start(|config| config).await;
    let begin_with_delay = async |producer: &Producer, value| {
        relay.delays.store(PRODUCE, SeqCst);
        begin_with(producer, &rig.out(0), value).await;
        // librdkafka reconnects to its coordinator too, which could cut off the commit.
        tokio::time::sleep(SECOND).await;
    };
    within_time(async {
        let producer = rig.owner("t").await;
        begin_with_delay(&producer, "kept").await;
        producer.commit_transaction().await.unwrap();
        begin_with(&producer, &rig.out(0), "dropped").await;
        relay.deliver().await;
        producer.abort_transaction().await.unwrap();
        assert!(!producer.is_spent());

        begin_with_delay(&producer, "dropped").await;
        producer.abort_transaction().await.unwrap();
        assert!(producer.is_spent());
        assert_eq!(rig.committed(&rig.out(0)).await, ["kept"]);
    })
    .await;
}
