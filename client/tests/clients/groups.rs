use std::time::Duration;

use futures::future::join_all;
use semel_client::testing::{Fault, Faults, Target};
use semel_client::*;
use tokio::time::{Instant, sleep, timeout_at};

use crate::rig::*;

const ASSIGNORS: [Assignor; 2] = [Assignor::CooperativeSticky, Assignor::Range];

fn config() -> ConsumerConfig {
    read_committed().group("g").session_timeout(SECOND * 10)
}

async fn member(client: &Client, config: ConsumerConfig) -> Consumer {
    let mut consumer = client.consumer(config).await.unwrap();
    consumer.subscribe(["in"]).await.unwrap();
    consumer
}

/// What the consumer is told within this time.
async fn story(consumer: &mut Consumer, time: Duration) -> String {
    let (until, mut told) = (Instant::now() + time, Vec::new());
    while let Ok(event) = timeout_at(until, consumer.next_event()).await {
        told.push(match event.unwrap() {
            ConsumerEvent::Record(record) => text(&record),
            change => format!("{change:?}"),
        });
    }
    told.join(" ")
}

/// The stories of consumers that all read for five seconds: half a session.
async fn stories<const N: usize>(consumers: [&mut Consumer; N]) -> Vec<String> {
    join_all(consumers.map(|consumer| story(consumer, SECOND * 5))).await
}

/// The only member, once it has every partition.
async fn founder(client: &Client, config: ConsumerConfig) -> Consumer {
    let mut consumer = member(client, config).await;
    let event = consumer.next_event().await.unwrap();
    assert_eq!(format!("{event:?}"), "Assigned([in-0, in-1, in-2])");
    consumer
}

/// Cuts a client off from its group until the faults are cleared.
fn silence(faults: &Faults) {
    for target in [Target::Heartbeat, Target::Group] {
        (0..1_000).for_each(|_| faults.inject(target, Fault::LoseRequest));
    }
}

#[tokio::test(start_paused = true)]
async fn a_cooperative_rebalance_takes_only_what_moves() {
    let rig = Rig::new().await;
    let mut one = founder(&rig.client, config()).await;
    one.pause(&[input(0)]).unwrap();
    rig.fill(&input(0), &["held"]).await;
    let mut two = member(&rig.client, config()).await;
    assert_eq!(stories([&mut one, &mut two]).await, ["Revoked([in-2])", "Assigned([in-2])"]);

    two.close().await.unwrap();
    one.resume(&[input(0)]).unwrap();
    assert_eq!(stories([&mut one]).await, ["held Assigned([in-2])"]);
}

#[tokio::test(start_paused = true)]
async fn a_range_rebalance_takes_everything_and_orders_static_members_by_name() {
    let rig = Rig::new().await;
    let named = |name| config().assignor(Assignor::Range).instance_id(name);
    let mut b = founder(&rig.client, named("b")).await;
    let mut a = member(&rig.client, named("a")).await;
    assert_eq!(
        stories([&mut a, &mut b]).await,
        ["Assigned([in-0, in-1])", "Revoked([in-0, in-1, in-2]) Assigned([in-2])"]
    );
}

#[tokio::test(start_paused = true)]
async fn the_next_owner_waits_for_a_commit_made_on_revocation() {
    for assignor in ASSIGNORS {
        let (rig, config) = (Rig::new().await, config().assignor(assignor));
        let mut one = founder(&rig.client, config.clone().instance_id("first")).await;
        rig.fill(&input(2), &["done", "left"]).await;
        assert_eq!(text(&one.recv().await.unwrap()), "done");
        one.pause(&[input(2)]).unwrap();
        let mut two = member(&rig.client, config).await;
        let hand_over = async {
            assert!(matches!(one.next_event().await.unwrap(), ConsumerEvent::Revoked(_)));
            // Longer than its session, which heartbeats keep alive meanwhile.
            sleep(SECOND * 20).await;
            one.commit().await.unwrap();
            story(&mut one, SECOND * 5).await
        };
        assert_eq!(
            tokio::join!(hand_over, story(&mut two, SECOND * 30)).1,
            "Assigned([in-2]) left"
        );
    }
}

#[tokio::test(start_paused = true)]
async fn a_commit_outlasts_a_generation_that_forms_under_it() {
    let rig = Rig::new().await;
    let mut one = founder(&rig.client, config()).await;
    let mut two = member(&rig.direct, config()).await;
    rig.faults.inject(Target::Group, Fault::DelayReply(SECOND * 7));
    stories([&mut one, &mut two]).await;
    assert_eq!(rig.state().await, GroupState::CompletingRebalance);
    one.commit().await.unwrap();
    assert_eq!(rig.direct.admin().group_offsets("g").await.unwrap().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn a_silent_member_loses_its_partitions_when_its_session_ends_and_comes_back() {
    let rig = Rig::new().await;
    let mut one = founder(&rig.client, config()).await;
    silence(&rig.faults);
    let mut two = member(&rig.direct, config()).await;
    let both =
        async |one: &mut _, two: &mut _, time| tokio::join!(story(one, time), story(two, time));
    assert_eq!(both(&mut one, &mut two, SECOND * 9).await, ("".into(), "".into()));
    let told = both(&mut one, &mut two, SECOND * 2).await;
    assert_eq!(told, ("Lost([in-0, in-1, in-2])".into(), "Assigned([in-0, in-1, in-2])".into()));
    let late = one.commit_offsets([(input(0), 5)].into()).await;
    assert_eq!(failure(late).0, ErrorKind::Rebalanced);

    rig.faults.clear();
    assert_eq!(stories([&mut one, &mut two]).await, ["Assigned([in-2])", "Revoked([in-2])"]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_stops_reading_leaves_and_one_that_waits_for_records_stays() {
    let rig = Rig::new().await;
    let mut one = founder(&rig.client, config().max_poll_interval(SECOND * 30)).await;
    assert_eq!(story(&mut one, SECOND * 200).await, "");
    sleep(SECOND * 28).await;
    assert_eq!(rig.state().await, GroupState::Stable);
    sleep(SECOND * 5).await;
    assert_eq!(rig.state().await, GroupState::Empty);
    let told = story(&mut one, SECOND).await;
    assert_eq!(told, "Lost([in-0, in-1, in-2]) Assigned([in-0, in-1, in-2])");
}

#[tokio::test(start_paused = true)]
async fn a_dropped_member_leaves_at_once() {
    let rig = Rig::new().await;
    drop(founder(&rig.client, config()).await);
    sleep(MS).await;
    assert_eq!(rig.state().await, GroupState::Empty);
}

#[tokio::test(start_paused = true)]
async fn a_static_member_restarts_without_a_rebalance_and_fences_its_past_self() {
    let rig = Rig::new().await;
    let named = |name| config().assignor(Assignor::Range).instance_id(name);
    let mut a = founder(&rig.client, named("a")).await;
    let mut b = member(&rig.client, named("b")).await;
    stories([&mut a, &mut b]).await;

    a.close().await.unwrap();
    let mut a = member(&rig.client, named("a")).await;
    assert_eq!(stories([&mut a, &mut b]).await, ["Assigned([in-0, in-1])", ""]);

    let (mut zombie, mut b) = (b, member(&rig.client, named("b")).await);
    assert_eq!(stories([&mut a, &mut b]).await, ["", "Assigned([in-2])"]);
    assert_eq!(failure(zombie.commit().await).0, ErrorKind::Rebalanced);
    assert_eq!(failure(zombie.recv().await), (ErrorKind::Fenced, Action::Fenced));
    zombie.unsubscribe().await.unwrap();
    assert_eq!(stories([&mut a, &mut b]).await, ["", ""]);

    b.unsubscribe().await.unwrap();
    assert_eq!(stories([&mut a]).await, ["Revoked([in-0, in-1]) Assigned([in-0, in-1, in-2])"]);
}

#[tokio::test(start_paused = true)]
async fn a_partition_is_not_orphaned_by_a_static_member_that_restarts_while_giving_it_up() {
    let rig = Rig::new().await;
    let mut a = founder(&rig.client, config().instance_id("a")).await;
    let mut two = member(&rig.client, config()).await;
    let revoked = tokio::select! {
        event = a.next_event() => event.unwrap(),
        _ = two.recv() => unreachable!("there are no records"),
    };
    assert!(matches!(revoked, ConsumerEvent::Revoked(_)));
    drop(a);
    let mut a = member(&rig.client, config().instance_id("a")).await;
    assert_eq!(stories([&mut a, &mut two]).await, ["Assigned([in-0, in-1])", "Assigned([in-2])"]);
}

#[tokio::test(start_paused = true)]
async fn a_member_that_was_left_out_of_a_generation_keeps_no_position() {
    let rig = Rig::new().await;
    let hasty = || config().max_poll_interval(SECOND * 2).session_timeout(SECOND * 60);
    let mut a = founder(&rig.client, hasty().instance_id("a")).await;
    // Its join comes after the rebalance has given up on it, and before it is dropped.
    rig.faults.inject(Target::Group, Fault::DelayRequest(SECOND * 2));
    let mut two = member(&rig.direct, hasty()).await;
    let told = tokio::join!(story(&mut a, SECOND * 15), story(&mut two, SECOND * 15));
    assert!(told.1.starts_with("Assigned("), "{told:?}");
    assert!(told.0.starts_with("Lost([in-0, in-1, in-2])"), "{told:?}");
    assert_eq!(a.assignment().len() + two.assignment().len(), 3);
}

#[tokio::test(start_paused = true)]
async fn new_topics_and_partitions_are_picked_up() {
    let rig = Rig::new().await;
    let mut consumer = rig.client.consumer(config()).await.unwrap();
    consumer.subscribe(["later"]).await.unwrap();
    assert_eq!(stories([&mut consumer]).await, [""]);
    rig.direct.admin().create_topic(NewTopic::new("later")).await.unwrap();
    assert_eq!(stories([&mut consumer]).await, ["Assigned([later-0])"]);
    rig.direct.admin().grow_topic("later", 2).await.unwrap();
    rig.fill(&TopicPartition::new("later", 1), &["new"]).await;
    assert_eq!(stories([&mut consumer]).await, ["Assigned([later-1]) new"]);
}

#[tokio::test(start_paused = true)]
async fn a_zombies_transaction_is_refused_whatever_offsets_it_still_has() {
    for knows_it in [false, true] {
        let rig = Rig::new().await;
        rig.fill(&input(0), &["a"]).await;
        let (producer, mut zombie) = (rig.owner("t").await, founder(&rig.client, config()).await);
        begin_with(&producer, &out(0), &text(&zombie.recv().await.unwrap())).await;
        let (mut group, mut offsets) = (zombie.group_metadata().unwrap(), zombie.positions());
        silence(&rig.faults);
        let mut heir = member(&rig.direct, config()).await;
        assert_eq!(story(&mut heir, SECOND * 15).await, "Assigned([in-0, in-1, in-2]) a");
        if knows_it {
            (group, offsets) = (zombie.group_metadata().unwrap(), Offsets::new());
        }

        producer.send_offsets(group, offsets).await.unwrap();
        let refused = (ErrorKind::Rebalanced, Action::Abort);
        assert_eq!(failure(producer.commit_transaction().await), refused);
        producer.abort_transaction().await.unwrap();
        assert_eq!(rig.committed(&out(0)).await, NOTHING);
        assert_eq!(rig.direct.admin().group_offsets("g").await.unwrap(), Offsets::new());
    }
}

#[tokio::test(start_paused = true)]
async fn a_transaction_whose_input_was_handed_over_meanwhile_cannot_commit() {
    let rig = Rig::new().await;
    rig.fill(&input(2), &["moves"]).await;
    let (producer, mut one) = (rig.owner("t").await, founder(&rig.client, config()).await);
    begin_with(&producer, &out(0), &text(&one.recv().await.unwrap())).await;
    rig.fill(&input(0), &["stays"]).await;
    let mut two = member(&rig.client, config()).await;
    let told = stories([&mut one, &mut two]).await;
    assert_eq!(told, ["stays Revoked([in-2])", "Assigned([in-2]) moves"]);

    let refused = (ErrorKind::Rebalanced, Action::Abort);
    let sent = producer.send_offsets(one.group_metadata().unwrap(), one.positions()).await;
    assert_eq!((failure(sent), failure(producer.commit_transaction().await)), (refused, refused));
    producer.abort_transaction().await.unwrap();
    one.rewind().await.unwrap();

    begin_with(&producer, &out(0), &text(&one.recv().await.unwrap())).await;
    producer.send_offsets(one.group_metadata().unwrap(), one.positions()).await.unwrap();
    producer.commit_transaction().await.unwrap();
    assert_eq!(rig.committed(&out(0)).await, ["stays"]);
}

#[tokio::test(start_paused = true)]
async fn a_partition_waits_for_its_last_owners_transaction_while_the_others_flow() {
    let rig = Rig::new().await;
    rig.fill(&input(2), &["done", "left"]).await;
    let (producer, mut one) = (rig.owner("t").await, founder(&rig.client, config()).await);
    let mut two = member(&rig.client, config()).await;
    stories([&mut one, &mut two]).await;
    producer.begin_transaction().unwrap();
    producer.send_offsets(two.group_metadata().unwrap(), [(input(2), 1)].into()).await.unwrap();
    send(&producer, &out(0), "done").await.await.unwrap();
    two.close().await.unwrap();

    assert_eq!(stories([&mut one]).await, [""]);
    rig.fill(&input(0), &["flows"]).await;
    assert_eq!(stories([&mut one]).await, ["flows"]);
    producer.commit_transaction().await.unwrap();
    assert_eq!(stories([&mut one]).await, ["Assigned([in-2]) left"]);
}

#[tokio::test(start_paused = true)]
async fn misuse_and_bad_settings_say_what_to_do() {
    let rig = Rig::new().await;
    let mut loner = rig.client.consumer(ConsumerConfig::new()).await.unwrap();
    assert_says(loner.subscribe(["in"]).await, ErrorKind::Misuse, &["group"]);
    let mut one = founder(&rig.client, config()).await;
    assert_says(one.subscribe(NOTHING).await, ErrorKind::Config, &["topics"]);
    assert_says(one.subscribe(["x".repeat(70_000)]).await, ErrorKind::Config, &["249"]);
    assert_says(one.assign([input(0)]).await, ErrorKind::Misuse, &["unsubscribe"]);

    let mut other = member(&rig.client, config().assignor(Assignor::Range)).await;
    assert_says(other.recv().await, ErrorKind::Config, &["cooperative-sticky"]);
    let outsider = rig.consumer(config(), &[input(0)]).await;
    assert_says(outsider.commit().await, ErrorKind::Rebalanced, &["has members"]);

    for (bad, setting) in [
        (ConsumerConfig::new().instance_id("a"), "group"),
        (config().instance_id(""), "instance_id"),
        (config().session_timeout(Duration::MAX), "session_timeout"),
        (config().heartbeat_interval(SECOND * 10), "heartbeat_interval"),
        (config().heartbeat_interval(Duration::ZERO), "heartbeat_interval"),
        (config().max_poll_interval(MS), "max_poll_interval"),
    ] {
        assert_says(rig.client.consumer(bad).await, ErrorKind::Config, &[setting]);
    }
    rig.direct.close().await.unwrap();
    assert_eq!(failure(one.recv().await).0, ErrorKind::Closed);
}

#[tokio::test(start_paused = true)]
async fn an_operator_sees_a_group_and_changes_it_only_when_it_is_idle() {
    let rig = Rig::new().await;
    let admin = rig.client.admin();
    assert_says(admin.describe_group("g").await, ErrorKind::UnknownGroup, &["\"g\""]);
    admin.set_group_offsets("g", [(input(0), 0), (out(0), 0)].into()).await.unwrap();
    let a = founder(&rig.client, config().instance_id("a")).await;
    let listed = admin.list_groups().await.unwrap();
    assert_eq!((listed.len(), &*listed[0].name, listed[0].state), (1, "g", GroupState::Stable));
    let GroupInfo { assignor, members, .. } = admin.describe_group("g").await.unwrap();
    assert_eq!(assignor.as_deref(), Some("cooperative-sticky"));
    assert_eq!(members[0].instance_id.as_deref(), Some("a"));
    assert_eq!(members[0].partitions, a.assignment());

    let in_use = |result| assert_says(result, ErrorKind::GroupInUse, &["stop"]);
    in_use(admin.delete_group("g").await);
    in_use(admin.set_group_offsets("g", [(input(0), 9)].into()).await);
    in_use(admin.delete_group_offsets("g", &[input(0), out(0)]).await);
    assert_eq!(admin.group_offsets("g").await.unwrap(), [(input(0), 0)].into());

    a.close().await.unwrap();
    assert_says(admin.remove_static_member("g", "b").await, ErrorKind::Config, &["\"b\""]);
    admin.remove_static_member("g", "a").await.unwrap();
    admin.delete_group("g").await.unwrap();
    assert_eq!(admin.list_groups().await.unwrap(), []);
}
