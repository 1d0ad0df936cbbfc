//! How partitions pass from one member to another.

use semel_broker::api::*;

use super::support::*;

#[test]
fn a_partition_moves_only_once_its_owner_has_given_it_up() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.mid_move();
    assert_eq!((a.beat(&rig), b.beat(&rig)), (vec![0], vec![]));
    a.hear(rig.send(a.bare()).unwrap());
    let waiting = rig.send(b.full()).unwrap();
    assert_eq!((waiting.assignment, waiting.interval), (Some([].into()), SECOND / 5));
    let group = rig.consumers().unwrap();
    assert_eq!((group.state, group.assignor), (GroupState::Reconciling, "uniform"));
    assert_eq!(
        (group.members[1].assignment.len(), &*group.members[1].target[0].partitions),
        (0, &[1][..])
    );

    assert_eq!((a.comply(&rig), b.beat(&rig)), (vec![0], vec![1]));
    assert_eq!(rig.group().state, GroupState::Stable);
    let files = rig.disk.files();
    let idle = rig.send(b.bare()).unwrap();
    assert_eq!((idle.epoch, idle.assignment, idle.interval), (b.epoch, None, SECOND));
    assert!(rig.disk.files() == files, "a heartbeat that changes nothing writes nothing");

    assert_eq!((a.leave(&rig, -1), a.leave(&rig, -1)), (0, 25));
    assert_eq!((rig.group().state, b.beat(&rig)), (GroupState::Assigning, vec![0, 1]));
}

#[test]
fn a_lost_answer_is_given_again_and_any_other_epoch_is_fenced() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.mid_move();
    a.comply(&rig);
    let lost = rig.send(b.bare()).unwrap();
    assert!(lost.epoch > b.epoch);
    assert_eq!(rig.send(b.bare()).unwrap(), lost);
    for epoch in [b.epoch - 1, lost.epoch + 1] {
        assert_eq!(code(rig.send(ConsumerHeartbeatRequest { epoch, ..b.full() })), 110);
    }
    let claims_more = ConsumerHeartbeatRequest { owned: Some(a.owned.clone()), ..b.bare() };
    assert_eq!((code(rig.send(claims_more)), b.beat(&rig)), (110, vec![1]));
}

#[test]
fn a_heartbeat_from_before_a_member_got_a_partition_does_not_release_it() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.mid_move();
    let (join, empty_handed) = (Consumer::new("b").full(), b.full());
    rig.settle([&mut a, &mut b]);
    b.topics.clear();
    assert_eq!(b.beat(&rig), NONE);
    for late in [empty_handed, ConsumerHeartbeatRequest { topics: Some([].into()), ..join }] {
        rig.send(ConsumerHeartbeatRequest { topics: Some([].into()), ..late }).unwrap();
        b.hear(rig.send(b.bare()).unwrap());
        b.hear(rig.send(b.bare()).unwrap());
        assert_eq!(a.beat(&rig), [0]);
    }
    assert_eq!((b.comply(&rig), a.beat(&rig)), (vec![], vec![0, 1]));
}

#[test]
fn a_late_join_does_not_void_the_one_report_of_a_release() {
    let rig = Rig::new();
    let (mut a, mut b) = rig.mid_move();
    assert!(rig.send(Consumer::new("a").full()).unwrap().epoch > a.epoch);
    assert_eq!((a.comply(&rig), b.beat(&rig)), (vec![0], vec![1]));
}

#[test]
fn a_member_that_starts_again_need_not_report_what_it_no_longer_knows_of() {
    let rig = Rig::new();
    let ((_, mut b), mut a) = (rig.mid_move(), Consumer::new("a"));
    assert_eq!(a.beat(&rig), [0]);
    rig.send(a.bare()).unwrap();
    assert_eq!(b.beat(&rig), [1]);
}

#[test]
fn a_member_is_dropped_if_it_is_silent_or_keeps_a_partition_too_long() {
    for (is_silent, patience) in [(true, SESSION), (false, REBALANCE)] {
        let rig = Rig::new();
        let (mut a, mut b) = rig.mid_move();
        for _ in 0..patience.as_secs() {
            assert_eq!(b.beat(&rig), NONE);
            assert!(is_silent || a.beat(&rig) == [0]);
            rig.pass(SECOND);
        }
        assert_eq!((b.beat(&rig), code(rig.send(a.full()))), (vec![0, 1], 25));
    }
}

#[test]
fn the_assignment_follows_topics_that_are_created_grown_and_made_anew() {
    let (rig, mut a) = (Rig::new(), Consumer { topics: vec!["later"], ..Consumer::new("a") });
    assert_eq!(a.beat(&rig), NONE);
    rig.create("later", 1, TopicConfig::default()).unwrap();
    assert_eq!(a.beat(&rig), [0]);
    a.topics = vec![TOPIC];
    assert_eq!((a.beat(&rig), a.comply(&rig)), (vec![], vec![0, 1]));
    rig.grow(3);
    assert_eq!(a.beat(&rig), [0, 1, 2]);
    rig.call(DeleteTopicRequest { name: TOPIC.into() }).unwrap();
    let anew = rig.create(TOPIC, 3, TopicConfig::default()).unwrap();
    assert_eq!((a.beat(&rig), a.comply(&rig)), (vec![], vec![0, 1, 2]));
    assert!(a.told.iter().all(|it| it.topic == anew.incarnation));
}

#[test]
fn range_gives_a_member_the_same_numbers_of_each_topic() {
    let rig = Rig::new();
    rig.grow(5);
    rig.create("u", 5, TopicConfig::default()).unwrap();
    let ranged = |it| Consumer { topics: vec![TOPIC, "u"], assignor: Some("range".into()), ..it };
    let (mut a, mut z) = (ranged(Consumer::new("a")), ranged(Consumer::named("z", "static")));
    assert_eq!(rig.settle([&mut a, &mut z]), [vec![3, 4, 3, 4], vec![0, 1, 2, 0, 1, 2]]);
    assert_eq!(rig.consumers().unwrap().assignor, "range");
    a.assignor = Some("uniform".into());
    assert_eq!(rig.settle([&mut a, &mut z]).map(|it| it.len()), [5, 5]);
}

#[test]
fn a_group_is_listed_described_and_deleted_like_any_other() {
    let (rig, mut a) = (Rig::new(), Consumer::new("a"));
    a.beat(&rig);
    let listed = rig.call(ListGroupsRequest).unwrap().remove(0);
    assert_eq!((listed.kind, listed.state), (GroupKind::Consumer, GroupState::Stable));
    assert_eq!(numbers_in(&rig.group().members[0].assignment), [0, 1]);
    assert_eq!(rig.commit_as(&a.member(), partition(0)), 0);
    let delete = DeleteGroupRequest { group: GROUP.into() };
    let forget = DeleteOffsetsRequest { group: GROUP.into(), partitions: vec![partition(0)] };
    assert_eq!(code(rig.call(forget).unwrap().partitions.remove(0)), 86);
    assert_eq!((code(rig.call(delete.clone())), a.leave(&rig, -1)), (68, 0));
    assert_eq!(rig.consumers().unwrap().state, GroupState::Empty);
    rig.call(delete).unwrap();
    assert_eq!((code(rig.consumers()), rig.group_offset(true)), (69, Ok(None)));
    assert_eq!(code(rig.send(a.full())), 25);
}

#[test]
fn only_a_group_without_members_expires() {
    let rig = Rig::with(config().group_expiry(60 * SECOND), TopicConfig::default());
    let mut a = Consumer::new("a");
    for _ in 0..30 {
        assert_eq!(a.beat(&rig), [0, 1]);
        rig.pass(30 * SECOND);
    }
    rig.pass(SESSION);
    assert_eq!(rig.group().state, GroupState::Empty);
    rig.pass(120 * SECOND);
    assert_eq!(rig.call(ListGroupsRequest), Ok(vec![]));
}
