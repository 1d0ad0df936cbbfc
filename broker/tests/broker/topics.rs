//! Topics, and what may be written to them.

use bytes::Bytes;
use semel_broker::api::*;
use semel_storage::batch::{BatchBuilder, Compression, Marker, RecordBatch};

use crate::support::*;

#[test]
fn deleting_by_id_spares_a_later_topic_of_the_same_name() {
    let rig = Rig::new();
    let create = || rig.create("again", 1, TopicConfig::default()).unwrap().incarnation;
    let delete =
        |incarnation| rig.call(DeleteTopicByIdRequest { name: "again".into(), incarnation });
    let first = create();
    assert_eq!(delete(first), Ok(()));
    let second = create();
    assert_eq!((code(delete(first)), delete(second)), (100, Ok(())));
}

fn describe(rig: &Rig, name: &str) -> Answer<TopicMetadata> {
    rig.call(MetadataRequest { topics: Some(vec![name.into()]) })?.topics.remove(0)
}

#[test]
fn a_topic_keeps_its_settings_and_incarnation() {
    let mut rig = Rig::new();
    let config =
        TopicConfig::default().cleanup_policy(CleanupPolicy::Compact).max_batch_bytes(64 << 20);
    let created = rig.create("changelog", 3, config.clone()).unwrap();
    assert_eq!((created.partitions, &created.config, created.internal), (3, &config, false));
    let all = rig.call(MetadataRequest::default()).unwrap();
    assert_eq!(all.topics.len(), 4);
    for how in [Restart::PowerCut, Restart::Clean, Restart::WithoutCaches] {
        rig.restart(how);
        assert_eq!(describe(&rig, "changelog").as_ref(), Ok(&created));
        assert_eq!(rig.call(MetadataRequest::default()).as_ref(), Ok(&all));
    }
}

#[test]
fn a_bad_name_count_or_setting_is_refused() {
    let rig = Rig::new();
    let usual = TopicConfig::default;
    rig.create("a.b", 1, usual()).unwrap();
    for name in ["", ".", "..", "../x", "a/b", "a b", "é", "a_b", &"x".repeat(250)] {
        assert_eq!(code(rig.create(name, 1, usual())), 17, "{name}");
    }
    for name in [TOPIC, TRANSACTION_STATE_TOPIC] {
        assert_eq!(code(rig.create(name, 1, usual())), 36);
    }
    for partitions in [0, -1, 9_998, i32::MAX] {
        assert_eq!(code(rig.create("new", partitions, usual())), 37);
    }
    for config in [usual().max_batch_bytes((64 << 20) + 1), usual().segment_bytes(0)] {
        assert_eq!(code(rig.create("new", 1, config)), 40);
    }
    assert_eq!(code(describe(&rig, "new")), 3);
}

#[test]
fn a_topic_that_is_deleted_and_created_again_has_nothing_of_the_old_one() {
    for how in RESTARTS {
        let mut rig = Rig::new();
        let (old, producer) = (describe(&rig, TOPIC).unwrap(), rig.init(ID));
        rig.produce(0, plain(&[&"x".repeat(100_000)])).unwrap();
        rig.call(OffsetCommitRequest { offsets: offsets(1) }).unwrap();
        let open = TransactRequest {
            commit: false,
            offsets: Some(offsets(2)),
            ..round(producer, &[(0, "a")])
        };
        rig.call(open).unwrap();
        rig.call(DeleteTopicRequest { name: TOPIC.into() }).unwrap();
        assert!(rig.disk.files().iter().all(|(path, _)| !path.contains(".t-0.")));

        rig.restart(how);
        assert_ne!(
            rig.create(TOPIC, 1, TopicConfig::default()).unwrap().incarnation,
            old.incarnation
        );
        rig.call(end_and_raise(producer, true)).unwrap();
        rig.restart(how);
        assert_eq!((rig.watermarks(0), rig.group_offset(true)), ((0, 0), Ok(None)));
    }
}

#[test]
fn clients_cannot_write_markers_or_change_internal_topics() {
    let rig = Rig::new();
    let producer = rig.init(ID);
    rig.add(ID, producer, &[0]).unwrap();
    let marker = RecordBatch::new_marker(Marker::Commit, producer.id, producer.epoch, 0);
    assert_eq!(code(rig.produce(0, marker.into_bytes())), 87);
    assert_eq!(rig.write(ID, producer, 0, 0, "unharmed"), 0);

    for name in [TRANSACTION_STATE_TOPIC, CONSUMER_OFFSETS_TOPIC] {
        assert!(describe(&rig, name).unwrap().internal);
        let mut request = produce(0, keyed(Some(b"key")));
        request.batches[0].partition = TopicPartition::new(name, 0);
        assert_eq!(code(rig.call(request).unwrap().base_offsets.remove(0)), 17);
        assert_eq!(code(rig.call(DeleteTopicRequest { name: name.into() })), 17);
    }
}

fn keyed(key: Option<&[u8]>) -> Bytes {
    let mut builder = BatchBuilder::new();
    builder.push(0, key, Some(b"value"), &[]);
    builder.finish(Compression::None, None).into_bytes()
}

#[test]
fn a_compacted_topic_needs_keys_and_an_empty_key_will_do() {
    let rig = Rig::with(config(), TopicConfig::default().cleanup_policy(CleanupPolicy::Compact));
    assert_eq!(code(rig.produce(0, keyed(None))), 87);
    assert_eq!(rig.produce(0, keyed(Some(b""))), Ok(0));
}

#[test]
fn a_bad_batch_is_refused_alone() {
    let rig = Rig::new();
    let good = plain(&["a"]);
    let mut flipped = good.to_vec();
    *flipped.last_mut().unwrap() ^= 1;
    let cases = [
        (Bytes::new(), Some(87)),
        (good.slice(..good.len() - 1), Some(87)),
        ([&good[..], &good[..]].concat().into(), Some(87)),
        (flipped.into(), Some(2)),
        (plain(&[]), Some(87)),
        (plain(&[&"x".repeat(1 << 20)]), Some(10)),
        (good, None),
    ];
    for validation in [Validation::Checksum, Validation::Full] {
        let batches = cases
            .iter()
            .map(|(batch, _)| PartitionBatch { partition: partition(0), batch: batch.clone() });
        let request =
            ProduceRequest { transactional_id: None, batches: batches.collect(), validation };
        let answers = rig.call(request).unwrap().base_offsets;
        let codes: Vec<_> =
            answers.into_iter().map(|it| it.err().map(|it| it.code.number())).collect();
        assert_eq!(codes, cases.iter().map(|case| case.1).collect::<Vec<_>>());
    }
    assert_eq!(rig.committed(0), ["a", "a"]);
}

#[test]
fn full_validation_finds_a_false_record_count_under_a_true_checksum() {
    let mut bytes = plain(&["a"]).to_vec();
    bytes[23..27].copy_from_slice(&1i32.to_be_bytes());
    bytes[57..61].copy_from_slice(&2i32.to_be_bytes());
    let lying = RecordBatch::parse(bytes.into()).unwrap().restamp(None).into_bytes();
    let request = ProduceRequest { validation: Validation::Full, ..produce(0, lying) };
    assert_eq!(code(Rig::new().call(request).unwrap().base_offsets.remove(0)), 87);
}
