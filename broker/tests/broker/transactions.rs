//! The coordinator, under Kafka's classic protocol.

use std::time::Duration;

use semel_broker::Driver;
use semel_broker::api::*;

use crate::support::*;

#[test]
fn a_commit_shows_every_partition_and_an_abort_none() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let producer = rig.init(ID);
        for (sequence, value, commit) in
            [(0, "kept", true), (1, "dropped", false), (2, "last", true)]
        {
            rig.write(ID, producer, 0, sequence, value);
            rig.restart(how);
            rig.write(ID, producer, 1, sequence, value);
            assert_eq!(rig.end(ID, producer, commit), Ok(producer));
        }
        rig.restart(how);
        for number in [0, 1] {
            assert_eq!(rig.committed(number), ["kept", "last"], "{how:?}");
            assert_eq!(rig.uncommitted(number), ["kept", "dropped", "last"]);
        }
    }
}

#[test]
fn a_new_owner_keeps_the_id_aborts_what_was_open_and_fences_the_old_one_everywhere() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let old = rig.init(ID);
        rig.write(ID, old, 0, 0, "zombie");
        let new = rig.init(ID);
        assert!(new.id == old.id && new.epoch > old.epoch);
        rig.restart(how);
        assert_eq!((rig.watermarks(0), rig.committed(0).len()), ((2, 2), 0));

        rig.add(ID, new, &[0, 1]).unwrap();
        let (transactional_id, producer) = (std::sync::Arc::<str>::from(ID), old);
        let id = || transactional_id.clone();
        for number in [0, 1] {
            assert_eq!(code(rig.produce(number, transactional(old, 1, &["late"]))), 47);
            assert_eq!(code(rig.produce(number, idempotent(old, 1, &["late"]))), 47);
        }
        assert_eq!(code(rig.add(ID, old, &[1])), 90);
        assert_eq!(
            code(rig.call(AddOffsetsRequest {
                transactional_id: id(),
                producer,
                group: GROUP.into()
            })),
            90
        );
        let commit = TransactionalOffsetCommitRequest {
            transactional_id: id(),
            producer,
            offsets: offsets(1),
        };
        assert_eq!(code(rig.call(commit)), 90);
        assert_eq!(code(rig.end(ID, old, true)), 90);
        assert_eq!(code(rig.call(end_and_raise(old, false))), 90);
        assert_eq!(code(rig.call(round(old, &[(1, "late")]))), 90);
        assert_eq!(code(rig.call(init(ID, Some(old)))), 90);
    }
}

#[test]
fn a_producer_id_that_is_not_the_transactional_ids_own_is_refused() {
    let rig = Rig::new();
    let (ours, other) = (rig.init(ID), rig.init("other"));
    assert_eq!(code(rig.add(ID, other, &[0])), 49);
    assert_eq!(code(rig.end(ID, other, true)), 49);
    assert_eq!(code(rig.produce(0, transactional(other, 0, &["a"]))), 49);
    assert_eq!(code(rig.add("unknown", ours, &[0])), 49);
}

#[test]
fn an_init_that_names_its_epoch_may_be_repeated_and_one_that_names_none_raises_it() {
    let mut rig = Rig::new();
    let first = rig.init(ID);
    let second = rig.call(init(ID, Some(first))).unwrap();
    assert_eq!(second.epoch, first.epoch + 1);
    rig.write(ID, second, 0, 0, "a");
    rig.restart(Restart::PowerCut);
    assert_eq!(rig.call(init(ID, Some(first))), Ok(second));
    rig.end(ID, second, true).unwrap();
    assert_eq!(rig.committed(0), ["a"]);

    assert_eq!([rig.init(ID).epoch, rig.init(ID).epoch], [second.epoch + 1, second.epoch + 2]);
}

#[test]
fn a_new_producer_id_takes_over_in_mid_stream_when_the_epochs_run_out() {
    let mut rig = Rig::with(config().driver(Driver::Manual), TopicConfig::default());
    let first = rig.init(ID);
    (0..32_764).for_each(|_| drop(rig.broker.submit(init(ID, None))));
    let producer = rig.call(round(rig.init(ID), &[(0, "a")])).unwrap().producer;
    assert_eq!(producer, ProducerIdentity { id: first.id, epoch: 32_766 });

    let last = round(producer, &[(0, "b")]);
    let answer = rig.call(last.clone()).unwrap();
    assert!(answer.producer.id != first.id && answer.producer.epoch == 0);
    rig.restart(Restart::Clean);
    assert_eq!(rig.call(last.clone()), Ok(answer.clone()));

    rig.call(round(answer.producer, &[(0, "c")])).unwrap();
    assert_eq!(code(rig.call(last)), 90);
    assert_eq!(code(rig.produce(0, transactional(producer, 1, &["late"]))), 47);
    assert_eq!(rig.committed(0), ["a", "b", "c"]);
}

#[test]
fn a_transaction_that_outlives_its_timeout_is_aborted_and_its_owner_fenced() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let producer = rig.init(ID);
        rig.clock.advance(TIMEOUT * 2);
        rig.write(ID, producer, 0, 0, "slow");
        rig.produce(0, plain(&["behind"])).unwrap();
        rig.clock.advance(TIMEOUT - Duration::from_millis(1));
        rig.write(ID, producer, 1, 0, "does not extend it");
        rig.restart(how);
        assert_eq!(rig.watermarks(0), (0, 2));

        rig.clock.advance(Duration::from_millis(1));
        assert_eq!(code(rig.end(ID, producer, true)), 90);
        assert_eq!(code(rig.call(init(ID, Some(producer)))), 90);
        assert_eq!(rig.committed(0), ["behind"]);
    }
}

#[test]
fn a_clock_that_goes_back_does_not_put_off_a_timeout() {
    for how in RESTARTS.map(Some).into_iter().chain([None]) {
        let mut rig = Rig::new();
        let producer = rig.init(ID);
        rig.write(ID, producer, 0, 0, "abandoned");
        rig.produce(0, plain(&["behind"])).unwrap();
        rig.clock.set(rig.clock.now_ms() - 7 * 3_600_000);
        how.into_iter().for_each(|how| rig.restart(how));
        rig.broker.tick();

        rig.clock.advance(TIMEOUT - Duration::from_millis(1));
        rig.broker.tick();
        assert_eq!(rig.watermarks(0), (0, 2));
        rig.clock.advance(Duration::from_millis(1));
        rig.broker.tick();
        assert_eq!(rig.committed(0), ["behind"]);
    }
}

#[test]
fn a_timeout_of_nothing_or_over_fifteen_minutes_is_refused() {
    let rig = Rig::new();
    let with = |transaction_timeout| {
        rig.call(InitProducerIdRequest { transaction_timeout, ..init(ID, None) })
    };
    assert_eq!(code(with(Duration::ZERO)), 50);
    assert_eq!(code(with(Duration::from_millis(900_001))), 50);
    with(Duration::from_secs(900)).unwrap();
}

#[test]
fn ending_again_succeeds_with_the_same_verdict_and_writes_nothing() {
    for commit in [true, false] {
        let mut rig = Rig::new();
        let producer = rig.init(ID);
        assert_eq!(code(rig.end(ID, producer, commit)), 48);
        rig.write(ID, producer, 0, 0, "a");
        rig.end(ID, producer, commit).unwrap();
        assert_eq!(rig.watermarks(0), (2, 2), "the marker precedes the answer");
        rig.restart(Restart::PowerCut);
        assert_eq!(rig.end(ID, producer, commit), Ok(producer));
        assert_eq!(code(rig.end(ID, producer, !commit)), 48);
        assert_eq!(rig.watermarks(0), (2, 2));
    }
}

#[test]
fn a_write_outside_the_open_transaction_is_refused() {
    let rig = Rig::new();
    let producer = rig.init(ID);
    assert_eq!(code(rig.produce(0, transactional(producer, 0, &["early"]))), 48);
    rig.write(ID, producer, 0, 0, "a");
    assert_eq!(code(rig.produce(1, transactional(producer, 0, &["elsewhere"]))), 48);
    assert_eq!(code(rig.produce(0, idempotent(producer, 1, &["plain"]))), 48);
    rig.end(ID, producer, true).unwrap();

    assert_eq!(code(rig.produce(0, transactional(producer, 1, &["late"]))), 48);
    assert_eq!(rig.produce(0, transactional(producer, 0, &["a"])), Ok(0), "a repeat");
    assert_eq!((rig.watermarks(0), rig.watermarks(1)), ((2, 2), (0, 0)));
}

#[test]
fn partitions_are_added_all_or_none() {
    let rig = Rig::new();
    let producer = rig.init(ID);
    assert_eq!(code(rig.add(ID, producer, &[0, 9])), 3);
    assert_eq!(code(rig.produce(0, transactional(producer, 0, &["a"]))), 48);
}
