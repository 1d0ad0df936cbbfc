//! What a broker remembers of a group.

use semel_broker::api::*;

use super::support::*;

#[test]
fn a_move_goes_on_where_it_was() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let (mut a, mut b) = rig.mid_move();
        let before = rig.consumers();
        rig.clock.advance(SESSION - SECOND);
        rig.restart(how);
        rig.pass(SESSION - SECOND);
        assert_eq!(rig.consumers(), before, "{how:?}");
        assert_eq!((b.beat(&rig), a.beat(&rig)), (vec![], vec![0]), "{how:?}");
        assert_eq!(rig.consumers(), before, "{how:?}");
        assert_eq!((a.comply(&rig), b.beat(&rig), a.leave(&rig, -1)), (vec![0], vec![1], 0));
        rig.restart(how);
        assert_eq!((code(rig.send(a.full())), b.beat(&rig)), (25, vec![0, 1]), "{how:?}");

        rig.restart(how);
        rig.pass(SESSION);
        rig.call(DeleteGroupRequest { group: GROUP.into() }).unwrap();
        rig.restart(how);
        assert_eq!(rig.call(ListGroupsRequest), Ok(vec![]), "{how:?}");
    }
}

#[test]
fn a_member_that_never_gives_up_a_partition_is_dropped_after_a_restart_too() {
    let mut rig = Rig::new();
    let (mut a, mut b) = rig.mid_move();
    rig.restart(Restart::PowerCut);
    rig.pass(REBALANCE / 2);
    assert_eq!((a.beat(&rig), b.beat(&rig)), (vec![0], vec![]));
    rig.pass(REBALANCE / 2);
    assert_eq!(b.beat(&rig), [0, 1]);
}

#[test]
fn no_member_hears_of_a_partition_before_that_is_durable() {
    let rig = Rig::with(config().driver(semel_broker::Driver::Manual), TopicConfig::default());
    let mut joining = rig.park(Consumer::new("a").full());
    assert!(joining.waits());
    rig.broker.flush();
    joining.answer().unwrap();
}
