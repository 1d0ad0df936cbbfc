//! What waits for the replica, and what the replica costs.

use std::sync::Arc;
use std::time::Duration;

use semel_broker::api::*;
use semel_broker::{Broker, Driver};
use semel_storage::disk::{SimDisk, WriteFailure};
use semel_storage::replica::BucketFaults;

use super::support::*;

#[test]
fn nothing_is_answered_shown_or_written_before_the_replica_has_it() {
    let site = Site::new();
    let rig = site.begin();
    site.bucket.block(Some("create"));
    let (files, mut reply) = (rig.disk.files(), send(&rig, "a"));
    let mut question = rig.broker.submit(MetadataRequest { topics: None });
    site.clock.advance(7 * SECOND);
    rig.broker.flush();
    assert!(answer(&mut reply).is_none() && answer(&mut question).is_none());
    assert_eq!((rig.uncommitted(0), rig.watermarks(0)), (vec![], (0, 0)));
    assert!(rig.disk.files() == files);
    let readings = rig.broker.readings().replica.unwrap();
    assert_eq!(readings.lag, 7 * SECOND);
    assert!(readings.failure.unwrap().contains("cannot write simulated://bucket/chain/"));
    assert!(readings.traffic.failures > 0);

    site.bucket.block(None);
    rig.broker.flush();
    assert!(answer(&mut reply).unwrap().is_ok() && answer(&mut question).unwrap().is_ok());
    assert_eq!(rig.committed(0), ["a"]);
    assert_eq!(rig.broker.readings().replica.unwrap().lag, Duration::ZERO);
}

#[test]
fn a_commit_that_is_stored_waits_for_the_one_before_it() {
    let site = Site::new();
    let rig = site.begin();
    let (first, second) = (site.next_name(1), site.next_name(2));
    site.bucket.block(Some(&first));
    let mut replies = [send(&rig, "a"), send(&rig, "b")];
    assert_eq!(site.names("chain").last(), Some(&second), "uploads overlap");
    assert!(replies.iter_mut().all(|reply| answer(reply).is_none()));
    assert_eq!(rig.watermarks(0), (0, 0));

    site.bucket.block(None);
    rig.broker.flush();
    assert!(replies.iter_mut().all(|reply| answer(reply).unwrap().is_ok()));
    assert_eq!(site.start().committed(0), ["a", "b"]);
}

#[test]
fn a_write_whose_reply_was_lost_knows_its_own_object() {
    let site = Site::new();
    let rig = site.begin();
    site.bucket.set_faults(BucketFaults { lost_replies: 100, ..BucketFaults::default() });
    let mut reply = send(&rig, "a");
    assert!(answer(&mut reply).is_none());
    site.bucket.set_faults(BucketFaults::default());
    rig.broker.flush();
    assert!(answer(&mut reply).unwrap().is_ok());
    assert_eq!(site.start().committed(0), ["a"]);
}

#[test]
fn a_producer_that_retries_across_a_failover_writes_each_record_once() {
    let site = Site::new();
    let old = site.begin();
    let before = old.call(MetadataRequest { topics: None }).unwrap();
    let producer = old.idempotent_producer();
    old.produce(0, idempotent(producer, 0, &["a"])).unwrap();
    site.bucket.set_faults(BucketFaults { lost_replies: 100, ..BucketFaults::default() });
    let mut unanswered = old.broker.submit(produce(0, idempotent(producer, 1, &["b"])));
    old.broker.flush();
    assert!(answer(&mut unanswered).is_none());

    site.bucket.set_faults(BucketFaults::default());
    let new = site.start();
    assert_eq!(new.produce(0, idempotent(producer, 1, &["b"])), Ok(1));
    assert_eq!(new.produce(0, idempotent(producer, 2, &["c"])), Ok(2));
    assert_eq!(new.committed(0), ["a", "b", "c"]);
    let after = new.call(MetadataRequest { topics: None }).unwrap();
    assert_eq!((before.cluster, before.topics), (after.cluster, after.topics));
}

#[test]
fn an_idle_broker_sends_nothing_but_heartbeats() {
    let site = Site::new();
    let rig = site.begin();
    site.count(&rig, 0..3);
    // The commits stand for this first heartbeat.
    rig.broker.tick();
    site.bucket.take_requests();
    for _ in 0..48 {
        site.clock.advance(3600 * SECOND);
        rig.broker.tick();
        assert_eq!(rig.committed(0), numbers(3));
        rig.call(MetadataRequest { topics: None }).unwrap();
    }
    let heartbeat = [format!("get {}", site.next_name(1)), "put heartbeat".into()];
    assert!(site.bucket.take_requests().chunks(2).eq([&heartbeat[..]; 48]));
}

#[test]
fn constant_load_is_one_write_for_each_interval_and_nothing_else() {
    let site = Site::with(1, |replica| replica.write_interval(Duration::from_millis(100)));
    let rig = site.begin();
    site.bucket.take_requests();
    for _ in 0..1000 {
        site.clock.advance(Duration::from_millis(10));
        send(&rig, "a");
    }
    let requests = site.bucket.take_requests();
    assert!((100..=104).contains(&requests.len()), "{}", requests.len());
    assert!(requests.iter().all(|it| it.starts_with("create chain/")));

    site.clock.set(site.clock.now_ms() - 3_600_000);
    let mut reply = send(&rig, "a");
    site.clock.advance(Duration::from_millis(100));
    rig.broker.flush();
    assert!(answer(&mut reply).is_some(), "a clock that goes back holds nothing up");
}

#[test]
fn a_stop_that_cannot_reach_the_replica_says_so_and_leaves_a_sound_directory() {
    let site = Site::new();
    let rig = site.begin();
    site.count(&rig, 0..1);
    site.bucket.block(Some("create"));
    let mut reply = send(&rig, "unanswered");
    let error = rig.broker.close().unwrap_err();
    assert!(error.message.contains("did not reach the replica"), "{error}");
    assert_eq!(code(answer(&mut reply).unwrap()), 56);
    site.bucket.block(None);
    assert_eq!(site.start_on(&rig.disk.reboot()).unwrap().committed(0), numbers(1));
}

#[test]
fn a_replica_that_is_emptied_under_its_owner_stops_the_writes() {
    let site = Site::forgetful();
    let rig = site.begin();
    site.names("").iter().for_each(|name| site.bucket.tamper(name, None));
    let error = (0..10).find_map(|_| rig.produce(0, plain(&["a"])).err()).unwrap();
    assert!(error.message.contains("objects have been deleted from the replica"), "{error}");
}

#[test]
fn the_next_heartbeat_after_a_commit_finds_that_out() {
    let site = Site::new();
    let rig = site.begin();
    site.names("").iter().for_each(|name| site.bucket.tamper(name, None));
    site.count(&rig, 0..1);
    site.clock.advance(2 * SECOND);
    rig.broker.tick();
    rig.broker.flush();
    let error = rig.produce(0, plain(&["a"])).unwrap_err();
    assert!(error.message.contains("objects have been deleted from the replica"), "{error}");
}

#[test]
fn a_disk_that_fills_while_several_commits_are_on_their_way_takes_them_all_later() {
    for lag in [Duration::ZERO, SECOND] {
        for writes in 0..12 {
            let mut site = Site::with(1, |replica| replica.lag(lag));
            site.broker = site.broker.bulk_bytes(1).journal_bytes(1024);
            let rig = site.begin();
            site.bucket.block(Some("create"));
            let mut replies: Vec<_> = (0..4).map(|it| send(&rig, &it.to_string())).collect();
            rig.disk.fail_write_as(WriteFailure::Full, writes);
            site.bucket.block(None);
            replies.extend((4..8).map(|it| send(&rig, &it.to_string())));
            rig.disk.clear_faults();
            (0..4).for_each(|_| rig.broker.flush());

            let answers = replies.iter_mut().map(|reply| answer(reply).unwrap());
            let is_stored =
                |it: &_| matches!(it, Ok(Response::Produce(it)) if it.base_offsets[0].is_ok());
            let acknowledged = numbers(8).into_iter().zip(answers).filter(|(_, it)| is_stored(it));
            let held = rig.committed(0);
            assert!(acknowledged.map(|(value, _)| value).all(|value| held.contains(&value)));
            assert!(held.starts_with(&numbers(4)));
            assert_eq!(site.restore(None).unwrap().committed(0), held);
            assert_eq!(site.start_on(&rig.disk.reboot()).unwrap().committed(0), held);
        }
    }
}

#[test]
fn the_cleaners_thread_waits_for_its_changes_to_get_their_turn() {
    use crate::cleaning::support::{compacted, keyed};
    let site = Site::with(1, |replica| replica.write_interval(Duration::from_millis(5)));
    let config = site.broker.clone().driver(Driver::Thread).replica(site.replica.clone());
    let broker =
        Broker::open_with(Arc::new(SimDisk::new(1)), Arc::new(SystemClock), config).unwrap();
    let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let config = compacted(&[("segment.bytes", "1024")]);
    let create = CreateTopicRequest { name: TOPIC.into(), partitions: 1, config };
    tokio.block_on(broker.call(create)).unwrap();
    for number in 0..20 {
        let batch = keyed(1, None, &[&format!("k={number:0600}")]);
        tokio.block_on(broker.call(produce(0, batch))).unwrap();
        broker.clean();
        let described = tokio.block_on(broker.call(DescribeStorageRequest)).unwrap();
        let topic = described.into_iter().find(|it| it.partition == partition(0)).unwrap();
        assert_eq!(topic.compacted_before, number + 1);
        assert!(topic.bytes < 1200, "{topic:?}");
    }
    broker.close().unwrap();
    assert!(site.restore(None).unwrap().table().ends_with(&format!("19:k={:0600}", 19)));
}
