//! Makes a broker's topics ready for a run.

use std::path::Path;

use semel::client::{Client, NewTopic, ProducerConfig};

use crate::lines;
use crate::workloads::Workload;

pub async fn load(client: &Client, workload: Workload, file: &Path, partitions: u32) {
    reset(client, workload, &[], partitions).await;
    let producer = client.producer(ProducerConfig::new()).await.unwrap();
    for (number, line) in lines::of(file).enumerate() {
        producer.send(workload.record(number, &line, partitions)).await.unwrap();
    }
    producer.close().await.unwrap();
}

/// Keeps the input, which may have been loaded for another workload.
pub async fn clear(client: &Client, workload: Workload) {
    let input = client.admin().describe_topic(workload.inputs()[0]).await.unwrap();
    reset(client, workload, workload.inputs(), input.topic_partitions().len() as u32).await;
}

/// Leaves only the workload's topics, all of them empty but `kept`.
async fn reset(client: &Client, workload: Workload, kept: &[&str], partitions: u32) {
    let admin = client.admin();
    for topic in admin.list_topics().await.unwrap() {
        if !topic.name.starts_with("__") && !kept.contains(&&*topic.name) {
            admin.delete_topic(&topic.name).await.unwrap();
        }
    }
    for name in workload.outputs().into_iter().chain(workload.inputs().iter().copied()) {
        if !kept.contains(&name) {
            admin.create_topic(NewTopic::new(name).partitions(partitions)).await.unwrap();
        }
    }
}
