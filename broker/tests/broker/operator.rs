//! Growing a topic, changing its settings, deleting its records, and aborting a transaction.

use std::pin::pin;
use std::time::Duration;

use fastrand::Rng;
use semel_broker::Driver;
use semel_broker::api::IsolationLevel::{ReadCommitted, ReadUncommitted};
use semel_broker::api::*;
use semel_storage::batch::{BatchBuilder, Compression, RecordBatch};
use semel_storage::disk::SimDisk;

use crate::support::*;

fn trim(before: Option<i64>) -> DeleteRecordsRequest {
    DeleteRecordsRequest { partition: partition(0), before }
}

fn alter(changes: &[(&str, SettingChange)]) -> AlterTopicRequest {
    let changes = changes.iter().map(|(name, change)| ((*name).into(), change.clone())).collect();
    AlterTopicRequest { name: TOPIC.into(), reset: false, changes, validate_only: false }
}

fn set(value: &str) -> SettingChange {
    SettingChange::Set(value.into())
}

impl Rig {
    fn topic(&self) -> TopicMetadata {
        let topics = Some(vec![TOPIC.into()]);
        self.call(MetadataRequest { topics }).unwrap().topics.remove(0).unwrap()
    }

    fn start(&self) -> i64 {
        self.list(0, OffsetSpec::Earliest, ReadUncommitted).unwrap().unwrap().offset
    }

    /// The committed values of partition 0 from its start.
    fn kept(&self) -> Vec<String> {
        let (start, mut records) = (self.start(), Vec::new());
        let mut position = start;
        while position < self.watermarks(0).0 {
            position =
                visible_records(self.fetch(0, position, ReadCommitted).unwrap(), &mut records);
        }
        records.into_iter().filter(|(offset, _)| *offset >= start).map(|it| it.1).collect()
    }

    fn segments(&self) -> usize {
        let files = self.disk.files().into_iter();
        files.filter(|(path, _)| path.contains(".t-0.") && path.ends_with(".log")).count()
    }
}

#[test]
fn a_topic_grows_and_keeps_its_records_and_its_incarnation() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let grow = |name: &str, partitions, validate_only| {
            rig.call(GrowTopicRequest { name: name.into(), partitions, validate_only })
        };
        let before = rig.topic();
        rig.produce(1, plain(&["old"])).unwrap();
        for partitions in [-1, 2, i32::MAX] {
            assert_eq!(code(grow(TOPIC, partitions, false)), 37);
        }
        assert_eq!(code(grow(CONSUMER_OFFSETS_TOPIC, 2, false)), 17);
        grow(TOPIC, 9, true).unwrap();
        grow(TOPIC, 3, false).unwrap();
        rig.produce(2, plain(&["new"])).unwrap();
        rig.restart(how);
        assert_eq!(rig.topic(), TopicMetadata { partitions: 3, ..before });
        assert_eq!([rig.committed(1), rig.committed(2)], [["old"], ["new"]]);
    }
}

#[test]
fn settings_change_together_or_not_at_all() {
    let rig = Rig::new();
    for (bad, expected) in [
        (("segment.bytes", set("12")), 40),
        (("no.such.thing", set("1")), 40),
        (("cleanup.policy", SettingChange::Append("shred".into())), 40),
        (("remote.storage.enable", set("true")), 40),
        (("compression.gzip.level", set("0")), 40),
        (("leader.replication.throttled.replicas", set("0:1,*")), 40),
        (("segment.ms", SettingChange::Append("1".into())), 40),
        (("retention.ms", set("2")), 42),
    ] {
        assert_eq!(code(rig.call(alter(&[("retention.ms", set("1")), bad]))), expected);
    }
    let compact = alter(&[("cleanup.policy", SettingChange::Append("compact".into()))]);
    rig.call(AlterTopicRequest { validate_only: true, ..compact.clone() }).unwrap();
    assert_eq!(rig.topic().config, TopicConfig::default());
    rig.call(compact).unwrap();
    assert_eq!(rig.topic().config.cleanup_policy, CleanupPolicy::CompactAndDelete);
    rig.call(AlterTopicRequest { reset: true, ..alter(&[]) }).unwrap();
    assert_eq!(rig.topic().config, TopicConfig::default());
}

#[test]
fn changed_settings_take_effect_and_last() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let changes = [
            ("max.message.bytes", set("900")),
            ("segment.bytes", set("1024")),
            ("message.timestamp.type", set("LogAppendTime")),
        ];
        rig.call(alter(&changes)).unwrap();
        rig.restart(how);
        assert_eq!(code(rig.produce(0, plain(&[&"x".repeat(900)]))), 10);
        for _ in 0..3 {
            rig.produce(0, plain(&[&"x".repeat(600)])).unwrap();
        }
        rig.restart(Restart::Clean);
        assert_eq!(rig.segments(), 3, "{how:?}");
        let mut batches = RecordBatch::split(rig.fetch(0, 0, ReadCommitted).unwrap().batches);
        let records = batches.next().unwrap().unwrap().decode(0).unwrap();
        assert_eq!(records.iter().next().unwrap().unwrap().timestamp, rig.clock.now_ms());
    }
}

#[test]
fn sizes_beyond_the_brokers_limits_are_reported_as_set_and_act_as_those_limits() {
    let mut rig = Rig::new();
    let sizes = ["max.message.bytes", "segment.bytes"];
    rig.call(alter(&sizes.map(|name| (name, set("2147483647"))))).unwrap();
    rig.restart(Restart::PowerCut);
    let config = rig.topic().config;
    assert_eq!((config.max_batch_bytes, config.segment_bytes), (64 << 20, 1 << 30));
    let reported = config.settings().filter(|it| sizes.contains(&it.name)).map(|it| it.value);
    assert!(reported.eq(["2147483647"; 2]));
}

#[test]
fn a_topic_with_no_cleanup_policy_keeps_everything_until_it_is_given_one() {
    let rig = Rig::new();
    let change = |change| rig.call(alter(&[("cleanup.policy", change)])).unwrap();
    change(SettingChange::Subtract("delete".into()));
    rig.call(alter(&[("retention.ms", set("1"))])).unwrap();
    rig.produce(0, plain(&["old"])).unwrap();
    rig.wait(Duration::from_secs(60));
    assert_eq!(rig.storage().start_offset, 0);
    change(SettingChange::Append("delete".into()));
    rig.wait(Duration::from_secs(60));
    assert_eq!(rig.storage().start_offset, 1);
}

#[test]
fn a_record_of_a_compressed_batch_may_be_no_larger_than_its_topic_allows() {
    let rig = Rig::new();
    rig.call(alter(&[("max.decompressed.message.bytes", set("507"))])).unwrap();
    let send = |codec, sizes: &[usize]| {
        let mut builder = BatchBuilder::new();
        sizes.iter().for_each(|size| builder.push(1, None, Some(&vec![0; *size]), &[]));
        rig.produce(0, builder.finish(codec, None).into_bytes())
    };
    assert_eq!(send(Compression::Zstd, &[500, 500]), Ok(0));
    assert_eq!(code(send(Compression::Zstd, &[1, 501])), 87);
    assert_eq!(send(Compression::None, &[501]), Ok(2));
}

#[test]
fn a_compacted_topic_refuses_a_whole_transaction_for_a_record_without_a_key() {
    let rig = Rig::with(config(), TopicConfig::default().cleanup_policy(CleanupPolicy::Compact));
    assert_eq!(code(rig.call(round(rig.init(ID), &[(0, "keyless")]))), 87);
    assert_eq!((rig.watermarks(0), code(rig.call(trim(None)))), ((0, 0), 44));
}

#[test]
fn deleting_records_frees_their_files_and_keeps_the_offsets() {
    for how in RESTARTS {
        let mut rig = Rig::with(config(), TopicConfig::default().segment_bytes(1 << 10));
        let value = "x".repeat(400);
        for _ in 0..4 {
            rig.produce(0, plain(&[&value, &value])).unwrap();
        }
        assert_eq!([9, -2].map(|offset| code(rig.call(trim(Some(offset))))), [1, 1]);
        assert_eq!([5, 3].map(|offset| rig.call(trim(Some(offset)))), [Ok(5), Ok(5)]);
        rig.restart(how);
        assert_eq!((rig.start(), rig.segments(), rig.kept().len()), (5, 2, 3), "{how:?}");
        assert_eq!(code(rig.fetch(0, 4, ReadUncommitted)), 1);
        let by_time = rig.list(0, OffsetSpec::Timestamp(0), ReadUncommitted).unwrap();
        assert_eq!(by_time.unwrap().offset, 5);

        assert_eq!(rig.call(trim(None)), Ok(8));
        rig.restart(how);
        assert_eq!((rig.start(), rig.produce(0, plain(&["next"]))), (8, Ok(8)), "{how:?}");
    }
}

#[test]
fn a_producer_is_remembered_when_its_records_are_gone() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let producer = rig.idempotent_producer();
        rig.produce(0, idempotent(producer, 0, &["a"])).unwrap();
        rig.produce(0, idempotent(producer, 1, &["b"])).unwrap();
        rig.call(trim(None)).unwrap();
        rig.restart(how);
        assert_eq!(rig.produce(0, idempotent(producer, 1, &["b"])), Ok(1), "{how:?}");
        assert_eq!(code(rig.produce(0, idempotent(producer, 5, &["gap"]))), 45, "{how:?}");
        assert_eq!(rig.watermarks(0), (2, 2));
    }
}

#[test]
fn deleting_records_spares_an_open_transaction_and_uncovers_no_aborted_one() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let producer = rig.init(ID);
        rig.produce(0, plain(&["old"])).unwrap();
        rig.write(ID, producer, 0, 0, "aborted");
        rig.write(ID, producer, 0, 1, "aborted");
        assert_eq!((code(rig.call(trim(Some(2)))), rig.call(trim(None))), (44, Ok(1)));
        rig.end(ID, producer, false).unwrap();
        rig.produce(0, plain(&["new"])).unwrap();
        rig.call(trim(Some(2))).unwrap();
        assert_eq!(rig.kept(), ["new"]);
        rig.restart(how);
        assert_eq!(rig.kept(), ["new"], "{how:?}");
    }
}

#[test]
fn a_power_cut_among_writes_and_deletions_leaves_a_state_that_was_asked_for() {
    for seed in 0..150 {
        let mut rng = Rng::with_seed(seed);
        let config = (config().driver(Driver::Manual).bulk_bytes(rng.usize(200..1_500)))
            .journal_bytes(rng.u64(1_000..20_000));
        let mut rig = open(&SimDisk::new(seed), &config).unwrap();
        rig.create(TOPIC, 1, TopicConfig::default().segment_bytes(1 << rng.u8(10..13))).unwrap();
        let value =
            |offset: i64| format!("{offset:0width$}", width = 1 + offset as usize * 97 % 700);
        let (mut start, mut end) = (0, 0);
        for _crash in 0..6 {
            rig.disk.cut_power_after(rng.u64(..80));
            let mut possible = Vec::new();
            for _group in 0..12 {
                possible = vec![(start, end)];
                let requests = (0..rng.usize(1..4)).map(|_| {
                    if rng.u8(..3) == 0 {
                        start = if rng.bool() { end } else { rng.i64(start..=end) };
                        return rig.broker.submit(trim(Some(start)));
                    }
                    end += 2;
                    rig.broker.submit(produce(0, plain(&[&value(end - 2), &value(end - 1)])))
                });
                let replies: Vec<_> = requests.collect();
                possible.push((start, end));
                rig.broker.flush();
                if !replies.into_iter().all(|reply| poll(pin!(reply)).unwrap().is_ok()) {
                    break;
                }
                possible.remove(0);
            }
            let disk = rig.disk.reboot();
            if rng.bool() {
                spoil_caches(&disk);
            }
            rig = open(&disk, &config).unwrap_or_else(|error| panic!("seed {seed}: {error}"));
            (start, end) = (rig.start(), rig.watermarks(0).1);
            assert!(possible.contains(&(start, end)), "seed {seed}: {start}..{end}, {possible:?}");
            assert_eq!(rig.kept(), (start..end).map(value).collect::<Vec<_>>(), "seed {seed}");
        }
    }
}

#[test]
fn the_greatest_timestamp_is_found_among_the_readable_records() {
    let rig = Rig::new();
    let greatest = || {
        let found = rig.list(0, OffsetSpec::MaxTimestamp, ReadCommitted).unwrap();
        found.map(|it| (it.offset, it.timestamp.unwrap()))
    };
    let write = |times: &[i64]| {
        let mut builder = BatchBuilder::new();
        times.iter().for_each(|time| builder.push(*time, None, Some(b"v"), &[]));
        rig.produce(0, builder.finish(Compression::None, None).into_bytes()).unwrap();
    };
    assert_eq!(greatest(), None);
    write(&[10, 90, 20]);
    write(&[30, 30]);
    assert_eq!(greatest(), Some((1, 90)));
    rig.call(trim(Some(2))).unwrap();
    rig.write(ID, rig.init(ID), 0, 0, "open");
    write(&[99]);
    assert_eq!(greatest(), Some((3, 30)));
}

#[test]
fn an_abort_from_outside_ends_the_whole_transaction_and_fences_its_owner() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let producer = rig.init(ID);
        let abort = |producer, number| {
            rig.call(AbortTransactionRequest { producer, partitions: vec![partition(number)] })
        };
        assert_eq!(code(abort(producer, 0)), 48);
        rig.write(ID, producer, 0, 0, "a");
        assert_eq!(code(abort(producer, 1)), 48);
        rig.write(ID, producer, 1, 0, "b");
        assert_eq!(code(abort(ProducerIdentity { epoch: 9, ..producer }, 0)), 47);
        assert_eq!(code(abort(ProducerIdentity { id: 9, ..producer }, 0)), 48);

        abort(producer, 0).unwrap();
        rig.restart(how);
        assert_eq!([0, 1].map(|number| rig.watermarks(number)), [(2, 2); 2]);
        assert_eq!((rig.committed(1).len(), code(rig.end(ID, producer, true))), (0, 90));
        assert_eq!(code(rig.add(ID, producer, &[0])), 90);
    }
}
