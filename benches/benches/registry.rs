//! `payments` on Avro beside `payments` on JSON: the same transfers, taking turns in one run.

use std::time::Instant;

use semel::registry::Registry;
use semel::{Runtime, Topic};
use semel_benches::rig::{self, Rig};
use semel_benches::workload;
use semel_examples::payments::{self, Transfer};
use semel_registry::fake::Fake;

const RUNS: usize = 7;
const TRANSFERS: usize = if cfg!(debug_assertions) { 2_000 } else { 1_000_000 };

type Transfers = Topic<(), Transfer>;

/// Records a second, and nanoseconds of CPU for each.
async fn measure(written: &Transfers, read: &Transfers, lines: &str) -> [f64; 2] {
    let rig = Rig::new(env!("CARGO_TARGET_TMPDIR")).await;
    rig.create("transfers", 4).await;
    // Only a running job can send, so one that reads something else fills the topic.
    let idle = semel::Job::new("idle");
    _ = idle.read(&Topic::<(), String>::text("nothing"));
    let filler = Runtime::on(&rig.client).start(&idle).await.unwrap();
    let transfers = lines.lines().map(|line| ((), serde_json::from_str(line).unwrap()));
    filler.send_all(written, transfers).await.unwrap();
    filler.shutdown().await.unwrap();

    let (started, cpu_before) = (Instant::now(), rig::cpu_time());
    let (job, _) = payments::job_reading(read);
    let app = Runtime::on(&rig.client).threads(2).start(&job).await.unwrap();
    app.drain().await.unwrap();
    let (elapsed, cpu, stats) = (started.elapsed(), rig::cpu_time() - cpu_before, app.stats());
    assert_eq!((stats.records_read, stats.dead_letters), (TRANSFERS as u64, 0));
    app.shutdown().await.unwrap();
    [TRANSFERS as f64 / elapsed.as_secs_f64(), cpu.as_nanos() as f64 / TRANSFERS as f64]
}

fn main() {
    let (fake, lines) = (Fake::start(), workload::transfers(TRANSFERS));
    let registry = Registry::new(fake.url()).unwrap();
    let formats = [
        ("JSON", payments::transfers(), payments::transfers()),
        ("Avro", payments::avro_transfers(&registry), payments::registered_transfers(&registry)),
    ];
    let runs = [(); RUNS].map(|()| {
        formats.each_ref().map(|it| rig::tokio().block_on(measure(&it.1, &it.2, &lines)))
    });
    let median = |format: usize, figure: usize| {
        let mut figures = runs.map(|run| run[format][figure]);
        figures.sort_by(f64::total_cmp);
        figures[RUNS / 2]
    };
    for (format, (name, ..)) in formats.iter().enumerate() {
        println!("{name}: {:.0}/s, {:.0} ns of CPU each", median(format, 0), median(format, 1));
    }
    println!("Avro over JSON: {:.2}", median(1, 0) / median(0, 0));
}
