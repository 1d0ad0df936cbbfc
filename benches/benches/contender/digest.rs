//! A summary of an output that does not depend on the order of its records, or of their fields.

use std::collections::HashMap;
use std::fmt;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::time::Duration;

use semel::client::{Client, ConsumerConfig, Isolation};
use serde_json::Value;

use crate::workloads::Workload;

#[derive(Default)]
pub struct Digest {
    rows: u64,
    sum: u64,
}

impl Digest {
    pub fn add(&mut self, topic: &str, row: impl Hash) {
        let mut hasher = DefaultHasher::new();
        (topic, row).hash(&mut hasher);
        (self.rows, self.sum) = (self.rows + 1, self.sum.wrapping_add(hasher.finish()));
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} rows, {:016x}", self.rows, self.sum)
    }
}

/// Of a table's rows for a key only the last matters, since systems differ in how many they write.
pub async fn of_output(client: &Client, workload: Workload) -> Digest {
    let mut digest = Digest::default();
    for topic in workload.outputs() {
        let mut latest = HashMap::new();
        read(client, topic, |key, value| match workload {
            Workload::PassThrough => digest.add(topic, value),
            Workload::WordCount | Workload::ForeignKey => {
                drop(latest.insert(key.to_vec(), value.to_vec()))
            }
            _ => digest.add(topic, serde_json::from_slice::<Value>(value).unwrap()),
        })
        .await;
        latest.into_iter().for_each(|count| digest.add(topic, count));
    }
    digest
}

async fn read(client: &Client, topic: &str, mut each: impl FnMut(&[u8], &[u8])) {
    let partitions = client.admin().describe_topic(topic).await.unwrap().topic_partitions();
    let config = ConsumerConfig::new().isolation(Isolation::ReadCommitted);
    let mut consumer = client.consumer(config).await.unwrap();
    consumer.assign(&partitions).await.unwrap();
    let ends = consumer.end_offsets(&partitions).await.unwrap();
    while ends.iter().any(|(partition, end)| consumer.position(partition) < Some(end)) {
        for batch in consumer.poll_batches(Duration::from_millis(100)).await.unwrap() {
            for record in batch.records_from(batch.start()).map(Result::unwrap) {
                each(record.key.unwrap_or_default(), record.value.unwrap_or_default());
            }
        }
    }
}
