//! Whole jobs on two threads with syncs on, each beside its bare loop or the raw disk.
//!
//! A run is timed from the job's start until it has committed all input, which is loaded beforehand.

use std::time::{Duration, Instant};

use criterion::measurement::WallTime;
use criterion::{Bencher, BenchmarkGroup, Criterion, SamplingMode, Throughput};
use semel::{App, Bytes, Guarantee, Job, Runtime, Topic};
use semel_benches::rig::{self, Rig};
use semel_benches::{bare, workload};
use semel_examples::{payments, word_count};

const RECORDS: usize = 1_000_000;
const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

fn group<'a>(criterion: &'a mut Criterion, name: &str) -> BenchmarkGroup<'a, WallTime> {
    let mut group = criterion.benchmark_group(name);
    group.throughput(Throughput::Elements(RECORDS as u64)).sampling_mode(SamplingMode::Flat);
    group
}

/// Times `job` over `lines` in four partitions of `topic`, and lets `check` look at each result.
fn run_job(
    bencher: &mut Bencher<'_>,
    (job, guarantee): (&Job, Guarantee),
    (topic, lines): (&str, &[&str]),
    check: impl AsyncFn(&App),
) {
    let run = async || {
        let rig = Rig::new(SCRATCH).await;
        rig.produce(&rig.create(topic, 4).await, lines).await;
        let started = Instant::now();
        let app =
            Runtime::on(&rig.client).threads(2).guarantee(guarantee).start(job).await.unwrap();
        app.drain().await.unwrap();
        let elapsed = started.elapsed();
        assert_eq!((app.stats().records_read, app.stats().dead_letters), (lines.len() as u64, 0));
        check(&app).await;
        app.shutdown().await.unwrap();
        elapsed
    };
    bencher.iter_custom(|runs| (0..runs).map(|_| rig::tokio().block_on(run())).sum());
}

fn pass_through(criterion: &mut Criterion) {
    let text = workload::opaque(RECORDS);
    let lines: Vec<_> = text.lines().collect();
    let job = Job::new("pass-through");
    job.read(&Topic::<(), Bytes>::bytes("in")).write(&Topic::bytes("out"));

    let mut group = group(criterion, "pass-through");
    group.bench_function("raw disk", |bencher| {
        let write = |dir: &mut tempfile::TempDir| {
            bare::write_synced(&dir.path().join("raw"), text.as_bytes()).unwrap()
        };
        bencher.iter_batched_ref(
            || tempfile::tempdir_in(SCRATCH).unwrap(),
            write,
            criterion::BatchSize::PerIteration,
        );
    });
    for guarantee in [Guarantee::ExactlyOnce, Guarantee::AtLeastOnce, Guarantee::AtMostOnce] {
        group.bench_function(guarantee.to_string(), |bencher| {
            run_job(bencher, (&job, guarantee), ("in", &lines), async |_| ());
        });
    }
}

fn word_count(criterion: &mut Criterion) {
    let text = workload::words(RECORDS);
    let lines: Vec<_> = text.lines().collect();
    let (job, counts) = word_count::job();

    let mut group = group(criterion, "word-count");
    group.bench_function("bare loop", |bencher| bencher.iter(|| bare::word_count(&lines)));
    group.bench_function("job", |bencher| {
        run_job(bencher, (&job, Guarantee::ExactlyOnce), ("lines", &lines), async |app| {
            let counts = app.query(&counts).entries().await.unwrap();
            assert_eq!(counts.iter().map(|(_, count)| count).sum::<u64>(), 10 * RECORDS as u64);
        });
    });
}

fn payments(criterion: &mut Criterion) {
    let text = workload::transfers(RECORDS);
    let lines: Vec<_> = text.lines().collect();
    let (job, balances) = payments::job();

    let mut group = group(criterion, "payments");
    group.bench_function("bare loop", |bencher| bencher.iter(|| bare::payments(&lines).unwrap()));
    group.bench_function("job", |bencher| {
        run_job(bencher, (&job, Guarantee::ExactlyOnce), ("transfers", &lines), async |app| {
            let balances = app.query(&balances).entries().await.unwrap();
            assert!(balances.len() > 90_000);
            assert_eq!(balances.iter().map(|(_, balance)| balance).sum::<i64>(), 0);
        });
    });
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
    word_count(&mut criterion);
    payments(&mut criterion);
    criterion.final_summary();
}
