//! Producer ids, epochs and sequences.

use std::pin::pin;
use std::time::Duration;

use semel_broker::Driver;
use semel_broker::api::*;

use crate::support::*;

#[test]
fn a_producer_id_is_never_given_out_twice() {
    let mut rig = Rig::new();
    let mut ids = vec![rig.idempotent_producer().id, rig.init(ID).id];
    for how in RESTARTS {
        rig.restart(how);
        ids.push(rig.idempotent_producer().id);
    }
    assert!(ids.is_sorted_by(|earlier, later| earlier < later), "{ids:?}");
}

#[test]
fn a_producer_id_that_was_not_given_out_is_refused() {
    let invented = ProducerIdentity { id: 7, epoch: 0 };
    assert_eq!(code(Rig::new().produce(0, idempotent(invented, 0, &["a"]))), 59);
}

#[test]
fn sequences_count_records_in_each_partition_apart() {
    let rig = Rig::new();
    let producer = rig.idempotent_producer();
    assert_eq!(rig.produce(0, idempotent(producer, 0, &["a", "b"])), Ok(0));
    assert_eq!(rig.produce(1, idempotent(producer, 0, &["c"])), Ok(0));
    assert_eq!(rig.produce(0, idempotent(producer, 2, &["d"])), Ok(2));
    assert_eq!(rig.produce(1, idempotent(producer, 1, &["e"])), Ok(1));
}

#[test]
fn sequences_wrap_to_zero_between_batches_and_within_one() {
    let rig = Rig::new();
    let producer = rig.idempotent_producer();
    rig.produce(0, idempotent(producer, i32::MAX, &["a"])).unwrap();
    assert_eq!(code(rig.produce(0, idempotent(producer, 1, &["gap"]))), 45);
    assert_eq!(rig.produce(0, idempotent(producer, 0, &["b"])), Ok(1));

    let across = idempotent(producer, i32::MAX, &["a", "b", "c"]);
    assert_eq!(rig.produce(1, across.clone()), Ok(0));
    assert_eq!(rig.produce(1, idempotent(producer, 2, &["d"])), Ok(3));
    assert_eq!(rig.produce(1, across), Ok(0));
}

#[test]
fn the_last_five_batches_may_be_repeated_before_and_after_any_restart() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let producer = rig.idempotent_producer();
        let numbered = |number: i32| idempotent(producer, number * 2, &["a", "b"]);
        for number in 0..6 {
            rig.produce(0, numbered(number)).unwrap();
        }
        for _ in 0..2 {
            for number in 1..6 {
                assert_eq!(rig.produce(0, numbered(number)), Ok(i64::from(number) * 2), "{how:?}");
            }
            assert_eq!(code(rig.produce(0, numbered(0))), 45);
            assert_eq!(rig.watermarks(0), (12, 12));
            rig.restart(how);
        }
    }
}

#[test]
fn a_gap_or_an_overlap_is_out_of_order() {
    let rig = Rig::new();
    let producer = rig.idempotent_producer();
    rig.produce(0, idempotent(producer, 0, &["a", "b"])).unwrap();
    for (sequence, values) in
        [(3, &["c"][..]), (1, &["b", "c"]), (0, &["a"]), (0, &["a", "b", "c"])]
    {
        assert_eq!(code(rig.produce(0, idempotent(producer, sequence, values))), 45);
    }
    assert_eq!(rig.committed(0), ["a", "b"]);
}

#[test]
fn a_higher_epoch_starts_at_zero_and_fences_the_lower_for_good() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let old = rig.idempotent_producer();
        let new = ProducerIdentity { epoch: 1, ..old };
        rig.produce(0, idempotent(old, 0, &["a"])).unwrap();
        assert_eq!(code(rig.produce(0, idempotent(new, 1, &["b"]))), 45);
        assert_eq!(rig.produce(0, idempotent(new, 0, &["b"])), Ok(1));
        rig.restart(how);
        assert_eq!(code(rig.produce(0, idempotent(old, 0, &["a"]))), 47);
        assert_eq!(code(rig.produce(0, idempotent(old, 1, &["c"]))), 47);
    }
}

#[test]
fn a_second_batch_cannot_overtake_a_first_that_was_throttled() {
    let config = config().driver(Driver::Manual).max_pending_bytes(1);
    let rig = Rig::with(config, TopicConfig::default());
    let producer = rig.idempotent_producer();
    let (first, second) = (idempotent(producer, 40, &["a"]), idempotent(producer, 41, &["b"]));
    drop(rig.broker.submit(produce(1, plain(&["fills the queue"]))));
    assert_eq!(code(rig.produce(0, first.clone())), 89);

    assert_eq!(code(rig.produce(0, second.clone())), 45);
    assert_eq!((rig.produce(0, first), rig.produce(0, second)), (Ok(0), Ok(1)));
}

/// As a client over the network sends it. Gives the offset, or minus the error's number.
fn send(rig: &Rig, by: ProducerIdentity, sequence: i32, values: &[&str]) -> i64 {
    let request = produce(0, idempotent(by, sequence, values));
    let written = rig.call(ProduceRequest { validation: Validation::Full, ..request }).unwrap();
    written.base_offsets[0].clone().unwrap_or_else(|error| -i64::from(error.code.number()))
}

#[test]
fn a_client_goes_on_after_a_first_batch_that_can_never_be_stored() {
    let large = "x".repeat(300);
    let usual = TopicConfig::default;
    let too_old = usual().set("message.timestamp.before.max.ms", "0").unwrap();
    let keyed = usual().cleanup_policy(CleanupPolicy::Compact);
    for (topic, refusal) in [(usual().max_batch_bytes(200), -10), (too_old, -32), (keyed, -87)] {
        let rig = Rig::with(config(), topic);
        let producer = rig.idempotent_producer();
        assert_eq!([0, 1].map(|sequence| send(&rig, producer, sequence, &[&large])), [refusal; 2]);
        let (name, changes) = (TOPIC.into(), Vec::new());
        rig.call(AlterTopicRequest { name, reset: true, changes, validate_only: false }).unwrap();
        assert_eq!([2, 3].map(|sequence| send(&rig, producer, sequence, &["a"])), [0, 1]);
    }
}

#[test]
fn a_first_batch_that_was_too_large_may_come_again_in_parts_or_be_given_up() {
    let half = "x".repeat(100);
    for splits in [true, false] {
        let rig = Rig::with(config(), TopicConfig::default().max_batch_bytes(200));
        let producer = rig.idempotent_producer();
        let behind = || [(2, "c"), (3, "d")].map(|(at, value)| send(&rig, producer, at, &[value]));
        // As after a lost connection, the second time.
        for _ in 0..2 {
            assert_eq!(send(&rig, producer, 0, &[&half, &half]), -10);
            assert_eq!(behind(), [-89, -89]);
        }
        if splits {
            assert_eq!([0, 1].map(|sequence| send(&rig, producer, sequence, &[&half])), [0, 1]);
        }
        assert_eq!(behind(), if splits { [2, 3] } else { [0, 1] });
    }
}

#[test]
fn a_throttled_first_batch_keeps_its_place_until_it_is_refused_for_good() {
    let config = config().driver(Driver::Manual).max_pending_bytes(1);
    let rig = Rig::with(config, TopicConfig::default().max_batch_bytes(200));
    let (producer, large) = (rig.idempotent_producer(), "x".repeat(300));
    drop(rig.broker.submit(produce(1, plain(&["fills the queue"]))));
    assert_eq!(send(&rig, producer, 0, &[&large]), -89);
    assert_eq!(send(&rig, producer, 1, &[&large]), -10);
    assert_eq!([2, 2].map(|sequence| send(&rig, producer, sequence, &["a"])), [-45, -45]);
    assert_eq!(send(&rig, producer, 0, &[&large]), -10);
    assert_eq!(send(&rig, producer, 2, &["a"]), 0);
}

#[test]
fn a_producer_in_this_process_has_nothing_stored_behind_a_first_batch_that_failed() {
    let rig = Rig::with(config(), TopicConfig::default().max_batch_bytes(200));
    let producer = rig.idempotent_producer();
    assert_eq!(code(rig.produce(0, idempotent(producer, 0, &[&"x".repeat(300)]))), 10);
    for _ in 0..2 {
        assert_eq!(code(rig.produce(0, idempotent(producer, 1, &["a"]))), 45);
    }
}

#[test]
fn batches_in_flight_behind_one_that_failed_are_out_of_order() {
    let config = config().driver(Driver::Manual);
    let rig = Rig::with(config, TopicConfig::default().max_batch_bytes(200));
    let producer = rig.idempotent_producer();
    let large = "x".repeat(300);
    let sent = ["a", &large, "c", "d", "e"].into_iter().zip(0..);
    let replies: Vec<_> = sent
        .map(|(value, at)| rig.broker.call(produce(0, idempotent(producer, at, &[value]))))
        .collect();
    rig.broker.flush();
    let outcome = |reply| {
        poll(pin!(reply)).map(|it: Answer<ProduceResponse>| it.unwrap().base_offsets.remove(0))
    };
    let codes = replies.into_iter().map(|it| outcome(it).unwrap().err().map(|it| it.code.number()));
    assert!(codes.eq([None, Some(10), Some(45), Some(45), Some(45)]));
}

#[test]
fn a_producer_is_forgotten_after_an_idle_day_and_may_then_start_anywhere() {
    let mut rig = Rig::new();
    let producer = rig.idempotent_producer();
    rig.produce(0, idempotent(producer, 0, &["a"])).unwrap();
    rig.clock.advance(Duration::from_secs(23 * 3600));
    rig.restart(Restart::Clean);
    assert_eq!(code(rig.produce(0, idempotent(producer, 9, &["b"]))), 45);
    rig.clock.advance(Duration::from_secs(3600));
    assert_eq!(rig.produce(0, idempotent(producer, 9, &["b"])), Ok(1));
}
