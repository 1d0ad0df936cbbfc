//! Appends and fetches through the public clients with syncs on, beside the raw disk.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::Read;
use std::time::Duration;

use criterion::{BatchSize, Criterion, SamplingMode, Throughput};
use semel::client::{ConsumerConfig, Isolation};
use semel_benches::rig::{self, Rig};
use semel_benches::{bare, workload};

const RECORDS: usize = 500_000;
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

fn append(criterion: &mut Criterion, text: &str) {
    let (tokio, lines) = (rig::tokio(), text.lines().collect::<Vec<_>>());
    let mut group = criterion.benchmark_group("append");
    group.throughput(Throughput::Bytes((RECORDS * workload::RECORD_BYTES) as u64));
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.bench_function("raw disk", |bencher| {
        bencher.iter_batched_ref(
            || tempfile::tempdir_in(SCRATCH).unwrap(),
            |dir| bare::write_synced(&dir.path().join("raw"), text.as_bytes()).unwrap(),
            BatchSize::PerIteration,
        );
    });
    group.bench_function("producer", |bencher| {
        let prepare = async || {
            let rig = Rig::new(SCRATCH).await;
            (rig.create("topic", 1).await, rig)
        };
        bencher.iter_batched_ref(
            || tokio.block_on(prepare()),
            |(partitions, rig)| tokio.block_on(rig.produce(partitions, &lines)),
            BatchSize::PerIteration,
        );
    });
}

/// Both sides read from the page cache.
fn fetch(criterion: &mut Criterion, text: &str) {
    let mut group = criterion.benchmark_group("fetch");
    group.throughput(Throughput::Bytes((RECORDS * workload::RECORD_BYTES) as u64));
    group.sampling_mode(SamplingMode::Flat).sample_size(10);
    group.bench_function("raw file", |bencher| {
        let (file, mut buffer) =
            (tempfile::NamedTempFile::new_in(SCRATCH).unwrap(), vec![0; 2 << 20]);
        fs::write(&file, text).unwrap();
        bencher.iter(|| {
            let mut file = File::open(&file).unwrap();
            while file.read(black_box(&mut buffer)).unwrap() > 0 {}
        });
    });
    group.bench_function("consumer", |bencher| {
        let tokio = rig::tokio();
        let rig = tokio.block_on(Rig::new(SCRATCH));
        let partitions = tokio.block_on(rig.create("topic", 1));
        tokio.block_on(rig.produce(&partitions, &text.lines().collect::<Vec<_>>()));
        let read_all = async || {
            let config = ConsumerConfig::new().isolation(Isolation::ReadCommitted);
            let mut consumer = rig.client.consumer(config).await.unwrap();
            consumer.assign(&partitions).await.unwrap();
            for _ in 0..RECORDS {
                black_box(consumer.recv().await.unwrap());
            }
        };
        bencher.iter(|| tokio.block_on(read_all()));
    });
}

fn main() {
    let mut criterion = Criterion::default()
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    let text = workload::opaque(RECORDS);
    append(&mut criterion, &text);
    fetch(&mut criterion, &text);
    criterion.final_summary();
}
