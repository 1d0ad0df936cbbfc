//! What happens while a pass or a read is half done.

use semel_broker::api::IsolationLevel::ReadCommitted;
use semel_broker::api::*;
use semel_broker::{Broker, BrokerConfig, Driver};
use semel_storage::disk::SimDisk;

use super::support::*;
use crate::meddled::{Meddled, When};
use crate::support::*;

/// A log with an aborted record in a closed segment, whose next reader is overtaken.
fn about_to_be_overtaken(when: When, topic: TopicConfig) -> Rig {
    let disk = Meddled::new(SimDisk::new(1));
    let rig = disk.start(&config()).unwrap();
    rig.create(TOPIC, 1, topic.segment_bytes(1024)).unwrap();
    let writer = rig.init(ID);
    rig.put(&["a=1", "a=2"]);
    rig.transact(ID, writer, &["a=aborted"], false);
    rig.finish(ID, writer, false);
    rig.fill(1);
    let mut cleaner = Some(rig.broker.clone());
    disk.on_open(move |point, _| cleaner.take_if(|_| point == when).iter().for_each(Broker::clean));
    rig
}

#[test]
fn a_read_that_compaction_overtakes_neither_fails_nor_shows_an_aborted_record() {
    for when in [When::BeforeOpening, When::AfterOpening] {
        let (rig, mut records) = (about_to_be_overtaken(when, compacted(&[])), Vec::new());
        sift(rig.fetch(0, 0, ReadCommitted).unwrap(), 0, &mut records);
        assert_eq!(records, [(1, "a=2".into())]);

        let rig = about_to_be_overtaken(when, compacted(&[]));
        assert!(rig.list(0, OffsetSpec::Timestamp(0), ReadCommitted).unwrap().unwrap().offset <= 1);
        assert_eq!(rig.storage().compacted_before, 4);
    }
}

#[test]
fn a_read_that_retention_overtakes_is_out_of_range() {
    for when in [When::BeforeOpening, When::AfterOpening] {
        let rig = about_to_be_overtaken(when, topic(&[("retention.bytes", "1")]));
        assert_eq!(code(rig.fetch(0, 0, ReadCommitted)), 1);
        let rig = about_to_be_overtaken(when, topic(&[("retention.bytes", "1")]));
        assert_eq!(
            rig.list(0, OffsetSpec::Timestamp(0), ReadCommitted).unwrap().unwrap().offset,
            4
        );
    }
}

/// Runs `interrupt` after each number of steps of a pass in turn, then lets the cleaner finish.
fn at_every_step<T>(interrupt: impl Fn(&Rig) -> T, check: impl Fn(&Rig, T)) {
    for steps in 0.. {
        let settings = [
            ("cleanup.policy", "compact,delete"),
            ("segment.bytes", "1024"),
            ("delete.retention.ms", "0"),
        ];
        let mut rig = Rig::with(config().driver(Driver::Manual), compacted(&settings));
        for key in ["a", "b", "a", "c", "d", "d"] {
            rig.put(&[&format!("{key}={}", "x".repeat(900)), if key == "c" { "b" } else { "e=1" }]);
        }
        (0..steps).for_each(|_| rig.broker.tick());
        let is_last = !rig.table().contains("7:b");
        let noted = interrupt(&rig);
        (0..100).for_each(|_| rig.broker.tick());
        let all = rig.call(DescribeStorageRequest).unwrap();
        assert!(all.iter().all(|it| it.compaction_error.is_none()), "{all:?}");
        let files = rig.on_disk(TOPIC);
        rig.restart(Restart::PowerCut);
        assert!(files.0 <= rig.on_disk(TOPIC).0, "a file was left behind");
        check(&rig, noted);
        if is_last {
            return assert!(steps > 13, "the tombstone must outlive the first pass");
        }
    }
}

#[test]
fn a_hold_that_comes_during_a_pass_is_kept() {
    let held = |rig: &Rig| (rig.call(hold()).unwrap(), rig.table()).1;
    at_every_step(held, |rig, table| assert_eq!(rig.table(), table));

    let request = || HoldRequest { only_tombstones: true, ..hold() };
    let held = |rig: &Rig| rig.call(request()).unwrap()[0].tombstones_from;
    at_every_step(held, |rig, from| assert_eq!(rig.table().contains("7:b"), from <= 7));
}

#[test]
fn a_pass_gives_way_to_a_deletion_and_to_other_settings() {
    let delete = DeleteRecordsRequest { partition: partition(0), before: Some(5) };
    at_every_step(
        |rig| rig.call(delete.clone()).unwrap(),
        |rig, _| assert!(rig.table().starts_with("6:c=") || rig.table().starts_with("5:e=")),
    );
    at_every_step(
        |rig| rig.call(DeleteTopicRequest { name: TOPIC.into() }).unwrap(),
        |rig, ()| assert_eq!(rig.on_disk(TOPIC), (0, 0)),
    );
    let reset = AlterTopicRequest {
        name: TOPIC.into(),
        reset: true,
        changes: vec![],
        validate_only: false,
    };
    at_every_step(
        |rig| (rig.call(reset.clone()).unwrap(), rig.table()).1,
        |rig, table| assert_eq!(rig.table(), table),
    );
}

#[tokio::test]
async fn a_program_that_only_runs_for_a_moment_gets_its_logs_compacted() {
    let dir = tempfile::tempdir().unwrap();
    let open = || Broker::open(&dir, BrokerConfig::default()).unwrap();
    let create = CreateTopicRequest { name: TOPIC.into(), partitions: 1, config: compacted(&[]) };
    open().call(create).await.unwrap();
    let record = format!("a={}", "x".repeat(600_000));
    for _ in 0..10 {
        let broker = open();
        broker.call(produce(0, keyed(1, None, &[&record]))).await.unwrap();
        broker.close().unwrap();
    }
    let all = open().call(DescribeStorageRequest).await.unwrap();
    assert!(all[2].bytes < 2_500_000, "{all:?}");
}
