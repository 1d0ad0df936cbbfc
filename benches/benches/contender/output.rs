//! The digest of what a system has written.

use std::collections::HashMap;
use std::path::Path;
use std::time::Duration;

use semel::client::{Client, ConsumerConfig, Isolation};
use serde_json::Value;

use crate::digest::Digest;
use crate::lines;
use crate::workloads::Workload;

/// Of a table's rows for a key only the last matters, since systems differ in how many they write.
pub async fn of_topics(client: &Client, workload: Workload) -> Digest {
    let mut digest = Digest::default();
    for topic in workload.outputs() {
        let mut latest = HashMap::new();
        read(client, topic, |key, value| match workload {
            Workload::PassThrough => digest.add(topic, value.unwrap_or_default()),
            _ if workload.is_changelog() => drop(latest.insert(key.to_vec(), value.map(Vec::from))),
            _ => digest.add(topic, json(value.unwrap_or_default())),
        })
        .await;
        for (key, value) in latest {
            match (workload, value) {
                (_, None) => {}
                // Each system encodes the key in its own way, and the row has it too.
                (Workload::Nexmark(_), Some(row)) => digest.add(topic, json(&row)),
                (_, Some(value)) => digest.add(topic, (key, value)),
            }
        }
    }
    digest
}

/// Each line says how many times a row is added, which is negative if it is taken back, and then has the row.
pub fn of_changes(file: &Path, workload: Workload) -> Digest {
    let (mut digest, topic) = (Digest::default(), workload.outputs()[0]);
    for line in lines::of(file) {
        let (times, row) = line.split_once(' ').unwrap();
        let times = times.parse().unwrap();
        if let Workload::WordCount = workload {
            let (word, count) = row.split_once(' ').unwrap();
            digest.add_times(topic, (word.as_bytes(), count.as_bytes()), times);
        } else {
            digest.add_times(topic, json(row.as_bytes()), times);
        }
    }
    digest
}

fn json(row: &[u8]) -> Value {
    serde_json::from_slice(row).unwrap()
}

async fn read(client: &Client, topic: &str, mut each: impl FnMut(&[u8], Option<&[u8]>)) {
    let partitions = client.admin().describe_topic(topic).await.unwrap().topic_partitions();
    let config = ConsumerConfig::new().isolation(Isolation::ReadCommitted);
    let mut consumer = client.consumer(config).await.unwrap();
    consumer.assign(&partitions).await.unwrap();
    let ends = consumer.end_offsets(&partitions).await.unwrap();
    while ends.iter().any(|(partition, end)| consumer.position(partition) < Some(end)) {
        for batch in consumer.poll_batches(Duration::from_millis(100)).await.unwrap() {
            for record in batch.records_from(batch.start()).map(Result::unwrap) {
                each(record.key.unwrap_or_default(), record.value);
            }
        }
    }
}
