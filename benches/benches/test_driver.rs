//! One small test with `TestDriver`: build a job, start it, send a record, read its result, and drop it all.

use std::time::Duration;

use criterion::Criterion;
use semel::testing::TestDriver;
use semel::{Job, Text, Topic};

fn small_test() {
    let (lines, counts) = (Topic::<(), Text>::text("lines"), Topic::text("counts"));
    let job = Job::new("word-count");
    job.read(&lines).key_by(|word| word.clone()).count("counts").write(&counts);

    let mut test = TestDriver::start(&job).unwrap();
    test.send(&lines, (), "tick".into()).unwrap();
    assert_eq!(test.read(&counts).unwrap(), [("tick".into(), 1)]);
}

fn main() {
    let mut criterion = Criterion::default()
        .sample_size(20)
        .warm_up_time(Duration::from_millis(500))
        .measurement_time(Duration::from_secs(2))
        .configure_from_args();
    criterion.bench_function("test driver", |bencher| bencher.iter(small_test));
    criterion.final_summary();
}
