//! Groups' offsets, plain and transactional.

use semel_broker::api::*;

use crate::support::*;

fn commit(rig: &Rig, offsets: GroupOffsets) -> Answer<()> {
    rig.call(OffsetCommitRequest { offsets })
}

fn send(rig: &Rig, producer: ProducerIdentity, offsets: GroupOffsets) -> Answer<()> {
    rig.call(AddOffsetsRequest { transactional_id: ID.into(), producer, group: GROUP.into() })?;
    rig.call(TransactionalOffsetCommitRequest { transactional_id: ID.into(), producer, offsets })
}

#[test]
fn offsets_in_a_transaction_are_unstable_until_it_ends_and_count_only_if_it_commits() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let producer = rig.init(ID);
        assert_eq!(rig.group_offset(true), Ok(None));
        commit(&rig, offsets(1)).unwrap();
        for (verdict, expected) in [(false, 1), (true, 5)] {
            send(&rig, producer, offsets(5)).unwrap();
            rig.restart(how);
            assert_eq!(code(rig.group_offset(true)), 88);
            assert_eq!(rig.group_offset(false), Ok(Some(1)));
            rig.end(ID, producer, verdict).unwrap();
            rig.restart(how);
            assert_eq!(rig.group_offset(true), Ok(Some(expected)), "{how:?}");
        }
    }
}

#[test]
fn a_new_owner_rolls_back_the_offsets_of_the_old() {
    let rig = Rig::new();
    send(&rig, rig.init(ID), offsets(5)).unwrap();
    rig.init(ID);
    assert_eq!(rig.group_offset(true), Ok(None));
}

#[test]
fn the_offset_that_was_sent_later_wins() {
    let rig = Rig::new();
    let producer = rig.init(ID);
    send(&rig, producer, offsets(5)).unwrap();
    commit(&rig, offsets(3)).unwrap();
    rig.end(ID, producer, true).unwrap();
    assert_eq!(rig.group_offset(true), Ok(Some(3)));
}

#[test]
fn offsets_cannot_be_sent_before_they_are_added_to_the_transaction() {
    let rig = Rig::new();
    let producer = rig.init(ID);
    rig.write(ID, producer, 0, 0, "a");
    let request = TransactionalOffsetCommitRequest {
        transactional_id: ID.into(),
        producer,
        offsets: offsets(1),
    };
    assert_eq!(code(rig.call(request)), 48);
}

#[test]
fn metadata_comes_back_intact_and_only_to_its_own_group() {
    let mut rig = Rig::new();
    let committed = CommittedOffset { offset: 4, metadata: "naïve \0 🦀".repeat(100) };
    commit(&rig, GroupOffsets { offsets: vec![(partition(1), committed.clone())], ..offsets(0) })
        .unwrap();
    for how in RESTARTS {
        rig.restart(how);
        let all = |group: &str| {
            let request =
                OffsetFetchRequest { group: group.into(), partitions: None, require_stable: true };
            rig.call(request).unwrap().offsets
        };
        assert_eq!(all(GROUP), [(partition(1), Ok(Some(committed.clone())))]);
        assert_eq!(all("another"), []);
    }
}

#[test]
fn one_bad_offset_refuses_those_sent_with_it() {
    let rig = Rig::new();
    let with = |number, metadata: String| {
        let mut sent = offsets(1);
        sent.offsets.push((partition(number), CommittedOffset { offset: 1, metadata }));
        sent
    };
    let member = Some(GroupMember { member_id: "ghost".into(), generation: 1, instance_id: None });
    let producer = rig.init(ID);
    for (sent, expected) in [
        (with(9, String::new()), 3),
        (with(1, "x".repeat(4097)), 12),
        (GroupOffsets { member, ..offsets(1) }, 25),
    ] {
        assert_eq!(code(commit(&rig, sent.clone())), expected);
        assert_eq!(code(send(&rig, producer, sent)), expected);
    }
    assert_eq!(rig.group_offset(true), Ok(None));
}
