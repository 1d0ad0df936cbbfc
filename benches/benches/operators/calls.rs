//! Asynchronous calls of 10 ms, 100 at a time, from one partition, on the real clock and disk. Another step
//! of the same job echoes records, and its latency is taken with and without the calls.

use std::cell::Cell;
use std::time::{Duration, Instant};

use semel::client::{Consumer, ConsumerConfig, Isolation};
use semel::{App, Call, Job, Runtime, Topic};
use semel_benches::rig::{self, Rig};
use tokio::task::JoinSet;
use tokio::time::sleep;

const CALLS: u64 = 40_000;
const IN_FLIGHT: u64 = 100;
const CALL_TIME: Duration = Duration::from_millis(10);
const IDLE_TIME: Duration = Duration::from_secs(3);
const BETWEEN_PINGS: Duration = Duration::from_millis(5);

fn topic(name: &str) -> Topic<u64, u64> {
    Topic::text(name).partitions(1)
}

fn job() -> Job {
    let job = Job::new("calls");
    let call = Call::new(|_: u64, value: u64, _| async move {
        sleep(CALL_TIME).await;
        Ok(value)
    });
    job.read_keyed(&topic("requests"))
        .call("pending", call.concurrency(IN_FLIGHT as usize))
        .write(&topic("replies"));
    job.read_keyed(&topic("pings")).write(&topic("pongs"));
    job
}

async fn reader(rig: &Rig, topic: &str) -> Consumer {
    let config = ConsumerConfig::new().isolation(Isolation::ReadCommitted);
    let mut consumer = rig.client.consumer(config).await.unwrap();
    consumer.assign(&rig.create(topic, 1).await).await.unwrap();
    consumer
}

/// The same sleeps with no job. tokio rounds each up to its next millisecond, so this is the real limit.
async fn bare_calls() {
    let caller = || async {
        for _ in 0..CALLS / IN_FLIGHT {
            sleep(CALL_TIME).await;
        }
    };
    (0..IN_FLIGHT).map(|_| caller()).collect::<JoinSet<_>>().join_all().await;
}

async fn calls_per_second(calls: impl Future<Output = ()>) -> f64 {
    let started = Instant::now();
    calls.await;
    CALLS as f64 / started.elapsed().as_secs_f64()
}

/// Prints the time from sending a ping to reading its committed echo, for as long as `work` takes.
async fn with_pings<T>(
    label: &str,
    (app, pongs): (&App, &mut Consumer),
    work: impl Future<Output = T>,
) -> T {
    let (is_done, pings, mut latencies) = (Cell::new(false), topic("pings"), Vec::new());
    let work = async {
        let result = work.await;
        is_done.set(true);
        result
    };
    let ping = async {
        while !is_done.get() {
            let sent = Instant::now();
            app.send(&pings, 0, 0).await.unwrap();
            pongs.recv().await.unwrap();
            latencies.push(sent.elapsed());
            sleep(BETWEEN_PINGS).await;
        }
    };
    let (result, ()) = tokio::join!(work, ping);
    latencies.sort_unstable();
    let count = latencies.len();
    let [p50, p99, max] = [50, 99, 100].map(|percent| latencies[(count - 1) * percent / 100]);
    println!("other step, {label}: p50 {p50:.2?}, p99 {p99:.2?}, max {max:.2?}, of {count} pings");
    result
}

async fn report() {
    let bare = calls_per_second(bare_calls()).await;

    let rig = Rig::new(env!("CARGO_TARGET_TMPDIR")).await;
    let (mut replies, mut pongs) = (reader(&rig, "replies").await, reader(&rig, "pongs").await);
    let app = Runtime::on(&rig.client).threads(2).start(&job()).await.unwrap();
    with_pings("no calls", (&app, &mut pongs), sleep(IDLE_TIME)).await;
    let calls = calls_per_second(async {
        app.send_all(&topic("requests"), (0..CALLS).map(|n| (n, n))).await.unwrap();
        for _ in 0..CALLS {
            replies.recv().await.unwrap();
        }
    });
    let rate = with_pings("during calls", (&app, &mut pongs), calls).await;
    app.shutdown().await.unwrap();
    println!("calls: {rate:.0}/s, which is {:.2} of the bare sleeps' {bare:.0}/s", rate / bare);
}

pub fn run() {
    rig::tokio().block_on(report());
}
