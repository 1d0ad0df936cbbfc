//! Time and peak memory for each record at one and ten times the keys, open windows and timers.
//!
//! The records grow with the keys, and every window and timer stays open until the input ends. Each run is
//! a child process that finds its input on disk, so its peak memory is its own. It needs Linux's `/proc`.

use std::process::Command;
use std::time::{Duration, Instant};

use semel::{Clock, Context, EventTime, Job, Operator, Runtime, StepError, Timer, Topic};
use semel_benches::rig::{self, Rig};

/// The first argument of a child process.
pub const CHILD: &str = "--child";

const CASES: [&str; 4] = ["keys", "windows", "sessions", "timers"];
const KEYS: u64 = 100_000;
const RECORDS_PER_KEY: u64 = 2;
const RUNS: usize = 3;
/// Longer than the input, whose records are a millisecond apart.
const DAY: Duration = Duration::from_secs(86_400);

/// Each record replaces its key's timer.
struct Deadline;

impl Operator for Deadline {
    type Key = u64;
    type Input = u64;
    type Output = (u64, u64);

    fn process(&self, _: u64, cx: &mut Context<'_, u64, (u64, u64)>) -> Result<(), StepError> {
        cx.set_timer(Clock::Event, "deadline", cx.timestamp_ms() + DAY.as_millis() as i64);
        Ok(())
    }

    fn on_timer(
        &self,
        timer: Timer<'_>,
        cx: &mut Context<'_, u64, (u64, u64)>,
    ) -> Result<(), StepError> {
        cx.emit((*cx.key(), timer.at_ms as u64));
        Ok(())
    }
}

fn results() -> Topic<u64, u64> {
    Topic::text("results")
}

/// Record `n` has the time `n`. Keys come round in turn, and are scattered so that no index gets them sorted.
fn job(case: &str, keys: u64) -> Job {
    let job = Job::new(case);
    let numbers = job.read(&Topic::<(), u64>::text("numbers"));
    let (numbers, _late) = numbers.event_time(EventTime::of(|&n| n as i64));
    let keyed = numbers.key_by(move |n| (n % keys).wrapping_mul(0x9e37_79b9_7f4a_7c15));
    match case {
        "keys" => keyed.count("counts").updates(),
        "windows" => keyed.tumbling(DAY).count("counts").map_values(|(_, count)| count),
        "sessions" => keyed.sessions(DAY).count("counts").map_values(|(_, count)| count),
        "timers" => keyed.with_timers("deadlines").process(Deadline).into_keyed(),
        _ => panic!("there is no case {case}"),
    }
    .write(&results());
    job
}

/// Prints the run's nanoseconds and peak bytes.
async fn child(case: &str, keys: u64, dir: &str) {
    let client = semel::client::Client::open(dir).await.unwrap();
    let started = Instant::now();
    let app = Runtime::on(&client).threads(2).start(&job(case, keys)).await.unwrap();
    app.finish().await.unwrap();
    println!("{} {}", started.elapsed().as_nanos(), rig::memory_bytes("VmHWM"));

    assert_eq!(app.stats().records_read, keys * RECORDS_PER_KEY);
    let results = app.read(&results()).await.unwrap();
    let written: foldhash::HashSet<_> = results.into_iter().map(|(key, _)| key).collect();
    assert_eq!(written.len() as u64, keys);
    app.shutdown().await.unwrap();
}

/// The nanoseconds and the peak bytes of one run.
async fn measure(case: &str, keys: u64) -> [f64; 2] {
    let text: String = (0..keys * RECORDS_PER_KEY).map(|n| format!("{n}\n")).collect();
    let rig = Rig::new(env!("CARGO_TARGET_TMPDIR")).await;
    rig.produce(&rig.create("numbers", 4).await, &text.lines().collect::<Vec<_>>()).await;
    let dir = rig.close().await;

    let mut command = Command::new(std::env::current_exe().unwrap());
    command.args([CHILD, case, &keys.to_string()]).arg(dir.path());
    let output = command.output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let figures = String::from_utf8(output.stdout).unwrap();
    <[_; 2]>::from(figures.trim().split_once(' ').unwrap()).map(|figure| figure.parse().unwrap())
}

async fn report(cases: &[&str]) {
    println!("case          keys  ns/record  peak MiB  bytes/record  time ratio  memory ratio");
    for case in cases {
        let mut first = None;
        for keys in [KEYS, 10 * KEYS] {
            let mut runs = Vec::new();
            for _ in 0..RUNS {
                runs.push(measure(case, keys).await);
            }
            let [time, peak] = [0, 1].map(|figure| {
                runs.sort_by(|a, b| a[figure].total_cmp(&b[figure]));
                runs[RUNS / 2][figure]
            });
            let records = (keys * RECORDS_PER_KEY) as f64;
            let (nanos, bytes, mib) = (time / records, peak / records, peak / f64::from(1 << 20));
            let (first_nanos, first_bytes) = *first.get_or_insert((nanos, bytes));
            let (time_ratio, memory_ratio) = (nanos / first_nanos, bytes / first_bytes);
            println!(
                "{case:9}{keys:9}{nanos:11.0}{mib:10.0}{bytes:14.0}{time_ratio:12.2}{memory_ratio:14.2}"
            );
        }
    }
}

/// Measures the chosen cases, or all of them.
pub fn run(chosen: &[&str]) {
    rig::tokio().block_on(report(if chosen.is_empty() { &CASES } else { chosen }));
}

pub fn run_child(case: &str, keys: u64, dir: &str) {
    rig::tokio().block_on(child(case, keys, dir));
}
