//! Real files and the flusher thread.

use std::fs;
use std::time::Duration;

use semel_broker::api::*;
use semel_broker::{Broker, BrokerConfig, OpenError};

use crate::support::*;

async fn start(dir: &tempfile::TempDir) -> Broker {
    let broker = Broker::open(dir, BrokerConfig::default().journal_bytes(64 << 10)).unwrap();
    let config = TopicConfig::default().segment_bytes(256 << 10);
    broker.call(CreateTopicRequest { name: TOPIC.into(), partitions: 2, config }).await.unwrap();
    broker
}

/// Follows partition 0 until it has seen `count` committed records.
async fn follow(broker: Broker, count: usize) -> Vec<String> {
    let (mut position, mut records) = (0, Vec::new());
    while records.len() < count {
        let request = fetch(0, position, IsolationLevel::ReadCommitted);
        let request = FetchRequest { max_wait: Duration::MAX, ..request };
        let fetched = broker.call(request).await.unwrap().partitions.remove(0).unwrap();
        position = visible_records(fetched, &mut records);
    }
    records.into_iter().map(|(_, value)| value).collect()
}

#[tokio::test]
async fn a_reader_follows_small_and_bulk_rounds_and_finds_them_again_after_a_restart() {
    let dir = tempfile::tempdir().unwrap();
    let broker = start(&dir).await;
    let sizes = [1, 300, 20_000, 5, 40_000].into_iter().cycle().take(200).enumerate();
    let values: Vec<_> = sizes.map(|(number, size)| format!("{number:03}").repeat(size)).collect();
    let reader = tokio::spawn(follow(broker.clone(), values.len()));

    let mut producer = broker.call(init(ID, None)).await.unwrap();
    for value in &values {
        producer = broker.call(round(producer, &[(0, value), (1, "x")])).await.unwrap().producer;
    }
    assert!(reader.await.unwrap() == values);

    drop(broker);
    let broker = Broker::open(&dir, BrokerConfig::default()).unwrap();
    assert!(follow(broker, values.len()).await == values);
}

#[tokio::test]
async fn the_flusher_times_out_a_transaction_that_holds_back_a_reader() {
    let dir = tempfile::tempdir().unwrap();
    let broker = start(&dir).await;
    let transaction_timeout = Duration::from_millis(20);
    let init = InitProducerIdRequest { transaction_timeout, ..init(ID, None) };
    let producer = broker.call(init).await.unwrap();
    let open = broker.call(TransactRequest { commit: false, ..round(producer, &[(0, "open")]) });
    broker.call(produce(0, plain(&["behind"]))).await.unwrap();
    open.await.unwrap();
    assert_eq!(follow(broker, 1).await, ["behind"]);
}

#[test]
fn a_locked_directory_is_refused_by_name_until_its_broker_closes() {
    let dir = tempfile::tempdir().unwrap();
    let first = Broker::open(&dir, BrokerConfig::default()).unwrap();
    let error = Broker::open(&dir, BrokerConfig::default()).unwrap_err();
    assert!(matches!(error, OpenError::Locked { .. }));
    let message = error.to_string();
    assert!(message.contains(dir.path().to_str().unwrap()) && message.contains("stop it"));

    first.close().unwrap();
    Broker::open(&dir, BrokerConfig::default()).unwrap();
}

#[test]
fn a_directory_of_other_files_is_refused_untouched() {
    let dir = tempfile::tempdir().unwrap();
    fs::write(dir.path().join("thesis.txt"), "mine").unwrap();
    let error = Broker::open(&dir, BrokerConfig::default()).unwrap_err();
    assert!(matches!(&error, OpenError::Foreign { entry, .. } if entry == "thesis.txt"), "{error}");
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 1);
}

#[tokio::test]
async fn the_longest_names_and_names_that_differ_only_in_case_get_files_of_their_own() {
    let dir = tempfile::tempdir().unwrap();
    let broker = Broker::open(dir.path().join("new/data"), BrokerConfig::default()).unwrap();
    for name in ["a".repeat(249), "A".repeat(249)] {
        let config = TopicConfig::default();
        broker
            .call(CreateTopicRequest { name: name.as_str().into(), partitions: 1, config })
            .await
            .unwrap();
        let batch =
            PartitionBatch { partition: TopicPartition::new(name, 0), batch: plain(&["x"]) };
        broker.call(ProduceRequest { batches: vec![batch], ..Default::default() }).await.unwrap();
    }
    broker.close().unwrap();
    let files = fs::read_dir(dir.path().join("new/data/segments")).unwrap();
    let names = files.map(|file| file.unwrap().file_name().into_string().unwrap().to_lowercase());
    let segments: std::collections::BTreeSet<_> = names.filter(|it| it.ends_with(".log")).collect();
    assert_eq!(segments.len(), 2);
}
