//! State on disk: peak memory, the time of a restart, and what saving and expiry cost.
//!
//! `state PART [STORE] [MIB] [MILLIONS] [scattered]` runs `memory`, `restart`, `saving` or `expiry`, or
//! without arguments all of them. Each run is a child process that finds its input on disk, so its peak
//! memory is its own and it can be killed. It needs Linux's `/proc`.

use std::io::{BufRead, BufReader, Lines};
use std::path::Path;
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::{Duration, Instant};

use semel::client::Client;
use semel::{Job, Runtime, StateStore, Topic};
use semel_benches::rig::{self, Rig, median};
use semel_benches::{bare, workload};
use semel_examples::{payments, word_count};
use tempfile::TempDir;

const CHILD: &str = "--child";
const NO_STORE: &str = "none";
const WEEK: Duration = Duration::from_secs(7 * 86_400);
const RUNS: usize = 3;
const KILLS: usize = 5;

#[derive(Clone, Copy)]
struct Setup<'a> {
    store: &'a str,
    mib: usize,
    records: usize,
    /// Whether ids look random, as UUIDs do, or count up.
    scattered: bool,
}

/// Notes each number in a map, as `payments` does with ids, and forgets it in one of three ways.
fn ids(forgetting: &str) -> Job {
    let job = Job::new("ids");
    let seen = job.map_state::<u8, u64, u16>("seen");
    match forgetting {
        "sweep" => job.sweep(&seen, WEEK, |_, _| true),
        "expire" => job.expire(&seen, WEEK),
        _ => {}
    }
    let ids = job.read(&Topic::<(), u64>::text("ids")).key_by(|&id| id as u8);
    _ = ids.process_with::<()>(move |id, cx| {
        seen.insert(cx, &id, 0);
        Ok(())
    });
    job
}

/// Prints how many records it has committed whenever that changes, and at the end its peak memory too.
async fn child(job: &str, store: &str, mib: usize, dir: &Path) {
    let job = match job {
        "payments" => payments::job().0,
        "word-count" => word_count::job().0,
        forgetting => ids(forgetting),
    };
    let client = Client::open(dir).await.unwrap();
    let mut runtime = Runtime::on(&client).threads(2).state_memory(mib << 20);
    if store != NO_STORE {
        runtime =
            runtime.state_dir(dir.join("state")).state_store(store.parse::<StateStore>().unwrap());
    }
    let app = runtime.start(&job).await.unwrap();
    let report = async {
        let mut told = 0;
        loop {
            tokio::time::sleep(Duration::from_millis(5)).await;
            let read = app.stats().records_read;
            if std::mem::replace(&mut told, read) != read {
                println!("{read}");
            }
        }
    };
    tokio::select! {
        drained = app.drain() => drained.unwrap(),
        () = report => {}
    }
    let stats = app.stats();
    assert_eq!((stats.dead_letters, stats.rounds_aborted), (0, 0));
    println!("{}", stats.records_read);
    app.shutdown().await.unwrap();
    println!("{}", rig::memory_bytes("VmHWM") >> 20);
}

struct Running(Child, Lines<BufReader<ChildStdout>>);

impl Running {
    fn start(job: &str, setup: Setup<'_>, dir: &TempDir) -> Self {
        let mut command = Command::new(std::env::current_exe().unwrap());
        command.args([CHILD, job, setup.store, &setup.mib.to_string()]).arg(dir.path());
        let mut child = command.stdout(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self(child, lines)
    }

    /// Waits until it has committed so many records, and says how many it has.
    fn reach(&mut self, records: usize) -> usize {
        let mut told = self.1.by_ref().map(|line| line.unwrap().parse().unwrap());
        told.find(|&read| read >= records).expect("the job has stopped early")
    }
}

/// Sends SIGKILL.
impl Drop for Running {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

fn transfers(Setup { records, scattered, .. }: Setup<'_>) -> String {
    let scatter = |line: &str| {
        let (id, rest) = line.strip_prefix(r#"{"id":"t"#).unwrap().split_once('"').unwrap();
        let id = id.parse::<u64>().unwrap().wrapping_mul(0x9e37_79b9_7f4a_7c15);
        format!("{{\"id\":\"{id:016x}\"{rest}\n")
    };
    let text = workload::transfers(records);
    if scattered { text.lines().map(scatter).collect() } else { text }
}

fn loaded(topic: &str, text: &str) -> TempDir {
    rig::tokio().block_on(async {
        let rig = Rig::new(env!("CARGO_TARGET_TMPDIR")).await;
        rig.produce(&rig.create(topic, 4).await, &text.lines().collect::<Vec<_>>()).await;
        rig.close().await
    })
}

/// The records a second and the peak MiB of one run over all of the text.
fn run(job: &str, setup: Setup<'_>, (topic, text): (&str, &str)) -> (f64, u64) {
    let (dir, records) = (loaded(topic, text), text.lines().count());
    let (started, mut running) = (Instant::now(), Running::start(job, setup, &dir));
    running.reach(records);
    let rate = records as f64 / started.elapsed().as_secs_f64();
    let peak = running.1.by_ref().last().unwrap().unwrap().parse().unwrap();
    assert!(running.0.wait().unwrap().success());
    (rate, peak)
}

fn memory(setup: Setup<'_>) {
    let (rate, peak) = run("payments", setup, ("transfers", &transfers(setup)));
    let Setup { store, mib, records, .. } = setup;
    println!("{records} transfers, {store}, {mib} MiB: peak {peak} MiB, {rate:.0} a second");
}

/// Kills the job while it is busy, at other points of its cycle of saves each time.
fn restart(setup: Setup<'_>) {
    // One transfer in a hundred repeats an id. The rest of the input is for the restarts.
    let first = setup.records + setup.records / 90;
    let dir = loaded("transfers", &transfers(Setup { records: first + 3_000_000, ..setup }));
    let mut running = Running::start("payments", setup, &dir);
    running.reach(first);
    let mut seconds = Vec::new();
    for kill in 0..=KILLS {
        let mut killed = Instant::now();
        drop(running);
        if kill == KILLS {
            std::fs::remove_dir_all(dir.path().join("state")).unwrap();
            killed = Instant::now();
        }
        running = Running::start("payments", setup, &dir);
        let read = running.reach(1);
        seconds.push(killed.elapsed().as_secs_f64());
        if kill < KILLS && read < 70_000 * kill {
            running.reach(70_000 * kill);
        }
    }
    let (rebuild, Setup { store, mib, records, .. }) = (seconds.pop().unwrap(), setup);
    println!("{records} ids, {store}, {mib} MiB: from kill -9 to a commit in {seconds:.2?} s");
    println!("  without local state {rebuild:.2} s, a ratio of {:.2}", median(seconds) / rebuild);
}

/// The jobs take turns, so that a noisy machine slows all alike. Ratios are to the first.
fn compare(jobs: &[(&str, Setup<'_>)], input: (&str, &str)) {
    let mut runs = vec![Vec::new(); jobs.len()];
    for _ in 0..RUNS {
        jobs.iter().zip(&mut runs).for_each(|(&(job, setup), it)| it.push(run(job, setup, input)));
    }
    let mut first = None;
    for ((job, Setup { store, .. }), runs) in jobs.iter().zip(runs) {
        let rate = median(runs.iter().map(|run| run.0));
        let (ratio, peak) = (rate / *first.get_or_insert(rate), runs[0].1);
        println!("{job:11}{store:5}{rate:9.0} a second, ratio {ratio:.2}, peak {peak} MiB");
    }
}

/// State that fits in memory, with and without its copy on disk.
fn saving(setup: Setup<'_>) {
    let both = |job| [(job, Setup { store: NO_STORE, ..setup }), (job, setup)];
    let bare = |text: &str, work: fn(&[&str]) -> usize| {
        let (lines, started) = (Vec::from_iter(text.lines()), Instant::now());
        std::hint::black_box(work(&lines));
        println!("bare loop{:16.0} a second", lines.len() as f64 / started.elapsed().as_secs_f64());
    };
    let text = transfers(setup);
    compare(&both("payments"), ("transfers", &text));
    bare(&text, |lines| bare::payments(lines).unwrap());
    let text = workload::words(setup.records);
    compare(&both("word-count"), ("lines", &text));
    bare(&text, bare::word_count);
}

fn expiry(setup: Setup<'_>) {
    let text: String = (0..setup.records).map(|id| format!("{id}\n")).collect();
    compare(&["never", "sweep", "expire"].map(|forgetting| (forgetting, setup)), ("ids", &text));
}

fn main() {
    let args: Vec<_> = std::env::args().skip(1).filter(|arg| arg != "--bench").collect();
    let args: Vec<_> = args.iter().map(String::as_str).collect();
    if let [CHILD, job, store, mib, dir] = args[..] {
        return rig::tokio().block_on(child(job, store, mib.parse().unwrap(), dir.as_ref()));
    }
    let parts: [(_, fn(Setup<'_>), _, _); 4] = [
        ("memory", memory, 32, 8),
        ("restart", restart, 1024, 10),
        ("saving", saving, 1024, 3),
        ("expiry", expiry, 1024, 2),
    ];
    let number = |at: usize, usual| args.get(at).map_or(usual, |it| it.parse().unwrap());
    for (_, measure, mib, millions) in
        parts.iter().filter(|it| args.first().is_none_or(|arg| *arg == it.0))
    {
        measure(Setup {
            store: args.get(1).unwrap_or(&"lsm"),
            mib: number(2, *mib),
            records: number(3, *millions) * 1_000_000,
            scattered: args.get(4) == Some(&"scattered"),
        });
    }
}
