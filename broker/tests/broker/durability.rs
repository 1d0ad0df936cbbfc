//! What is promised when, and what it costs.

use std::pin::pin;
use std::time::Duration;

use semel_broker::Driver;
use semel_broker::api::*;
use semel_storage::disk::SimDisk;

use crate::support::*;

fn manual() -> Rig {
    Rig::with(config().driver(Driver::Manual), TopicConfig::default())
}

fn with_partitions(partitions: i32) -> Rig {
    let rig = open(&SimDisk::new(1), &config()).unwrap();
    rig.create(TOPIC, partitions, TopicConfig::default()).unwrap();
    rig
}

#[test]
fn nothing_is_answered_or_shown_before_it_is_durable() {
    let rig = manual();
    let request = TransactRequest { offsets: Some(offsets(1)), ..round(rig.init(ID), &[(0, "a")]) };
    let group = OffsetFetchRequest { group: GROUP.into(), partitions: None, require_stable: true };
    let mut replies = [
        rig.broker.submit(request.clone()),
        rig.broker.submit(request),
        rig.broker.submit(group),
        rig.broker.submit(MetadataRequest::default()),
    ];
    assert!(replies.iter_mut().all(|reply| poll(pin!(reply)).is_none()));
    let read = rig.broker.call(fetch(0, 0, IsolationLevel::ReadUncommitted));
    assert_eq!(poll(pin!(read)).unwrap().unwrap().partitions, [Ok(FetchedPartition::default())]);

    let syncs = rig.disk.syncs();
    rig.broker.flush();
    assert_eq!(rig.disk.syncs(), syncs + 1);
    assert!(replies.iter_mut().all(|reply| poll(pin!(reply)).unwrap().is_ok()));
}

#[test]
fn a_small_round_over_64_partitions_takes_one_sync() {
    let rig = with_partitions(64);
    let mut producer = rig.init(ID);
    let writes: Vec<_> = (0..64).map(|number| (number, "small")).collect();
    for offset in 0..3 {
        let (syncs, operations) = (rig.disk.syncs(), rig.disk.operations());
        let request =
            TransactRequest { offsets: Some(offsets(offset)), ..round(producer, &writes) };
        producer = rig.call(request).unwrap().producer;
        assert_eq!((rig.disk.syncs() - syncs, rig.disk.operations() - operations), (1, 3));
    }
}

#[test]
fn bulk_data_is_written_once_with_a_sync_for_each_file() {
    let rig = Rig::new();
    let value = "x".repeat(500_000);
    let producer = rig.call(round(rig.init(ID), &[(0, &value), (1, &value)])).unwrap().producer;
    let (syncs, written) = (rig.disk.syncs(), rig.disk.bytes_written());
    rig.call(round(producer, &[(0, &value), (1, &value)])).unwrap();
    assert_eq!(rig.disk.syncs() - syncs, 3);
    assert!(rig.disk.bytes_written() - written < 1_020_000);
}

#[test]
fn an_idle_broker_writes_nothing() {
    let rig = Rig::new();
    rig.call(round(rig.init(ID), &[(0, "a")])).unwrap();
    let operations = rig.disk.operations();
    for _ in 0..48 {
        rig.clock.advance(Duration::from_secs(3600));
        rig.broker.tick();
        assert_eq!((rig.committed(0).len(), rig.group_offset(true)), (1, Ok(None)));
    }
    assert_eq!(rig.disk.operations(), operations);
}

#[test]
fn after_a_failed_sync_the_disk_is_left_alone_and_reads_go_on() {
    let rig = Rig::new();
    rig.produce(0, plain(&["safe"])).unwrap();
    rig.disk.fail_sync_after(0);
    let error = rig.produce(0, plain(&["unknown"])).unwrap_err();
    assert!(error.code == ErrorCode::StorageError && error.message.contains("semel.journal"));

    let operations = rig.disk.operations();
    assert_eq!(code(rig.produce(0, plain(&["refused"]))), 56);
    assert_eq!(code(rig.call(init(ID, None))), 56);
    assert_eq!(rig.uncommitted(0), ["safe"]);
    assert_eq!(rig.call(MetadataRequest::default()).unwrap().topics.len(), 3);
    assert_eq!(code(rig.broker.close()), 56);
    assert_eq!(rig.disk.operations(), operations);

    let rig = open(&rig.disk, &config()).unwrap();
    assert_eq!(rig.committed(0)[0], "safe");
    rig.produce(0, plain(&["again"])).unwrap();
}

#[test]
fn closing_finishes_what_was_submitted_and_refuses_the_rest() {
    let rig = manual();
    let reply = rig.broker.call(produce(0, plain(&["a"])));
    rig.broker.close().unwrap();
    assert_eq!(poll(pin!(reply)).unwrap().unwrap().base_offsets, [Ok(0)]);
    assert_eq!(code(rig.produce(0, plain(&["b"]))), 8);
    assert_eq!(rig.broker.close(), Ok(()));
    assert_eq!(open(&rig.disk.reboot(), &config()).unwrap().committed(0), ["a"]);
}

#[test]
fn the_journal_is_recycled_and_start_up_does_not_read_the_logs() {
    let mut rig = Rig::with(config().journal_bytes(16 << 10), TopicConfig::default());
    let (mut producer, value) = (rig.init(ID), "x".repeat(1_000));
    for offset in 0..1_000 {
        let request =
            TransactRequest { offsets: Some(offsets(offset)), ..round(producer, &[(0, &value)]) };
        producer = rig.call(request).unwrap().producer;
    }
    // Each start takes a checkpoint, whose snapshot must survive the next cut.
    for _ in 0..20 {
        let bytes_read = rig.disk.bytes_read();
        rig.restart(Restart::PowerCut);
        assert!(rig.disk.bytes_read() - bytes_read < 64 << 10);
    }
    assert_eq!((rig.committed(0).len(), rig.group_offset(true)), (1_000, Ok(Some(999))));
}

#[test]
fn a_thousand_partitions_keep_few_files_open() {
    let mut rig = Rig::with(config().bulk_bytes(1), TopicConfig::default());
    rig.call(DeleteTopicRequest { name: TOPIC.into() }).unwrap();
    rig.create(TOPIC, 1_000, TopicConfig::default()).unwrap();
    let writes: Vec<_> = (0..1_000).map(|number| (number, "a")).collect();
    rig.call(round(rig.init(ID), &writes)).unwrap();
    assert!(rig.disk.open_files() <= 257);
    rig.restart(Restart::PowerCut);
    assert!((0..1_000).all(|number| rig.committed(number) == ["a"]));
    assert!(rig.disk.open_files() <= 257);
}

#[test]
fn the_same_seed_and_requests_give_the_same_files() {
    let run = || {
        let mut rig = Rig::new();
        rig.call(round(rig.init(ID), &[(0, "a"), (1, "b")])).unwrap();
        rig.restart(Restart::PowerCut);
        rig.call(round(rig.init(ID), &[(1, "c")])).unwrap();
        rig.disk.files()
    };
    assert!(run() == run());
}

#[test]
fn a_start_without_room_shows_nothing_that_a_failed_sync_has_left_only_in_the_cache() {
    let mut rig = Rig::new();
    for count in 1..10 {
        rig.disk.fail_sync_after(0);
        rig.produce(0, plain(&["in doubt"])).unwrap_err();
        let full = rig.disk.kill_process();
        full.fail_write_as(semel_storage::disk::WriteFailure::Full, 0);
        let reading = open(&full, &config()).unwrap();
        assert_eq!(reading.committed(0).len(), count);

        rig = open(&full.reboot(), &config()).unwrap();
        assert_eq!(rig.committed(0).len(), count);
    }
}
