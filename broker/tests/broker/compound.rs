//! The compound request, and an epoch for each transaction.

use semel_broker::api::*;

use crate::support::*;

fn step(
    producer: ProducerIdentity,
    step: u32,
    number: i32,
    value: &str,
    commit: bool,
) -> TransactRequest {
    TransactRequest { step, commit, ..round(producer, &[(number, value)]) }
}

#[test]
fn one_request_writes_commits_offsets_and_raises_the_epoch() {
    let rig = Rig::new();
    let producer = rig.init(ID);
    let request = round(producer, &[(0, "a"), (1, "b"), (0, "c")]);
    let answer = rig.call(TransactRequest { offsets: Some(offsets(7)), ..request }).unwrap();
    assert_eq!(answer.base_offsets, [0, 0, 1]);
    assert_eq!(answer.producer, ProducerIdentity { epoch: producer.epoch + 1, ..producer });
    assert_eq!(rig.committed(0), ["a", "c"]);
    assert_eq!(rig.committed(1), ["b"]);
    assert_eq!(rig.group_offset(true), Ok(Some(7)));
}

#[test]
fn one_bad_part_refuses_the_whole_request_and_writes_nothing() {
    let rig = Rig::with(config(), TopicConfig::default().max_batch_bytes(200));
    let producer = rig.init(ID);
    let good = round(producer, &[(0, "a")]);
    let with = |partition, batch| {
        let mut request = good.clone();
        request.batches.push(PartitionBatch { partition, batch });
        request
    };
    let sound = transactional(producer, 0, &["b"]);
    let mut flipped = sound.to_vec();
    *flipped.last_mut().unwrap() ^= 1;
    let stranger = ProducerIdentity { epoch: 5, ..producer };
    let no_group = GroupOffsets { group: "".into(), ..offsets(1) };

    let operations = rig.disk.operations();
    for (request, expected) in [
        (with(partition(9), sound.clone()), 3),
        (with(TopicPartition::new(CONSUMER_OFFSETS_TOPIC, 0), sound.clone()), 17),
        (with(partition(1), flipped.into()), 2),
        (with(partition(1), transactional(producer, 0, &[&"x".repeat(200)])), 10),
        (with(partition(1), transactional(stranger, 0, &["b"])), 87),
        (with(partition(1), idempotent(producer, 0, &["b"])), 87),
        (with(partition(0), transactional(producer, 2, &["gap"])), 45),
        (with(partition(0), sound), 45),
        (TransactRequest { offsets: Some(no_group), ..good.clone() }, 24),
    ] {
        assert_eq!(code(rig.call(request)), expected);
    }
    assert_eq!(rig.disk.operations(), operations);
    assert_eq!(rig.call(good).unwrap().base_offsets, [0]);
}

#[test]
fn a_repeat_gets_the_same_answer_and_writes_nothing() {
    for (how, commit) in RESTARTS.into_iter().flat_map(|how| [(how, true), (how, false)]) {
        let mut rig = Rig::new();
        // More batches than a partition's window holds.
        let request = TransactRequest { commit, ..round(rig.init(ID), &[(0, "a"); 8]) };
        let answer = rig.call(request.clone()).unwrap();
        let watermarks = rig.watermarks(0);
        assert_eq!(rig.call(request.clone()), Ok(answer.clone()));
        rig.restart(how);
        assert_eq!(rig.call(request), Ok(answer));
        assert_eq!(rig.watermarks(0), watermarks);
    }
}

#[test]
fn other_content_under_a_spent_epoch_is_not_taken_for_a_repeat() {
    let rig = Rig::new();
    let producer = rig.init(ID);
    rig.call(round(producer, &[(0, "a")])).unwrap();
    assert_eq!(code(rig.call(round(producer, &[(0, "b")]))), 90);
    let with_offsets =
        TransactRequest { offsets: Some(offsets(1)), ..round(producer, &[(0, "a")]) };
    assert_eq!(code(rig.call(with_offsets)), 90);
}

#[test]
fn a_repeat_does_not_tell_a_zombie_the_new_owners_epoch() {
    let rig = Rig::new();
    let zombie = rig.init(ID);
    let request = round(zombie, &[(0, "a")]);
    rig.call(request.clone()).unwrap();
    rig.init(ID);
    assert_eq!(code(rig.call(request)), 90);
    assert_eq!(code(rig.call(end_and_raise(zombie, true))), 90);
}

#[test]
fn a_delayed_commit_or_abort_does_not_decide_the_next_transaction() {
    for commit in [true, false] {
        let rig = Rig::new();
        let first = rig.init(ID);
        let write = step(first, 0, 0, "first", false);
        rig.call(write.clone()).unwrap();
        let second = rig.call(end_and_raise(first, commit)).unwrap();
        rig.call(step(second, 0, 0, "second", false)).unwrap();

        assert_eq!(rig.call(end_and_raise(first, commit)), Ok(second));
        assert_eq!(code(rig.call(end_and_raise(first, !commit))), 48);
        assert_eq!(code(rig.call(write)), 90);
        assert_eq!(code(rig.call(step(first, 1, 1, "late", true))), 90);
        assert_eq!(rig.watermarks(0), (2, 3), "the second is still open");
    }
}

#[test]
fn an_abort_shuts_out_a_request_that_the_broker_has_not_seen_yet() {
    let rig = Rig::new();
    let producer = rig.init(ID);
    let next = rig.call(end_and_raise(producer, false)).unwrap();
    assert_eq!(next.epoch, producer.epoch + 1);
    assert_eq!(code(rig.call(round(producer, &[(0, "delayed")]))), 90);
    assert_eq!(rig.watermarks(0), (0, 0));
}

#[test]
fn an_abort_after_a_commit_whose_reply_was_lost_says_that_it_committed() {
    let rig = Rig::new();
    let producer = rig.init(ID);
    drop(rig.broker.submit(round(producer, &[(0, "a")])));
    assert_eq!(code(rig.call(end_and_raise(producer, false))), 48);
    assert_eq!(rig.committed(0), ["a"]);
}

#[test]
fn a_commit_cannot_overtake_an_earlier_step() {
    let rig = Rig::new();
    let producer = rig.init(ID);
    let (write, commit) =
        (step(producer, 0, 0, "debit", false), step(producer, 1, 1, "credit", true));
    assert_eq!(code(rig.call(commit.clone())), 45);
    rig.call(write).unwrap();
    rig.call(commit).unwrap();
    assert_eq!((rig.committed(0).len(), rig.committed(1).len()), (1, 1));
}

#[test]
fn a_delayed_step_cannot_undo_later_offsets() {
    let rig = Rig::new();
    let producer = rig.init(ID);
    let send = |step, offset| TransactRequest {
        step,
        offsets: Some(offsets(offset)),
        commit: false,
        ..round(producer, &[])
    };
    rig.call(send(0, 5)).unwrap();
    rig.call(send(1, 9)).unwrap();
    assert_eq!(code(rig.call(send(0, 5))), 45);
    rig.call(end_and_raise(producer, true)).unwrap();
    assert_eq!(rig.group_offset(true), Ok(Some(9)));
}

#[test]
fn each_epoch_starts_its_sequences_at_zero() {
    let rig = Rig::new();
    let producer = rig.call(round(rig.init(ID), &[(0, "a")])).unwrap().producer;
    let mut carried_on = round(producer, &[(0, "b")]);
    carried_on.batches[0].batch = transactional(producer, 1, &["b"]);
    assert_eq!(code(rig.call(carried_on)), 45);
}
