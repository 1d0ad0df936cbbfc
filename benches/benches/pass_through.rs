//! A job that only copies records, on two threads with syncs on, beside the raw disk.
//!
//! A run is timed from the job's start until it has committed all input, which is loaded beforehand.

use std::time::{Duration, Instant};

use criterion::{BatchSize, Criterion, SamplingMode, Throughput};
use semel::{Bytes, Guarantee, Job, Runtime, Topic};
use semel_benches::rig::{self, Rig};
use semel_benches::{bare, workload};

const RECORDS: usize = 1_000_000;
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

async fn run(guarantee: Guarantee, lines: &[&str]) -> Duration {
    let (job, rig) = (Job::new("pass-through"), Rig::new(SCRATCH).await);
    job.read(&Topic::<(), Bytes>::bytes("in")).write(&Topic::bytes("out"));
    rig.produce(&rig.create("in", 4).await, lines).await;
    let started = Instant::now();
    let app = Runtime::on(&rig.client).threads(2).guarantee(guarantee).start(&job).await.unwrap();
    app.drain().await.unwrap();
    let elapsed = started.elapsed();
    assert_eq!(app.stats().records_read, lines.len() as u64);
    app.shutdown().await.unwrap();
    elapsed
}

fn pass_through(criterion: &mut Criterion) {
    let text = workload::opaque(RECORDS);
    let lines: Vec<_> = text.lines().collect();
    let mut group = criterion.benchmark_group("pass-through");
    group.throughput(Throughput::Elements(RECORDS as u64)).sampling_mode(SamplingMode::Flat);
    group.bench_function("raw disk", |bencher| {
        let write = |dir: &mut tempfile::TempDir| {
            bare::write_synced(&dir.path().join("raw"), text.as_bytes()).unwrap()
        };
        bencher.iter_batched_ref(
            || tempfile::tempdir_in(SCRATCH).unwrap(),
            write,
            BatchSize::PerIteration,
        );
    });
    for guarantee in [Guarantee::ExactlyOnce, Guarantee::AtLeastOnce, Guarantee::AtMostOnce] {
        let time = |runs| (0..runs).map(|_| rig::tokio().block_on(run(guarantee, &lines))).sum();
        group.bench_function(guarantee.to_string(), |bencher| bencher.iter_custom(time));
    }
}

fn main() {
    // Each run takes most of a second, so the least number of samples is plenty.
    let brief = Duration::from_millis(1);
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(brief)
        .measurement_time(brief)
        .configure_from_args();
    pass_through(&mut criterion);
    criterion.final_summary();
}
