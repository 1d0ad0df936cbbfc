//! The time of a query by prefix in a store and in one of ten times its size.

use std::time::{Duration, Instant};

use semel::{Job, Runtime, Text, Topic};
use semel_benches::rig::{self, Rig};

const DAYS: u32 = 10;
const QUERIES: u32 = 2000;

fn customer(number: u32) -> Text {
    format!("c{number:07}").into()
}

async fn measure(customers: u32) {
    let (job, numbers) = (Job::new("usage"), Topic::<(), u32>::text("numbers"));
    let days = job.map_state::<Text, u32, u64>("days");
    let _ =
        job.read(&numbers).key_by(|&number| customer(number)).process_with::<()>(move |_, cx| {
            (0..DAYS).for_each(|day| _ = days.insert(cx, &day, 1));
            Ok(())
        });
    let rig = Rig::new(env!("CARGO_TARGET_TMPDIR")).await;
    let app = Runtime::on(&rig.client).threads(2).start(&job).await.unwrap();
    app.send_all(&numbers, (0..customers).map(|number| ((), number))).await.unwrap();
    app.drain().await.unwrap();

    // The first query of a store sorts its keys.
    let started = Instant::now();
    app.query(&days).starts_with("c").page(1).await.unwrap();
    let (first, mut times) = (started.elapsed(), [Duration::ZERO; 2]);
    for number in (0..QUERIES).map(|turn| turn * 7919 % customers) {
        let name = customer(number);
        let queries = [app.query(&days).prefix(&name), app.query(&days).starts_with(&name[..7])];
        for ((query, time), expected) in queries.iter().zip(&mut times).zip([DAYS, 10 * DAYS]) {
            let started = Instant::now();
            assert_eq!(query.page(1000).await.unwrap().entries.len() as u32, expected);
            *time += started.elapsed();
        }
    }
    let [one, all] = times.map(|time| time.as_secs_f64() * 1e6 / f64::from(QUERIES));
    println!("{:9}{:10}{one:30.1}{all:32.1}", customers * DAYS, first.as_millis());
    app.shutdown().await.unwrap();
}

pub fn run() {
    println!("  entries  first ms  10 entries of one shard, µs  100 entries of all shards, µs");
    for customers in [10_000, 100_000] {
        rig::tokio().block_on(measure(customers));
    }
}
