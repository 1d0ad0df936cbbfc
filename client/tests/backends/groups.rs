//! Members of groups.

use semel_client::*;
use tokio::time::timeout;

use crate::rig::*;

pub async fn subscribers_share_partitions_and_commit_when_revoked(rig: Rig) {
    for number in 0..3 {
        rig.fill(&rig.input(number), &["old"]).await;
    }
    for assignor in [Assignor::CooperativeSticky, Assignor::Range] {
        let config = rig.in_group().group(rig.name(&format!("{assignor:?}"))).assignor(assignor);
        let mut consumers = Vec::new();
        for _ in 0..2 {
            let mut consumer = rig.client.consumer(config.clone()).await.unwrap();
            consumer.subscribe([rig.name("in")]).await.unwrap();
            consumers.push(consumer);
        }
        for _ in 0..3 {
            consumers[0].recv().await.unwrap();
        }
        let sizes =
            |all: &[Consumer]| all.iter().map(|it| it.assignment().len()).collect::<Vec<_>>();
        while !matches!(sizes(&consumers)[..], [1, 2] | [2, 1]) {
            for consumer in &mut consumers {
                match timeout(MS * 10, consumer.next_event()).await.map(Result::unwrap) {
                    Ok(ConsumerEvent::Revoked(_)) => consumer.commit().await.unwrap(),
                    Ok(ConsumerEvent::Assigned(_)) | Err(_) => {}
                    Ok(event) => panic!("{event:?}"),
                }
            }
        }
        let mut shared: Vec<_> = consumers.iter().flat_map(Consumer::assignment).collect();
        shared.sort();
        assert_eq!(shared, [0, 1, 2].map(|number| rig.input(number)));
        assert!(consumers[1].positions().iter().all(|(_, position)| position == 1));

        consumers.remove(0).close().await.unwrap();
        while consumers[0].assignment().len() < 3 {
            consumers[0].next_event().await.unwrap();
        }
    }
}

pub async fn a_consumer_that_stops_reading_loses_its_partitions(rig: Rig) {
    rig.fill(&rig.input(0), &["a"]).await;
    let mut consumer =
        rig.client.consumer(rig.in_group().max_poll_interval(SECOND * 2)).await.unwrap();
    consumer.subscribe([rig.name("in")]).await.unwrap();
    consumer.recv().await.unwrap();
    // Waiting for a record counts as reading.
    assert!(timeout(SECOND * 4, consumer.next_event()).await.is_err());
    until(async || rig.admin.describe_group(&rig.group()).await.unwrap().members.is_empty()).await;

    assert_says(consumer.commit().await, ErrorKind::Rebalanced, &[]);
    let claim = (consumer.group_metadata().unwrap(), consumer.positions());
    let writes = vec![(rig.out(0), buffer(&["zombie"]))];
    let refused = rig.owner("t").await.transact(writes, Some(claim)).await;
    assert_fails(refused, ErrorKind::Rebalanced, Action::Abort);
    assert!(
        matches!(consumer.next_event().await.unwrap(), ConsumerEvent::Lost(all) if all.len() == 3)
    );
    assert_eq!(text(&consumer.recv().await.unwrap()), "a");
}

/// A member's next change, while another hears of none.
async fn next_for(member: &Member, other: &Member) -> MemberChange {
    tokio::select! {
        change = change(member) => change,
        change = change(other) => panic!("{change:?}"),
    }
}

async fn transact_as(
    rig: &Rig,
    producer: &Producer,
    proof: GroupMetadata,
    value: &str,
) -> Result<(), Error> {
    let claim = (proof, [(rig.input(0), 1)].into());
    producer.transact(vec![(rig.out(0), buffer(&[value]))], Some(claim)).await.map(drop)
}

pub async fn only_moving_partitions_are_revoked_and_old_proofs_are_refused(rig: Rig) {
    let (producer, topic) = (rig.owner("t").await, &rig.name("in"));
    let first = rig.client.join(rig.in_group().instance_id("first"), topic).await.unwrap();
    assert_eq!(assigned(&first).await, [0, 1, 2]);
    let old = first.proof().unwrap();
    transact_as(&rig, &producer, old.clone(), "alone").await.unwrap();

    let second = rig.client.join(rig.in_group().instance_id("second"), topic).await.unwrap();
    let MemberChange::Revoked(moving, release) = next_for(&first, &second).await else {
        panic!("nothing was revoked")
    };
    assert_eq!(moving.len(), 1);
    let refused = transact_as(&rig, &producer, old, "stale").await;
    assert_fails(refused, ErrorKind::Rebalanced, Action::Abort);
    transact_as(&rig, &producer, first.proof().unwrap(), "leaving").await.unwrap();
    assert!(timeout(MS * 300, change(&second)).await.is_err());
    drop(release);
    let gained = next_for(&second, &first).await;
    assert!(matches!(gained, MemberChange::Assigned(all) if all == moving));
    transact_as(&rig, &producer, second.proof().unwrap(), "arrived").await.unwrap();

    second.leave().await.unwrap();
    assert_eq!(assigned(&first).await, moving);
    assert_eq!(rig.committed(&rig.out(0)).await, ["alone", "leaving", "arrived"]);
}

pub async fn a_member_that_has_left_cannot_commit(rig: Rig) {
    let member = rig.client.join(rig.in_group(), &rig.name("in")).await.unwrap();
    assigned(&member).await;
    let (proof, producer) = (member.proof().unwrap(), rig.owner("t").await);
    member.leave().await.unwrap();
    // With offsets alone, as in a round of timers that wrote nothing.
    let refused = producer.transact(Vec::new(), Some((proof, [(rig.input(0), 1)].into()))).await;
    assert_fails(refused, ErrorKind::Rebalanced, Action::Abort);
    assert_eq!(rig.admin.group_offsets(&rig.group()).await.unwrap(), Offsets::new());
}

pub async fn a_static_member_returns_at_once_and_fences_its_past_self(rig: Rig) {
    let config = rig.in_group().instance_id("one").session_timeout(SECOND * 600);
    let (topic, producer) = (&rig.name("in"), rig.owner("t").await);
    let past = rig.client.join(config.clone(), topic).await.unwrap();
    assigned(&past).await;
    let proof = past.proof().unwrap();

    let present = rig.client.join(config, topic).await.unwrap();
    assert_eq!(assigned(&present).await, [0, 1, 2]);
    let refused = transact_as(&rig, &producer, proof, "past").await;
    assert_fails(refused, ErrorKind::Rebalanced, Action::Abort);
    transact_as(&rig, &producer, present.proof().unwrap(), "present").await.unwrap();
    until(async || past.take_change().is_err()).await;
    assert_fails(past.take_change(), ErrorKind::Fenced, Action::Fenced);
    assert_eq!(rig.committed(&rig.out(0)).await, ["present"]);
}
