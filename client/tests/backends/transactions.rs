//! Transactional producers.

use std::slice;

use futures::FutureExt;
use semel_client::*;
use tokio::time::timeout;

use crate::rig::*;

pub async fn transact_commits_writes_and_offsets_together(rig: Rig) {
    let (producer, group) = (rig.owner("t").await, &*rig.group());
    let consumer = rig.client.consumer(rig.in_group()).await.unwrap();
    for round in 0..3 {
        let mut offsets = Offsets::new();
        offsets.insert_with_metadata(rig.input(0), round, format!("round {round}"));
        let writes = vec![
            (rig.out(0), buffer(&numbers(0..40))),
            (rig.out(1), buffer(&NOTHING)),
            (rig.out(0), buffer(&["last"])),
        ];
        let written = producer.transact(writes, Some((group.into(), offsets.clone()))).await;
        let start = round * 42;
        assert_eq!(written.unwrap(), [(rig.out(0), start + 40), (rig.out(0), start + 41)]);
        assert_eq!(consumer.committed(&[rig.input(0), rig.input(1)]).await.unwrap(), offsets);
        assert_eq!(rig.admin.group_offsets(group).await.unwrap(), offsets);
    }
    assert_eq!(producer.transact(Vec::new(), None).await.unwrap(), []);
    producer.transact(Vec::new(), rig.claim(9)).await.unwrap();
    assert_eq!(consumer.committed(&[rig.input(0)]).await.unwrap().get(&rig.input(0)), Some(9));
    assert_eq!(rig.committed(&rig.out(0)).await.len(), 123);
}

pub async fn an_abort_hides_records_and_moves_no_consumer(rig: Rig) {
    let (producer, from, to) = (rig.owner("t").await, &rig.input(0), &rig.out(0));
    rig.fill(from, &["a", "b"]).await;
    let mut consumer = rig.consumer(rig.in_group(), slice::from_ref(from)).await;
    for commits in [true, false, true] {
        let read = text(&consumer.recv().await.unwrap());
        begin_with(&producer, to, &read).await;
        producer.send(record(to, "unawaited")).await.unwrap();
        producer
            .send_offsets(consumer.group_metadata().unwrap(), consumer.positions())
            .await
            .unwrap();
        if commits {
            producer.commit_transaction().await.unwrap();
        } else {
            producer.abort_transaction().await.unwrap();
            assert_eq!(consumer.position(from), Some(2));
            consumer.rewind().await.unwrap();
        }
    }
    assert_eq!(rig.committed(to).await, ["a", "unawaited", "b", "unawaited"]);
    assert_says(producer.commit_transaction().await, ErrorKind::Misuse, &["begin_transaction"]);
}

pub async fn a_successor_aborts_and_fences_its_predecessor(rig: Rig) {
    let (first, at) = (rig.owner("t").await, &rig.out(0));
    begin_with(&first, at, "first").await;
    let second = rig.owner("t").await;
    rig.await_stable(at, 2).await;
    assert_says(first.commit_transaction().await, ErrorKind::Fenced, &[&rig.name("t")]);
    assert_says(first.begin_transaction(), ErrorKind::Fenced, &[]);

    second.transact(vec![(at.clone(), buffer(&["second"]))], None).await.unwrap();
    let third = rig.owner("t").await;
    let _fourth = rig.owner("t").await;
    for (zombie, claim) in [(second, None), (third, rig.claim(1))] {
        let refused = zombie.transact(vec![(at.clone(), buffer(&["zombie"]))], claim).await;
        assert_says(refused, ErrorKind::Fenced, &[]);
    }
    assert_eq!(rig.committed(at).await, ["second"]);
}

pub async fn committed_waits_for_a_transaction_and_group_offsets_does_not(rig: Rig) {
    let (producer, at, group) = (rig.owner("t").await, [rig.input(0)], &*rig.group());
    let consumer = rig.client.consumer(ConsumerConfig::new().group(group)).await.unwrap();
    producer.transact(Vec::new(), rig.claim(1)).await.unwrap();
    assert_eq!(consumer.committed(&at).await.unwrap().get(&at[0]), Some(1));

    producer.begin_transaction().unwrap();
    producer.send_offsets(group, [(rig.input(0), 2)].into()).await.unwrap();
    producer.send(record(&rig.out(0), "v")).await.unwrap().await.unwrap();
    assert_eq!(rig.admin.group_offsets(group).await.unwrap().get(&at[0]), Some(1));
    let mut waiting = Box::pin(consumer.committed(&at));
    assert!(timeout(MS * 300, &mut waiting).await.is_err());
    producer.commit_transaction().await.unwrap();
    assert_eq!(waiting.await.unwrap().get(&at[0]), Some(2));
}

pub async fn a_failed_send_fails_the_commit(rig: Rig) {
    let (producer, at) = (rig.owner("t").await, &rig.out(0));
    begin_with(&producer, at, "half").await;
    assert_fails(
        producer.send(record(&rig.out(9), "v")).await,
        ErrorKind::UnknownTopic,
        Action::Abort,
    );
    assert_fails(producer.commit_transaction().await, ErrorKind::UnknownTopic, Action::Abort);
    producer.abort_transaction().await.unwrap();
    begin_with(&producer, at, "whole").await;
    producer.commit_transaction().await.unwrap();
    assert_eq!(rig.committed(at).await, ["whole"]);
}

pub async fn a_refusal_that_replay_cannot_cure_leaves_the_producer_ready(rig: Rig) {
    let small = NewTopic::new(rig.name("small")).max_batch_bytes(2_000);
    let small = rig.admin.create_topic(small).await.unwrap().topic_partitions().remove(0);
    let producer = rig.owner("t").await;
    for (at, kind) in [(rig.out(3), ErrorKind::UnknownTopic), (small, ErrorKind::TooLarge)] {
        let writes = vec![(rig.out(0), buffer(&["no"])), (at, buffer(&["x".repeat(3_000)]))];
        assert_fails(producer.transact(writes, rig.claim(1)).await, kind, Action::Fatal);
    }
    producer.transact(vec![(rig.out(0), buffer(&["yes"]))], None).await.unwrap();
    assert_eq!(rig.committed(&rig.out(0)).await, ["yes"]);
    assert_eq!(rig.admin.group_offsets(&rig.group()).await.unwrap(), Offsets::new());
}

pub async fn a_dropped_transact_cannot_be_replayed_unheard(rig: Rig) {
    let producer = rig.owner("t").await;
    let transact = || producer.transact(vec![(rig.out(0), buffer(&["a"]))], None);
    assert!(transact().now_or_never().is_none());
    rig.await_stable(&rig.out(0), 2).await;
    assert_says(transact().await, ErrorKind::Misuse, &["commit_transaction"]);
    producer.commit_transaction().await.unwrap();
    assert_eq!(rig.committed(&rig.out(0)).await, ["a"]);
}

pub async fn a_dropped_producer_aborts(rig: Rig) {
    let producer =
        rig.owner_with("t", ProducerConfig::new().transaction_timeout(SECOND * 600)).await;
    begin_with(&producer, &rig.out(0), "a").await;
    drop(producer);
    assert_eq!(rig.committed(&rig.out(0)).await, NOTHING);
}

pub async fn a_transaction_that_times_out_is_aborted(rig: Rig) {
    let producer = rig.owner_with("t", ProducerConfig::new().transaction_timeout(SECOND * 5)).await;
    begin_with(&producer, &rig.out(0), "late").await;
    assert_eq!(rig.committed(&rig.out(0)).await, NOTHING);
    assert_says(producer.commit_transaction().await, ErrorKind::Fenced, &[]);
}
