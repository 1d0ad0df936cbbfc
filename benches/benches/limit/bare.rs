//! Jobs on two threads beside their bare loops on one, and `payments` from a file beside the same from the log.

use std::fmt::Write;
use std::hint::black_box;
use std::time::Instant;

use semel::client::Client;
use semel::{FileSource, Runtime};
use semel_benches::rig::{self, Rig, median};
use semel_benches::{bare, workload};
use semel_examples::{payments, word_count};

use crate::run::{SCRATCH, drained};

const RECORDS: usize = 1_000_000;
const RUNS: usize = 7;

fn seconds<R>(work: impl FnOnce() -> R) -> f64 {
    let started = Instant::now();
    black_box(work());
    started.elapsed().as_secs_f64()
}

/// The two take turns, so that a noisy machine slows both alike.
fn report(name: &str, baseline: impl Fn() -> f64, work: impl Fn() -> f64) {
    let runs = Vec::from_iter((0..RUNS).map(|_| (baseline(), work())));
    let rate = |seconds: fn(&(f64, f64)) -> f64| RECORDS as f64 / median(runs.iter().map(seconds));
    let ratio = median(runs.iter().map(|(baseline, work)| baseline / work));
    println!(
        "{name}: {:.0} a second against {:.0}, ratio {ratio:.2}",
        rate(|it| it.1),
        rate(|it| it.0)
    );
}

pub fn compare() {
    let text = workload::words(RECORDS);
    let (lines, (job, counts)) = (Vec::from_iter(text.lines()), word_count::job());
    let count = |threads| {
        drained(&job, ("lines", &lines), threads, async |app, seconds| {
            let counts = app.query(&counts).entries().await.unwrap();
            assert_eq!(counts.iter().map(|(_, count)| count).sum::<u64>(), 10 * RECORDS as u64);
            seconds
        })
    };
    report("word count, over its bare loop", || seconds(|| bare::word_count(&lines)), || count(2));
    report("word count, over one thread", || count(1), || count(2));

    let text = workload::transfers(RECORDS);
    let (lines, (job, balances)) = (Vec::from_iter(text.lines()), payments::job());
    let pay = || {
        drained(&job, ("transfers", &lines), 2, async |app, seconds| {
            let balances = app.query(&balances).entries().await.unwrap();
            assert!(balances.len() > 90_000);
            assert_eq!(balances.iter().map(|(_, balance)| balance).sum::<i64>(), 0);
            seconds
        })
    };
    report("payments, over its bare loop", || seconds(|| bare::payments(&lines).unwrap()), pay);

    let csv = as_csv(&lines);
    let (from_log, from_file) =
        (|| opened_to_closed(&lines, None), || opened_to_closed(&[], Some(&csv)));
    report("payments from CSV, over the same from the log", from_log, from_file);
}

fn as_csv(transfers: &[&str]) -> String {
    let mut csv = String::from("id,book,from,to,cents\n");
    for line in transfers {
        let transfer: serde_json::Value = serde_json::from_str(line).unwrap();
        let cells = ["id", "book", "from", "to"].map(|name| transfer[name].as_str().unwrap());
        writeln!(csv, "{},{}", cells.join(","), transfer["cents"]).unwrap();
    }
    csv
}

/// The seconds of all that the program `payments` does but print.
fn opened_to_closed(in_log: &[&str], in_file: Option<&str>) -> f64 {
    rig::tokio().block_on(async {
        let (rig, (job, balances)) = (Rig::new(SCRATCH).await, payments::job());
        rig.produce(&rig.create("transfers", 4).await, in_log).await;
        let (dir, files) = (rig.close().await, tempfile::tempdir_in(SCRATCH).unwrap());
        let file = files.path().join("transfers.csv");
        in_file.inspect(|csv| bare::write_synced(&file, csv.as_bytes()).unwrap());

        let started = Instant::now();
        let client = Client::open(dir.path()).await.unwrap();
        let runtime = Runtime::on(&client).threads(2).state_dir(dir.path().join("state"));
        let app = runtime.start(&job).await.unwrap();
        if in_file.is_some() {
            app.load(&payments::transfers(), FileSource::records(&file)).await.unwrap();
        }
        app.drain().await.unwrap();
        assert!(app.query(&balances).entries().await.unwrap().len() > 90_000);
        assert_eq!(app.stats().records_read, RECORDS as u64);
        app.shutdown().await.unwrap();
        client.close().await.unwrap();
        started.elapsed().as_secs_f64()
    })
}
