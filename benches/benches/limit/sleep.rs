//! More threads than the machine has cores: the steps sleep in place of computing, so they can all overlap.

use std::thread::sleep;
use std::time::Duration;

use semel::{Job, Topic};

use crate::run::drained;

/// The time of each of a record's two steps, one before its shuffle and one after.
const STEP: Duration = Duration::from_micros(250);
const RECORDS_PER_THREAD: usize = 4000;
const KEYS: u32 = 100_000;

fn job() -> Job {
    let job = Job::new("sleep");
    let keys = job.read(&Topic::<(), u32>::text("keys")).inspect(|_| sleep(STEP));
    let counts = keys.key_by(|&key| key).fold("counts", 0u64, |count, _| {
        sleep(STEP);
        *count += 1;
    });
    counts.write(&Topic::text("counts"));
    job
}

fn rate(threads: usize, hot_share: f64) -> f64 {
    let mut rng = fastrand::Rng::with_seed(6);
    let key = |_| if rng.f64() < hot_share { 0 } else { rng.u32(..KEYS) }.to_string();
    let keys = Vec::from_iter((0..threads * RECORDS_PER_THREAD).map(key));
    let lines = Vec::from_iter(keys.iter().map(String::as_str));
    drained(&job(), ("keys", &lines), threads, async |_, seconds| lines.len() as f64 / seconds)
}

pub fn measure() {
    let one = rate(1, 0.0);
    for (input, hot_share) in [("even", 0.0), ("skewed", 0.1)] {
        for threads in [8, 16, 64] {
            // One thread at a time has the shard of the hot key, which gets its share of the others too.
            let hot_shard = (hot_share + (1.0 - hot_share) / threads.max(16) as f64) / 2.0;
            let (speed, most) =
                (rate(threads, hot_share) / one, (threads as f64).min(1.0 / hot_shard));
            println!(
                "{input} keys, {threads} threads: {speed:.1} times one thread, of at most {most:.1}"
            );
        }
    }
}
