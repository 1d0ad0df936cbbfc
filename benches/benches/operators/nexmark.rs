//! The Nexmark queries on two threads with syncs on, beside a loop that only parses whole events.
//!
//! A run is timed from the job's start until its last window has closed and committed.

use std::hint::black_box;
use std::time::{Duration, Instant};

use criterion::{Criterion, SamplingMode, Throughput};
use nexmark::event::Event;
use semel::Runtime;
use semel_benches::nexmark::{EVENTS, QUERIES, Query, config, events, json_lines};
use semel_benches::rig::{self, Rig};

/// Fifty seconds of event time.
const COUNT: usize = 500_000;

/// Each run is a job of its own, so that it reads the events from their start.
async fn measure(rig: &Rig, query: &Query, number: u32) -> Duration {
    let runtime = Runtime::on(&rig.client).threads(2).job_id(format!("{}-{number}", query.name));
    let started = Instant::now();
    let app = runtime.start(&query.job()).await.unwrap();
    app.finish().await.unwrap();
    let elapsed = started.elapsed();
    assert_eq!(app.stats().records_read, COUNT as u64);
    app.shutdown().await.unwrap();
    elapsed
}

pub fn run() {
    let brief = Duration::from_millis(1);
    let mut criterion = Criterion::default()
        .sample_size(10)
        .warm_up_time(brief)
        .measurement_time(brief)
        .configure_from_args();
    let (tokio, text) = (rig::tokio(), json_lines(events(config()).take(COUNT)));
    let lines: Vec<_> = text.lines().collect();
    let load = async || {
        let rig = Rig::new(env!("CARGO_TARGET_TMPDIR")).await;
        rig.produce(&rig.create(EVENTS, 4).await, &lines).await;
        rig
    };

    let mut group = criterion.benchmark_group("nexmark");
    group.throughput(Throughput::Elements(COUNT as u64)).sampling_mode(SamplingMode::Flat);
    group.bench_function("bare parse", |bencher| {
        let parse = |line: &&str| drop(black_box(serde_json::from_str::<Event>(line).unwrap()));
        bencher.iter(|| lines.iter().for_each(parse));
    });
    for query in &QUERIES {
        let (mut rig, mut numbers) = (None, 0..);
        group.bench_function(query.name, |bencher| {
            let rig = rig.get_or_insert_with(|| tokio.block_on(load()));
            bencher.iter_custom(|runs| {
                let numbers = numbers.by_ref().take(runs as usize);
                numbers.map(|number| tokio.block_on(measure(rig, query, number))).sum()
            });
        });
    }
    group.finish();
    criterion.final_summary();
}
