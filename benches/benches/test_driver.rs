//! One small test with `TestDriver`: build a job, start it, send a record, read its result, and drop it all.

use std::time::Instant;

use semel::testing::TestDriver;
use semel::{Job, Text, Topic};

const RUNS: usize = 501;

fn small_test() {
    let (lines, counts) = (Topic::<(), Text>::text("lines"), Topic::text("counts"));
    let job = Job::new("word-count");
    job.read(&lines).key_by(|word| word.clone()).count("counts").write(&counts);

    let mut test = TestDriver::start(&job).unwrap();
    test.send(&lines, (), "tick".into()).unwrap();
    assert_eq!(test.read(&counts).unwrap(), [("tick".into(), 1)]);
}

fn main() {
    let mut times = [(); RUNS].map(|()| {
        let started = Instant::now();
        small_test();
        started.elapsed()
    });
    let first = times[0];
    times.sort_unstable();
    println!("one test: median {:.2?} of {RUNS}; the first took {first:.2?}", times[RUNS / 2]);
}
