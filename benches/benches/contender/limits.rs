//! What the disk can do alone, and small transactions beside it.

use std::io::{Seek, Write};
use std::path::Path;
use std::time::{Duration, Instant};

use semel::client::{Offsets, ProducerConfig, ProducerRecord};
use semel_benches::rig::{self, Rig};
use semel_benches::{bare, workload};

pub fn disk(records: usize, parent: &Path) {
    let (text, directory) = (workload::opaque(records), tempfile::tempdir_in(parent).unwrap());
    let started = Instant::now();
    bare::write_synced(&directory.path().join("raw"), text.as_bytes()).unwrap();
    println!("{}", started.elapsed().as_secs_f64());
}

pub fn transactions(parent: &Path) {
    rig::tokio().block_on(async {
        let (one, many) = (transaction(parent, 1).await, transaction(parent, 64).await);
        println!("{} {one} {many}", sync(parent).await);
    });
}

async fn sync(parent: &Path) -> f64 {
    let mut file = tempfile::tempfile_in(parent).unwrap();
    mean_seconds(async || {
        file.rewind().and_then(|()| file.write_all(&[1; 512])).unwrap();
        file.sync_data().unwrap();
    })
    .await
}

/// It has one record of 100 bytes in each partition, and an offset.
async fn transaction(parent: &Path, count: u32) -> f64 {
    let (rig, record) = (Rig::new(parent).await, [b'x'; workload::RECORD_BYTES]);
    let partitions = rig.create("topic", count).await;
    let config = ProducerConfig::new().transactional_id("bench");
    let producer = rig.client.producer(config).await.unwrap();
    producer.init_transactions().await.unwrap();
    mean_seconds(async || {
        producer.begin_transaction().unwrap();
        for partition in 0..count {
            let record = ProducerRecord::new("topic").partition(partition).value(&record);
            producer.send(record).await.unwrap();
        }
        producer.send_offsets("bench", Offsets::from([(partitions[0].clone(), 0)])).await.unwrap();
        producer.commit_transaction().await.unwrap();
    })
    .await
}

/// The first call is left out, since it allocates files and blocks.
async fn mean_seconds(mut work: impl AsyncFnMut()) -> f64 {
    work().await;
    let (started, mut count) = (Instant::now(), 0u32);
    while started.elapsed() < Duration::from_secs(2) {
        work().await;
        count += 1;
    }
    started.elapsed().as_secs_f64() / f64::from(count)
}
