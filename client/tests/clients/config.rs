use std::time::Duration;

use semel_client::testing::Target;
use semel_client::*;

use crate::rig::*;

#[tokio::test(start_paused = true)]
async fn producer_conflicts_name_both_settings() {
    let open = ProducerConfig::new;
    let idempotent = || open().idempotent(true);
    let transactional = || open().transactional_id("t");
    let cases: [(_, &[&str]); _] = [
        (idempotent().acks(Acks::Leader), &["idempotent=true", "acks=Leader"]),
        (idempotent().acks(Acks::None), &["idempotent=true", "acks=None"]),
        (idempotent().retries(0), &["idempotent=true", "retries=0"]),
        (idempotent().max_in_flight(6), &["idempotent=true", "max_in_flight=6"]),
        (transactional().idempotent(false), &["transactional_id", "idempotent=false"]),
        (transactional().acks(Acks::Leader), &["transactional_id", "acks=Leader"]),
        (open().acks(Acks::None).retries(3), &["acks=None", "retries=3"]),
        (open().batch_bytes(9).buffer_bytes(8), &["batch_bytes=9", "buffer_bytes=8"]),
        (open().linger(SECOND * 2).delivery_timeout(SECOND), &["delivery_timeout=1s", "linger=2s"]),
        (open().request_timeout(SECOND * 2).delivery_timeout(SECOND), &["request_timeout=2s"]),
        (open().transaction_timeout(SECOND), &["transaction_timeout", "transactional_id"]),
        (transactional().transaction_timeout(SECOND * 901), &["transaction_timeout=901s"]),
        (open().transactional_id(""), &["transactional_id"]),
        (open().max_in_flight(0), &["max_in_flight=0"]),
        (open().linger(Duration::MAX), &["linger"]),
        (open().buffer_bytes(usize::MAX), &["buffer_bytes"]),
    ];
    let client = Client::in_memory();
    for (config, phrases) in cases {
        assert_says(client.producer(config).await, ErrorKind::Config, phrases);
    }
}

#[tokio::test(start_paused = true)]
async fn open_settings_are_chosen_to_fit() {
    let open = ProducerConfig::new;
    let cases = [
        (open(), true),
        (open().delivery_timeout(MS * 10).buffer_bytes(100), true),
        (open().linger(SECOND * 600).batch_bytes(64 << 20), true),
        (open().acks(Acks::Leader), false),
        (open().acks(Acks::None), false),
        (open().retries(0), false),
        (open().max_in_flight(6), false),
    ];
    for (config, idempotent) in cases {
        let rig = Rig::new().await;
        let producer = rig.producer(config.clone()).await;
        send(&producer, &out(0), "a").await;
        producer.close().await.unwrap();
        assert_eq!(rig.everything(&out(0)).await, ["a"], "{config:?}");
        assert_eq!(rig.faults.seen(Target::Init), u64::from(idempotent), "{config:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn consumer_conflicts_name_both_settings() {
    let open = ConsumerConfig::new;
    let cases: [(_, &[&str]); _] = [
        (open().missing_offset(MissingOffset::Error), &["missing_offset", "group"]),
        (open().fetch_bytes(1).partition_fetch_bytes(2), &["fetch_bytes=1", "fetch_bytes=2"]),
        (open().fetch_bytes(0), &["fetch_bytes"]),
        (open().group(""), &["group"]),
    ];
    let client = Client::in_memory();
    for (config, phrases) in cases {
        assert_says(client.consumer(config).await, ErrorKind::Config, phrases);
    }
}
