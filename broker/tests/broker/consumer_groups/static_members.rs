//! Members that keep their partitions while their process restarts.

use semel_broker::api::{LeaveGroupRequest, LeavingMember};

use super::support::*;

fn pair(rig: &Rig) -> (Consumer, Consumer) {
    let (mut a, mut b) = (Consumer::named("a", "first"), Consumer::new("b"));
    assert_eq!(rig.settle([&mut a, &mut b]), [[0], [1]]);
    (a, b)
}

#[test]
fn its_successor_gets_its_partitions_and_nobody_else_notices() {
    let rig = Rig::new();
    let ((a, mut b), mut next) = (pair(&rig), Consumer::named("next", "first"));
    let epoch = b.epoch;
    assert_eq!((code(rig.send(next.full())), a.leave(&rig, -2)), (111, 0));
    assert_eq!((code(rig.send(a.full())), rig.commit_as(&a.member(), partition(0))), (110, 113));
    assert_eq!(rig.consumers().unwrap().members[0].epoch, -2);
    rig.pass(SESSION - SECOND);
    assert_eq!((b.beat(&rig), next.beat(&rig), b.beat(&rig)), (vec![1], vec![0], vec![1]));
    assert_eq!(b.epoch, epoch);
    assert_eq!((code(rig.send(a.full())), a.leave(&rig, -2), a.leave(&rig, -1)), (82, 82, 82));
    assert_eq!(rig.commit_as(&a.member(), partition(0)), 25);
}

#[test]
fn while_it_is_away_it_holds_up_no_move_and_keeps_the_rest_for_one_session() {
    let (rig, mut a, mut b) = (Rig::new(), Consumer::named("a", "first"), Consumer::new("b"));
    assert_eq!((a.beat(&rig), a.leave(&rig, -2), b.beat(&rig)), (vec![0, 1], 0, vec![1]));
    rig.pass(SESSION - SECOND);
    assert_eq!(b.beat(&rig), [1]);
    rig.pass(SECOND);
    assert_eq!(b.beat(&rig), [0, 1]);
}

#[test]
fn an_operator_can_remove_it_by_name() {
    let rig = Rig::new();
    let (a, mut b) = pair(&rig);
    let named = |name: &str| LeavingMember { member_id: None, instance_id: Some(name.into()) };
    let members = vec![named("first"), named("nobody")];
    let left = rig.call(LeaveGroupRequest { group: GROUP.into(), members }).unwrap();
    assert_eq!(Vec::from_iter(left.members.into_iter().map(number)), [0, 25]);
    assert_eq!((b.beat(&rig), code(rig.send(a.full()))), (vec![0, 1], 25));
}
