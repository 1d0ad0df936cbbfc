//! Bad input costs its sender an error or its connection, and nobody else anything.

use bytes::Bytes;
use kafka_protocol::messages::*;
use semel_broker::api::TopicConfig;
use semel_storage::batch::{Compression, HEADER_SIZE};

use crate::messages::*;
use crate::support::*;

/// A request's header, with no client id, and then `body`.
fn request(key: i16, version: i16, body: &[u8]) -> Vec<u8> {
    sized(
        &[&key.to_be_bytes(), &version.to_be_bytes(), &[0, 0, 0, 1, 0xff, 0xff][..], body].concat(),
    )
}

#[tokio::test(start_paused = true)]
async fn a_request_that_cannot_be_read_ends_its_connection_at_once() {
    let rig = Rig::with(config().max_request_bytes(4 << 20));
    let mut bystander = rig.connect();
    let most = i32::MAX.to_be_bytes();
    let one_topic = [0xff, 0xff, 0, 1, 0, 0, 0, 0, 0, 0, 0, 1, 0, 1, b't'];
    let cases = [
        ("a frame of 2 GiB", most.to_vec()),
        ("a frame just too large", ((4 << 20) + 1u32).to_be_bytes().to_vec()),
        ("a negative frame", vec![0xff; 4]),
        ("an empty frame", vec![0; 4]),
        ("HTTP", b"GET / HTTP/1.1\r\n\r\n".to_vec()),
        ("an unknown API", request(9999, 0, &[])),
        ("an API between brokers", request(52, 0, &[])),
        ("an unknown version", request(3, 99, &[])),
        ("an absurd array", request(3, 1, &most)),
        ("an absurd compact array", request(3, 12, &[0, 0xff, 0xff, 0xff, 0xff, 0x0f])),
        ("an absurd inner array", request(0, 3, &[&one_topic[..], &most].concat())),
        ("a string past the end", request(3, 1, &[0, 0, 0, 1, 0x7f, 0xff])),
        ("too many fields", frame(1, 7, &offset_fetch(vec![0; 250_000]))),
    ];
    for (name, bytes) in cases {
        let mut sender = rig.connect();
        sender.write(&bytes).await;
        assert_eq!(sender.seconds_until_closed().await, 0, "{name}");
        bystander.check_served().await;
    }
}

#[tokio::test(start_paused = true)]
async fn earlier_requests_are_answered_before_a_bad_one_ends_the_connection() {
    let mut client = Rig::new().connect();
    let id = client.send(9, produce([(0, batch_of_size(1))])).await;
    client.write(&request(9999, 0, &[])).await;
    assert_eq!(outcomes(&client.receive::<ProduceRequest>(9, id).await), [(0, 0)]);
    assert_eq!(client.seconds_until_closed().await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_client_from_the_future_is_told_which_version_to_ask_with() {
    let mut client = Rig::new().connect();
    client.write(&request(18, 99, b"anything")).await;
    let answer = client.receive::<ApiVersionsRequest>(0, 1).await;
    assert_eq!((answer.error_code, answer.api_keys[0].max_version), (35, 4));
    client.check_served().await;
}

#[tokio::test(start_paused = true)]
async fn a_false_batch_is_refused_alone() {
    let sound = batch(&["a", "b"], Compression::None, None);
    let count = |records: i32| {
        forge(&sound, |bytes| {
            bytes[23..27].copy_from_slice(&(records - 1).to_be_bytes());
            bytes[57..61].copy_from_slice(&records.to_be_bytes());
        })
    };
    let cases = [
        ("too high a count", count(i32::MAX), 87),
        ("too low a count", count(1), 87),
        ("a marker", forge(&sound, |bytes| bytes[22] |= 0x20), 87),
        ("an older format", forge(&sound, |bytes| bytes[16] = 1), 87),
        ("a false codec", forge(&sound, |bytes| bytes[22] |= 1), 87),
        ("a wrong checksum", [&sound[..sound.len() - 1], &[9]].concat().into(), 2),
        ("half a batch", sound.slice(..65), 87),
        ("two batches", sound.repeat(2).into(), 87),
        ("no records", count(0), 87),
        ("no batch", Bytes::new(), 87),
        ("too large a batch", batch_of_size(2 << 20), 10),
    ];
    let mut client = Rig::new().connect();
    for (offset, (name, bad, code)) in (0..).step_by(2).zip(cases) {
        let written = client.call(9, produce([(0, bad), (1, sound.clone())])).await;
        assert_eq!(outcomes(&written), [(code, -1), (0, offset)], "{name}");
    }
    assert_eq!(first(&client.call(12, fetch(0, 0)).await).high_watermark, 0);
}

/// Zstandard frames may follow each other, so one compressed record can be repeated.
fn bomb(mebibytes: usize) -> Bytes {
    let one = batch(&[&"0".repeat(1 << 20)], Compression::Zstd, None);
    forge(&one, |bytes| bytes.extend(one[HEADER_SIZE..].repeat(mebibytes - 1)))
}

#[tokio::test(start_paused = true)]
async fn batches_that_decompress_to_gigabytes_are_refused_and_hold_up_nobody() {
    let rig = Rig::new();
    let mut senders = Vec::new();
    for count in [6, 1, 1, 1] {
        let mut sender = rig.connect();
        sender.send(9, produce(vec![(0, bomb(3 << 10)); count])).await;
        senders.push(sender);
    }
    // It needs a thread too, and is answered while the first of them is still being refused.
    let ordinary = batch(&[&"a".repeat(1 << 20)], Compression::Zstd, None);
    let mut bystander = rig.connect();
    tokio::select! {
        biased;
        _ = senders[3].read() => panic!("the bystander waited for them all"),
        outcome = bystander.produce(1, ordinary) => assert_eq!(outcome, (0, 0)),
    }
    let refused = senders[0].receive::<ProduceRequest>(9, 1).await;
    assert_eq!(outcomes(&refused), [(10, -1); 6]);
    let limit =
        |at: usize| refused.responses[0].partition_responses[at].error_message.clone().unwrap();
    assert!(limit(3).contains(&(128 << 20).to_string()), "{}", limit(3));
    assert!(limit(4).contains(&(512 << 20).to_string()), "{}", limit(4));

    let large = batch(&[&"a".repeat(20 << 20)], Compression::Zstd, None);
    assert_eq!(bystander.produce(0, large).await, (0, 0));
}

#[tokio::test(start_paused = true)]
async fn a_topic_name_that_is_a_path_touches_no_file() {
    let rig = Rig::new();
    let mut client = rig.connect();
    let operations = rig.disk.operations();
    for name in ["../../x", "/x", "a/b", "a\\b", "..", ".", "", "a\0b", &"é".repeat(10_000)] {
        assert_eq!(client.call(7, create([new_topic(name, 1)])).await.topics[0].error_code, 17);
        assert_eq!(client.call(12, metadata([name])).await.topics[0].error_code, 17);
        let written = client.call(9, produce_to(name, [(0, batch_of_size(1))])).await;
        assert_eq!(outcomes(&written), [(3, -1)]);
    }
    let internal = produce_to("__consumer_offsets", [(0, batch_of_size(1))]);
    assert_eq!(outcomes(&client.call(9, internal).await), [(17, -1)]);
    assert_eq!(rig.disk.operations(), operations);
}

#[tokio::test(start_paused = true)]
async fn absurd_counts_of_partitions_and_topics_are_refused() {
    let mut client = Rig::new().connect();
    for partitions in [2_000_000_000, 10_000, 0, i32::MIN] {
        let answer = client.call(7, create([new_topic("wide", partitions)])).await;
        assert_eq!(answer.topics[0].error_code, 37, "{partitions}");
    }
    let many = create((0..2001).map(|number| new_topic(&number.to_string(), 1)));
    assert!(client.call(7, many).await.topics.iter().all(|topic| topic.error_code == 44));
    assert_eq!(client.call(7, create([new_topic("wide", 9_998)])).await.topics[0].error_code, 0);
}

#[tokio::test(start_paused = true)]
async fn naming_a_partition_many_times_reads_it_once() {
    let mut client = Rig::new().connect();
    client.produce(0, batch_of_size(1)).await;
    assert_eq!(values(&client.call(12, fetch_all([0; 10_000], 0)).await), ["x"]);
}

#[tokio::test(start_paused = true)]
async fn a_compacted_topic_refuses_a_record_without_a_key() {
    let rig = Rig::new();
    rig.create("table", TopicConfig::default().set("cleanup.policy", "compact").unwrap());
    let written = rig.connect().call(9, produce_to("table", [(0, batch_of_size(1))])).await;
    assert_eq!(outcomes(&written), [(87, -1)]);
}
