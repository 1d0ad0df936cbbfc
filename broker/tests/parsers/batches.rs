//! Batches that are damaged and then given a true length and checksum, which is how they get past
//! all but the validation of their records.

use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use fastrand::Rng;
use kafka_protocol::records::RecordBatchDecoder;
use semel_broker::api::*;
use semel_broker::{Broker, BrokerConfig, Driver};
use semel_storage::batch::{BatchBuilder, Compression, HEADER_SIZE, RecordBatch};
use semel_storage::disk::SimDisk;

use crate::damage;

const CHECKSUMMED_FROM: usize = 21;

fn damaged_batch(codec: Compression, rng: &mut Rng) -> Bytes {
    let mut builder = BatchBuilder::new();
    for _ in 0..rng.u8(1..5) {
        let value = "value ".repeat(rng.usize(..20));
        let headers = [("name", Some(&b"header"[..]))];
        let key = rng.bool().then_some(&b"key"[..]);
        builder.push(rng.i64(0..1000), key, Some(value.as_bytes()), &headers[..rng.usize(..2)]);
    }
    let mut bytes = builder.finish(codec, None).bytes().to_vec();
    damage(&mut bytes, if rng.bool() { CHECKSUMMED_FROM } else { HEADER_SIZE }, rng);
    let (length, checksum) = (bytes.len() as u32 - 12, crc32c::crc32c(&bytes[CHECKSUMMED_FROM..]));
    bytes[8..12].copy_from_slice(&length.to_be_bytes());
    bytes[17..CHECKSUMMED_FROM].copy_from_slice(&checksum.to_be_bytes());
    bytes.into()
}

#[test]
fn a_batch_that_is_valid_can_be_read_to_its_end_within_the_limit() {
    use Compression::*;
    const LIMIT: usize = 1 << 20;
    let mut valid = 0;
    for (seed, codec) in (0..10_000).zip([None, Gzip, Snappy, Lz4, Zstd].into_iter().cycle()) {
        let Ok(batch) = RecordBatch::parse(damaged_batch(codec, &mut Rng::with_seed(seed))) else {
            continue;
        };
        let Ok(contents) = batch.validate(LIMIT) else { continue };
        let records = batch.decode(contents.decoded_bytes).unwrap();
        let offsets = records.iter().map(|record| record.unwrap().offset);
        assert!(offsets.eq(0..batch.header().next_offset()), "seed {seed}");
        valid += 1;
    }
    assert!((1_000..9_000).contains(&valid), "{valid} were valid");
}

#[tokio::test]
async fn whatever_the_broker_stores_another_decoder_reads_with_consecutive_offsets() {
    let config = BrokerConfig::default().driver(Driver::Inline).seed(1);
    let disk = Arc::new(SimDisk::new(1));
    let broker = Broker::open_with(disk, Arc::new(ManualClock::default()), config).unwrap();
    let topic =
        CreateTopicRequest { name: "t".into(), partitions: 1, config: TopicConfig::default() };
    broker.call(topic).await.unwrap();
    let partition = TopicPartition::new("t", 0);

    let mut end = 0;
    for seed in 0..5_000 {
        let batch = damaged_batch(Compression::None, &mut Rng::with_seed(seed));
        let written = broker.call(ProduceRequest {
            batches: vec![PartitionBatch { partition: partition.clone(), batch }],
            validation: Validation::Full,
            ..ProduceRequest::default()
        });
        let Ok(offset) = written.await.unwrap().base_offsets[0] else { continue };
        let found = broker.call(FetchRequest {
            partitions: vec![FetchPartition { partition: partition.clone(), offset, max_bytes: 1 }],
            isolation: IsolationLevel::ReadCommitted,
            max_wait: Duration::ZERO,
            min_bytes: 1,
            max_bytes: 1,
        });
        let mut stored = found.await.unwrap().partitions.remove(0).unwrap().batches;
        let read = RecordBatchDecoder::decode(&mut stored);
        for record in read.unwrap_or_else(|error| panic!("seed {seed}: {error}")).records {
            assert_eq!(record.offset, end, "seed {seed}");
            end += 1;
        }
    }
    assert!(end > 1_000, "only {end} records were stored");
}
