//! Runs a job over input that is in the log.

use std::time::Instant;

use semel::{App, Job, Runtime};
use semel_benches::rig::{self, Rig};

pub const SCRATCH: &str = env!("CARGO_TARGET_TMPDIR");

/// Gives `look` the drained job and the seconds that it took from its start.
pub fn drained<R>(
    job: &Job,
    (topic, lines): (&str, &[&str]),
    threads: usize,
    look: impl AsyncFnOnce(&App, f64) -> R,
) -> R {
    watched(job, (topic, lines), threads, || (), async |app, seconds, ()| look(app, seconds).await)
}

/// The same, with what `note` gave at that start.
pub fn watched<N, R>(
    job: &Job,
    (topic, lines): (&str, &[&str]),
    threads: usize,
    note: impl FnOnce() -> N,
    look: impl AsyncFnOnce(&App, f64, N) -> R,
) -> R {
    rig::tokio().block_on(async {
        let rig = Rig::new(SCRATCH).await;
        rig.produce(&rig.create(topic, 4).await, lines).await;
        let runtime = Runtime::on(&rig.client).threads(threads).shards(threads.max(16) as u32);
        let app = runtime.state_dir(rig.dir().join("state")).start(job).await.unwrap();
        let (noted, started) = (note(), Instant::now());
        app.drain().await.unwrap();
        let seen = look(&app, started.elapsed().as_secs_f64(), noted).await;
        assert_eq!((app.stats().records_read, app.stats().dead_letters), (lines.len() as u64, 0));
        app.shutdown().await.unwrap();
        seen
    })
}
