//! Requests that are refused, and leave nothing behind.

use std::sync::Arc;

use semel_broker::api::*;

use super::support::*;

#[test]
fn a_join_that_makes_no_sense_makes_no_group() {
    let (rig, long) = (Rig::new(), Arc::<str>::from("x".repeat(20_000)));
    let names = (0..20_000).map(|it| format!("{it:0249}").into()).collect();
    let join = || Consumer::new("a").full();
    let owned = Some([PartitionId { topic: Incarnation(1), partition: 0 }].into());
    for (request, expected) in [
        (ConsumerHeartbeatRequest { group: "".into(), ..join() }, 42),
        (ConsumerHeartbeatRequest { member_id: long.clone(), ..join() }, 42),
        (ConsumerHeartbeatRequest { instance_id: Some("".into()), ..join() }, 42),
        (ConsumerHeartbeatRequest { epoch: -2, ..join() }, 42),
        (ConsumerHeartbeatRequest { epoch: i32::MIN, ..join() }, 42),
        (ConsumerHeartbeatRequest { epoch: i32::MAX, ..join() }, 25),
        (ConsumerHeartbeatRequest { rebalance_timeout: None, ..join() }, 42),
        (ConsumerHeartbeatRequest { topics: None, ..join() }, 42),
        (ConsumerHeartbeatRequest { topics: Some(names), ..join() }, 42),
        (ConsumerHeartbeatRequest { owned, ..join() }, 42),
        (ConsumerHeartbeatRequest { assignor: Some("sticky".into()), ..join() }, 112),
        (ConsumerHeartbeatRequest { pattern: Some(long), ..join() }, 128),
        (ConsumerHeartbeatRequest { session_timeout: 3600 * SECOND, ..join() }, 26),
    ] {
        assert_eq!(code(rig.send(request)), expected);
        assert_eq!(rig.call(ListGroupsRequest), Ok(vec![]));
    }
}

#[test]
fn a_full_group_refuses_a_member_until_another_has_left() {
    let rig = Rig::new();
    // Nearly the 4 MiB that one member may have.
    let topics = Some((0..14_000).map(|it| format!("{it:0249}").into()).collect());
    let join = |id: usize| {
        let request = Consumer::new(&id.to_string()).full();
        number(rig.send(ConsumerHeartbeatRequest { topics: topics.clone(), ..request }))
    };
    assert_eq!(Vec::from_iter((0..9).map(join)), [0, 0, 0, 0, 0, 0, 0, 0, 81]);
    assert_eq!(rig.group().members.len(), 8);
    assert_eq!((Consumer::new("0").leave(&rig, -1), join(8)), (0, 0));
}

#[test]
fn a_member_whose_pattern_waits_for_its_turn_is_not_silent() {
    let (rig, mut member) = (Rig::new(), Consumer::new("a"));
    member.beat(&rig);
    rig.pass(SESSION - SECOND);
    let request = ConsumerHeartbeatRequest { pattern: Some("t.*".into()), ..member.bare() };
    assert!(matches!(rig.call(request), Ok(ConsumerHeartbeatResponse::MatchFirst(_))));
    rig.pass(SESSION - SECOND);
    assert_eq!(member.beat(&rig), [0, 1]);
}
