//! A group that changes protocol while it runs.

use bytes::Bytes;
use semel_broker::api::*;

use super::support::*;
use crate::groups::sync;

/// The only member of a classic group.
fn lead(rig: &Rig, join: JoinGroupRequest, assignment: Bytes) -> GroupMember {
    let member = rig.park(join).joined().member;
    let assignments = vec![(member.member_id.clone(), assignment)];
    rig.call(SyncGroupRequest { assignments, ..sync(&member, &[]) }).unwrap();
    member
}

/// Joins again, and gives the member's new partitions.
fn rejoin(rig: &Rig, member: &mut GroupMember, owned: &[i32]) -> Vec<i32> {
    let joined = rig.park(classic_join(Some(member), owned)).joined();
    assert_eq!((&*joined.leader, &*joined.protocol), ("", "range"));
    *member = joined.member;
    rig.classic_sync(member).unwrap()
}

#[test]
fn a_group_changes_protocol_and_back_and_no_offset_of_an_owner_is_refused() {
    for how in RESTARTS {
        let (mut rig, mut new) = (Rig::new(), Consumer::new("new"));
        let mut old = lead(&rig, classic_join(None, &[]), classic_assignment(&[0, 1]));
        assert_eq!((code(rig.consumers()), new.beat(&rig)), (69, vec![]));
        rig.restart(how);
        assert_eq!((rig.beat(&old), rig.commit_as(&old, partition(1))), (27, 0));
        assert_eq!((rejoin(&rig, &mut old, &[0, 1]), new.beat(&rig)), (vec![0], vec![]));
        let early = old.clone();
        assert_eq!((rejoin(&rig, &mut old, &[0]), new.beat(&rig)), (vec![0], vec![1]));
        assert_eq!((rig.beat(&old), rig.commit_as(&early, partition(1))), (0, 22));
        let kinds = rig.consumers().unwrap().members.into_iter().map(|it| it.is_classic);
        assert_eq!(Vec::from_iter(kinds), [true, false]);

        assert_eq!((new.leave(&rig, -1), rig.beat(&old)), (0, 27));
        assert_eq!((rejoin(&rig, &mut old, &[0]), rig.beat(&old)), (vec![0, 1], 0));
        rig.restart(how);
        assert_eq!((rig.group().kind, code(rig.consumers())), (GroupKind::Classic, 69));
        assert_eq!((rig.beat(&old), rig.commit_as(&old, partition(1))), (27, 0));
        let joined = rig.park(classic_join(Some(&old), &[0, 1])).joined();
        assert_eq!((joined.leader, joined.member.generation), (old.member_id, old.generation + 1));
    }
}

#[test]
fn what_a_cooperative_member_reads_through_a_rebalance_stays_its_own() {
    let (rig, mut new) = (Rig::new(), Consumer::new("new"));
    let old = lead(&rig, classic_join(None, &[]), classic_assignment(&[0, 1]));
    let second = rig.park(classic_join(None, &[]));
    let mut old = rig.park(classic_join(Some(&old), &[0, 1])).joined().member;
    let second = second.joined().member;
    let waiting = rig.park(sync(&second, &[]));
    assert_eq!((new.beat(&rig), code(waiting.answer())), (vec![], 27));
    assert_eq!((code(rig.classic_sync(&old)), rig.leave(&second), new.beat(&rig)), (27, 0, vec![]));
    // An eager member gives up everything before it joins, so one round is enough.
    assert_eq!((rejoin(&rig, &mut old, &[]), new.beat(&rig)), (vec![0], vec![1]));
}

#[test]
fn a_classic_member_joins_waits_for_its_share_and_is_dropped_if_it_ignores_the_call() {
    let (rig, mut new) = (Rig::new(), Consumer::new("new"));
    new.beat(&rig);
    let first = JoinGroupRequest { require_member_id: true, ..classic_join(None, &[]) };
    let Ok(JoinGroupResponse::MemberIdRequired(member_id)) = rig.call(first) else { panic!() };
    let mut old = GroupMember { member_id, generation: -1, instance_id: None };
    assert_eq!((rejoin(&rig, &mut old, &[]), rig.beat(&old)), (vec![], 0));
    assert_eq!((new.beat(&rig), new.comply(&rig)), (vec![0], vec![0]));
    for _ in 0..2 {
        assert_eq!((rig.beat(&old), new.beat(&rig)), (27, vec![0]));
        rig.pass(REBALANCE / 2);
    }
    assert_eq!((rig.beat(&old), new.beat(&rig)), (25, vec![0, 1]));
    assert_eq!(code(rig.call(classic_join(Some(&old), &[1]))), 25);
}

#[test]
fn a_static_member_can_come_back_with_the_other_protocol() {
    let (rig, mut new) = (Rig::new(), Consumer::named("new", "only"));
    let named = JoinGroupRequest { instance_id: Some("only".into()), ..classic_join(None, &[]) };
    let old = lead(&rig, named.clone(), classic_assignment(&[0, 1]));
    assert_eq!((new.beat(&rig), rig.beat(&old)), (vec![0, 1], 82));
    let back = rig.park(named).joined().member;
    assert_eq!((rig.classic_sync(&back), code(rig.send(new.full()))), (Ok(vec![0, 1]), 82));
    assert_eq!((rig.beat(&back), rig.group().kind), (0, GroupKind::Classic));
}

#[test]
fn a_group_whose_members_the_broker_could_not_lead_keeps_its_protocol() {
    let connect = JoinGroupRequest { protocol_type: "connect".into(), ..classic_join(None, &[]) };
    let mut streams = classic_join(None, &[]);
    streams.protocols[0].0 = "stream".into();
    let with_user_data = Bytes::from_static(b"\0\0\0\0\0\0\0\0\0\x01x");
    for (join, assignment) in
        [(connect.clone(), classic_assignment(&[0])), (streams, with_user_data)]
    {
        let (rig, mut new) = (Rig::new(), Consumer::new("new"));
        let old = lead(&rig, join, assignment);
        assert_eq!((code(rig.send(new.full())), rig.beat(&old), rig.leave(&old)), (69, 0, 0));
        // An empty group goes to whoever comes first.
        assert_eq!((new.beat(&rig), code(rig.call(connect.clone()))), (vec![0, 1], 23));
        new.leave(&rig, -1);
        assert!(rig.park(connect.clone()).joined().member.generation > new.epoch);
    }
}

#[test]
fn a_classic_member_cannot_commit_what_it_released_in_its_second_step() {
    let (rig, mut a, mut b) = (Rig::new(), Consumer::new("a"), Consumer::new("b"));
    rig.grow(6);
    let all = Vec::from_iter(0..6);
    let mut old = lead(&rig, classic_join(None, &[]), classic_assignment(&all));
    a.beat(&rig);
    let half = rejoin(&rig, &mut old, &all);
    b.beat(&rig);
    // This releases three partitions, reaches the group's epoch, and learns of one more to release.
    let third = rejoin(&rig, &mut old, &half);
    let (early, moved) = (old.clone(), *half.iter().find(|it| !third.contains(it)).unwrap());
    assert_eq!(rejoin(&rig, &mut old, &third), third);
    assert!(rig.settle([&mut a, &mut b]).concat().contains(&moved));
    assert_eq!(rig.commit_as(&early, partition(moved)), 22);
    assert_eq!((rig.commit_as(&early, partition(third[0])), rig.beat(&old)), (0, 0));
}

#[test]
fn a_custom_assignor_never_shares_a_group_with_the_consumer_protocol() {
    let (rig, mut new) = (Rig::new(), Consumer::new("new"));
    let mut streams = classic_join(None, &[]);
    streams.protocols[0].0 = "stream".into();
    // In the middle of a rebalance, no assignment shows what kind of member it is.
    let old = rig.park(streams.clone()).joined().member;
    assert_eq!((code(rig.send(new.full())), rig.leave(&old)), (69, 0));
    assert_eq!((new.beat(&rig), code(rig.call(streams))), (vec![0, 1], 23));
}

#[test]
fn lists_that_no_group_could_keep_are_not_read() {
    let naming = |topics: usize| {
        let (count, names) = ((topics as i32).to_be_bytes(), b"\0\x01t".repeat(topics));
        let subscription = [b"\0\0", &count[..], &names, b"\xff\xff\xff\xff"].concat();
        let protocols = vec![("range".into(), subscription.into())];
        JoinGroupRequest { protocols, ..classic_join(None, &[]) }
    };
    let (rig, mut new) = (Rig::new(), Consumer::new("new"));
    let old = rig.park(naming(800_000)).joined().member;
    assert_eq!((code(rig.send(new.full())), rig.leave(&old)), (81, 0));
    assert_eq!((new.beat(&rig), code(rig.call(naming(100_000)))), (vec![0, 1], 81));
    rig.call(naming(1_000)).unwrap();
}

#[test]
fn a_group_that_has_just_become_classic_can_change_again() {
    let (rig, mut new) = (Rig::new(), Consumer::new("new"));
    let mut old = lead(&rig, classic_join(None, &[]), classic_assignment(&[0, 1]));
    assert_eq!((new.beat(&rig), new.leave(&rig, -1), rig.beat(&old)), (vec![], 0, 27));
    assert_eq!((rejoin(&rig, &mut old, &[0, 1]), rig.beat(&old)), (vec![0, 1], 0));
    assert_eq!(rig.group().kind, GroupKind::Classic);
    assert_eq!((Consumer::new("next").beat(&rig), rejoin(&rig, &mut old, &[])), (vec![], vec![0]));
}
