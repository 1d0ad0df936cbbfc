use semel_broker::api::*;

use super::support::*;
use crate::support::*;

fn forgetful() -> Rig {
    Rig::with(config(), topic(&[("segment.bytes", "1024"), ("retention.ms", "1000")]))
}

#[test]
fn retention_waits_at_the_start_then_at_the_offset_and_no_longer_once_the_group_is_deleted() {
    for how in RESTARTS {
        let mut rig = forgetful();
        rig.call(hold()).unwrap();
        rig.fill(6);
        for offset in [None, Some(2), Some(4)] {
            offset.into_iter().for_each(|offset| rig.commit_offset(offset));
            rig.restart(how);
            rig.wait(365 * DAY);
            let (storage, at) = (rig.storage(), offset.unwrap_or(0));
            assert_eq!((storage.start_offset, storage.holders), (at, vec![(GROUP.into(), at)]));
            assert_eq!(storage.waits_for.as_deref(), Some(GROUP));
            assert_eq!(rig.group_offset(true).unwrap(), offset);
            assert_eq!(*rig.call(ListGroupsRequest).unwrap()[0].group, *GROUP);
        }
        rig.call(DeleteGroupRequest { group: GROUP.into() }).unwrap();
        rig.restart(how);
        rig.broker.clean();
        assert_eq!((rig.storage().start_offset, rig.storage().waits_for), (6, None));
    }
}

#[test]
fn an_offset_counts_only_once_its_transaction_has_committed() {
    let rig = forgetful();
    rig.call(hold()).unwrap();
    rig.fill(6);
    let writer = rig.init(ID);
    let request =
        TransactRequest { offsets: Some(offsets(6)), commit: false, ..round(writer, &[]) };
    rig.call(request).unwrap();
    rig.wait(MINUTE / 2);
    assert_eq!(rig.storage().start_offset, 0);
    rig.finish(ID, writer, true);
    rig.broker.clean();
    assert_eq!(rig.storage().start_offset, 6);
}

#[test]
fn compaction_waits_too_or_only_its_tombstones_do() {
    let rig = Rig::with(eager(), compacted(&[("delete.retention.ms", "0")]));
    rig.call(hold()).unwrap();
    rig.put(&["a=1", "b=1", "a=2", "b"]);
    rig.wait(DAY);
    assert_eq!(rig.table(), "0:a=1 1:b=1 2:a=2 3:b");
    rig.call(HoldRequest { only_tombstones: true, ..hold() }).unwrap();
    rig.wait(DAY);
    assert_eq!(rig.table(), "2:a=2 3:b");
    rig.call(HoldRequest { topics: Vec::new(), ..hold() }).unwrap();
    rig.wait(DAY);
    assert_eq!((rig.table(), rig.call(ListGroupsRequest).unwrap()), ("2:a=2".into(), vec![]));
}

#[test]
fn a_group_learns_what_was_deleted_since_it_first_held_a_partition() {
    let rig = Rig::new();
    let delete = |number, before| {
        rig.produce(number, plain(&["a", "b", "c"])).unwrap();
        rig.call(DeleteRecordsRequest { partition: partition(number), before: Some(before) })
            .unwrap();
    };
    let held = || {
        rig.call(hold()).unwrap().iter().map(|it| (it.offset, it.start_offset)).collect::<Vec<_>>()
    };
    delete(0, 2);
    assert_eq!(held(), [(2, 2), (0, 0)]);
    rig.call(GrowTopicRequest { name: TOPIC.into(), partitions: 3, validate_only: false }).unwrap();
    delete(0, 3);
    delete(2, 1);
    assert_eq!(held(), [(2, 3), (0, 0), (0, 1)]);
    rig.commit_offset(3);
    assert_eq!(held()[0], (3, 3));
}

#[test]
fn a_hold_has_limits() {
    let rig = Rig::new();
    for (request, words) in [
        (HoldRequest { group: "".into(), ..hold() }, "group"),
        (HoldRequest { topics: vec![CONSUMER_OFFSETS_TOPIC.into()], ..hold() }, "internal"),
        (HoldRequest { topics: vec![TOPIC.into(); 10_001], ..hold() }, "10000 topics"),
        (HoldRequest { transactional_ids: vec!["x".repeat(1025).into()], ..hold() }, "1024 bytes"),
    ] {
        let refusal = rig.call(request).unwrap_err();
        assert!(refusal.message.contains(words), "{refusal}");
    }
    assert_eq!(rig.storage().holders, []);
}
