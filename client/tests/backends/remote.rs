//! What holds only for a broker in another process.

use semel_client::*;

use crate::rig::*;

pub async fn commits_do_not_wait_for_the_linger(rig: Rig) {
    assert!(rig.client.is_remote());
    let config = ProducerConfig::new().transaction_timeout(SECOND * 900).linger(SECOND * 400);
    let producer = rig.owner_with("t", config).await;
    for offset in 0..20 {
        producer.transact(vec![(rig.out(0), buffer(&["v"]))], rig.claim(offset)).await.unwrap();
    }
    assert_eq!(rig.committed(&rig.out(0)).await.len(), 20);
}

pub async fn what_librdkafka_cannot_ask_is_unsupported(rig: Rig) {
    let kind = ErrorKind::Unsupported;
    assert_says(rig.admin.list_transactions().await, kind, &["semel command"]);
    assert_says(rig.admin.describe_producers(&rig.out(0)).await, kind, &["producers"]);
    assert_says(rig.admin.remove_static_member("g", "one").await, kind, &["static member"]);
    assert_says(rig.admin.describe_topic("a\0b").await, ErrorKind::Config, &["NUL"]);
    rig.client.close().await.unwrap();
    assert_says(rig.admin.describe_topic(&rig.name("in")).await, ErrorKind::Closed, &[]);
}

/// In each of these cases librdkafka would have the broker check nothing.
pub async fn a_member_needs_a_generation_and_an_offset(rig: Rig) {
    let (producer, at) = (rig.owner("t").await, rig.input(0));
    let transact = async |proof, offsets| {
        producer.transact(vec![(rig.out(0), buffer(&["v"]))], Some((proof, offsets))).await
    };
    let mut outsider = rig.client.consumer(rig.in_group()).await.unwrap();
    outsider.subscribe([at.topic()]).await.unwrap();
    let refused = transact(outsider.group_metadata().unwrap(), [(at.clone(), 1)].into()).await;
    assert_fails(refused, ErrorKind::Rebalanced, Action::Abort);

    let member = rig.client.join(rig.in_group(), at.topic()).await.unwrap();
    assigned(&member).await;
    let refused = transact(member.proof().unwrap(), Offsets::new()).await;
    assert_says(refused, ErrorKind::Misuse, &["needs an offset"]);
    let refused = transact(member.proof().unwrap(), [(at, -1)].into()).await;
    assert_says(refused, ErrorKind::Config, &["-1"]);
    assert_eq!(rig.committed(&rig.out(0)).await, NOTHING);
}

pub async fn a_timestamp_of_zero_does_not_become_the_present(rig: Rig) {
    let producer = rig.producer(ProducerConfig::new()).await;
    producer.send(record(&rig.out(0), "v").timestamp_ms(0)).await.unwrap();
    let mut consumer = rig.consumer(read_committed(), &[rig.out(0)]).await;
    assert_eq!(consumer.recv().await.unwrap().timestamp_ms, 1);
}
