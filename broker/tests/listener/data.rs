//! Writing, reading, and looking up offsets.

use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::offset_commit_request::{
    OffsetCommitRequestPartition, OffsetCommitRequestTopic,
};
use kafka_protocol::messages::*;
use semel_broker::Driver;
use semel_broker::api::{self, TopicConfig, TopicPartition};
use semel_storage::batch::{BatchBuilder, Compression};
use tokio::time::{Instant, timeout};

use crate::messages::*;
use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_batch_is_served_as_it_was_sent_under_every_codec_and_version() {
    use Compression::*;
    let mut client = Rig::new().connect();
    let codecs = [None, Gzip, Snappy, Lz4, Zstd].into_iter().cycle();
    // On both sides of the limits for sharing a reply's bytes and for validating in place.
    let sizes = [100, 5_000, 400_000].into_iter().cycle();
    for (offset, (codec, size)) in (0..30).zip(codecs.zip(sizes)) {
        let sent = batch(&[&"a".repeat(size)], codec, Option::None);
        let written = client.call(3 + offset as i16 % 10, produce([(0, sent.clone())])).await;
        assert_eq!(outcomes(&written), [(0, offset)]);
        for version in 4..=12 {
            let found = client.call(version, fetch_all([0, 2], offset)).await;
            let served = first(&found).records.as_ref().unwrap();
            assert_eq!(served[..8], offset.to_be_bytes());
            assert!(served[16..] == sent[16..], "{codec} under version {version}");
            let ends =
                found.responses[0].partitions.iter().map(|it| (it.error_code, it.high_watermark));
            assert_eq!(Vec::from_iter(ends), [(0, offset + 1), (3, -1)]);
        }
    }
}

#[tokio::test(start_paused = true)]
async fn pipelined_writes_share_a_sync_and_nothing_is_answered_before_it() {
    let rig = Rig::driven(Driver::Manual, config());
    let (mut writer, mut reader) = (rig.connect(), rig.connect());
    let syncs = rig.disk.syncs();
    for _ in 0..5 {
        writer.send(9, produce([(0, batch_of_size(10))])).await;
    }
    let read_back = writer.send(12, fetch(0, 0)).await;
    assert!(timeout(SECOND, writer.read()).await.is_err());
    assert!(values(&reader.call(12, fetch(0, 0)).await).is_empty());

    rig.broker.flush();
    for id in 1..=5 {
        let written = writer.receive::<ProduceRequest>(9, id).await;
        assert_eq!(outcomes(&written), [(0, i64::from(id) - 1)]);
    }
    assert_eq!(values(&writer.receive::<FetchRequest>(12, read_back).await).len(), 5);
    assert_eq!(rig.disk.syncs() - syncs, 1);
}

#[tokio::test(start_paused = true)]
async fn requests_beyond_those_in_flight_are_left_unread() {
    let rig = Rig::driven(Driver::Manual, config().max_in_flight(3));
    let (mut writer, mut reader) = (rig.connect(), rig.connect());
    for _ in 0..5 {
        writer.send(9, produce([(0, batch_of_size(10))])).await;
    }
    for applied in [3, 5] {
        settle().await;
        rig.broker.flush();
        assert_eq!(first(&reader.call(12, fetch(0, 0)).await).high_watermark, applied);
    }
}

#[tokio::test(start_paused = true)]
async fn a_fetch_waits_for_its_least_size_or_its_time() {
    let rig = Rig::new();
    let (mut writer, mut reader) = (rig.connect(), rig.connect());
    let start = Instant::now();
    let id = reader.send(12, fetch(0, 0).with_min_bytes(1000).with_max_wait_ms(60_000)).await;
    writer.produce(0, batch_of_size(600)).await;
    assert!(timeout(SECOND, reader.read()).await.is_err());
    writer.produce(0, batch_of_size(600)).await;
    assert_eq!(values(&reader.receive::<FetchRequest>(12, id).await).len(), 2);
    assert_eq!(start.elapsed().as_secs(), 1);

    assert!(values(&reader.call(12, fetch(0, 2).with_max_wait_ms(5_000)).await).is_empty());
    assert_eq!(first(&reader.call(12, fetch(0, 3).with_max_wait_ms(5_000)).await).error_code, 1);
    assert_eq!(values(&reader.call(12, fetch(0, 0).with_max_bytes(1)).await).len(), 1);
    assert_eq!(reader.call(12, fetch(0, 0).with_session_epoch(1)).await.error_code, 70);
    assert_eq!(start.elapsed().as_secs(), 6);
}

#[tokio::test(start_paused = true)]
async fn without_acks_there_is_no_reply_and_a_refusal_ends_the_connection() {
    let mut client = Rig::new().connect();
    let written = client.call(9, produce([(0, batch_of_size(1))]).with_acks(2)).await;
    assert_eq!(outcomes(&written), [(21, -1)]);
    client.send(9, produce([(0, batch_of_size(2))]).with_acks(0)).await;
    assert_eq!(values(&client.call(12, fetch(0, 0)).await), ["xx"]);
    client.send(9, produce([(7, batch_of_size(1))]).with_acks(0)).await;
    assert_eq!(client.seconds_until_closed().await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_producer_is_told_the_time_that_its_records_were_given() {
    let rig = Rig::new();
    rig.create(
        "timed",
        TopicConfig::default().set("message.timestamp.type", "LogAppendTime").unwrap(),
    );
    for (topic, time) in [(TOPIC, -1), ("timed", 1_700_000_000_000)] {
        let written = rig.connect().call(9, produce_to(topic, [(0, batch_of_size(1))])).await;
        let answer = &written.responses[0].partition_responses[0];
        assert_eq!((answer.log_append_time_ms, answer.log_start_offset), (time, 0));
    }
}

async fn look_up(client: &mut Connection, wanted: &[(i32, i64)]) -> Vec<(i16, i64, i64)> {
    let wanted = wanted.iter().map(|&(at, time)| {
        ListOffsetsPartition::default().with_partition_index(at).with_timestamp(time)
    });
    let topic =
        ListOffsetsTopic::default().with_name(text(TOPIC)).with_partitions(wanted.collect());
    let found = client.call(7, ListOffsetsRequest::default().with_topics(vec![topic])).await;
    found.topics[0].partitions.iter().map(|it| (it.error_code, it.offset, it.timestamp)).collect()
}

#[tokio::test(start_paused = true)]
async fn offsets_are_found_by_time_even_if_a_header_gives_a_false_one() {
    let rig = Rig::new();
    let mut client = rig.connect();
    for times in [[10, 900, 20], [30, 70, 70]] {
        let mut builder = BatchBuilder::new();
        times.into_iter().for_each(|time| builder.push(time, None, None, &[]));
        let sent = builder.finish(Compression::None, None).with_max_timestamp(-1);
        assert_eq!(client.produce(0, sent.into_bytes()).await.0, 0);
    }
    for (time, expected) in [
        (-2, (0, 0, -1)),
        (-1, (0, 6, -1)),
        (-3, (0, 1, 900)),
        (11, (0, 1, 900)),
        (901, (0, -1, -1)),
    ] {
        assert_eq!(look_up(&mut client, &[(0, time)]).await, [expected], "time {time}");
    }
    let codes = look_up(&mut client, &[(0, 1), (2, 1), (1, -3), (0, 2)]).await;
    assert_eq!(codes, [(42, -1, -1), (3, -1, -1), (0, -1, -1), (42, -1, -1)]);

    let partition = TopicPartition::new(TOPIC, 0);
    rig.broker.call(api::DeleteRecordsRequest { partition, before: Some(2) }).await.unwrap();
    assert_eq!(look_up(&mut client, &[(0, -3)]).await, [(0, 4, 70)]);
}

#[tokio::test(start_paused = true)]
async fn an_offset_that_is_wrong_in_itself_fails_alone() {
    let rig = Rig::new();
    let offset = |at, metadata: &str| {
        OffsetCommitRequestPartition::default()
            .with_partition_index(at)
            .with_committed_offset(7)
            .with_committed_metadata(Some(text(metadata)))
    };
    let sent = vec![offset(0, "é note"), offset(1, &"é".repeat(2049)), offset(2, "")];
    let topic = OffsetCommitRequestTopic::default().with_name(text(TOPIC)).with_partitions(sent);
    let commit = OffsetCommitRequest::default().with_group_id(text(GROUP)).with_topics(vec![topic]);
    let answer = rig.connect().call(8, commit).await;
    assert_eq!(
        Vec::from_iter(answer.topics[0].partitions.iter().map(|it| it.error_code)),
        [0, 12, 3]
    );

    let mut client = rig.after_power_cut().connect();
    let found = client.call(7, offset_fetch(vec![0, 1, 0, 2])).await;
    assert_eq!(offsets(&found), [(0, 7), (0, -1), (0, -1)]);
    assert_eq!(found.topics[0].partitions[0].metadata.as_deref(), Some("é note"));
    assert_eq!(offsets(&client.call(7, offset_fetch(vec![]).with_topics(None)).await), [(0, 7)]);
}
