//! The share of a job's time that more worker threads would not shorten, and the speed that this allows.
//!
//! With one worker, which has a core to itself, that is the time in which it has no task.

use std::collections::BTreeMap;
use std::fs;

use semel_benches::rig::median;
use semel_benches::workload;
use semel_examples::{payments, word_count};

use crate::run::watched;

const RECORDS: usize = 2_000_000;
const RUNS: usize = 3;
const WORKER: &str = "semel-worker-0";
const FLUSHER: &str = "semel-flusher";

/// By each thread's name, the seconds that it has run and that it has waited for a core.
fn thread_times() -> BTreeMap<String, [f64; 2]> {
    let read = |thread: fs::DirEntry| {
        let [name, times] =
            ["comm", "schedstat"].map(|file| fs::read_to_string(thread.path().join(file)));
        let (name, times) = (name.ok()?, times.ok()?);
        let mut seconds = times.split(' ').map(|ns| ns.trim().parse::<f64>().unwrap() / 1e9);
        Some((name.trim().to_owned(), [seconds.next()?, seconds.next()?]))
    };
    fs::read_dir("/proc/self/task").unwrap().flatten().filter_map(read).collect()
}

pub fn measure() {
    let jobs = [
        (word_count::job().0, "lines", workload::words(RECORDS)),
        (payments::job().0, "transfers", workload::transfers(RECORDS)),
    ];
    for (job, topic, text) in jobs {
        let lines = Vec::from_iter(text.lines());
        let shares = |_| {
            watched(&job, (topic, &lines), 1, thread_times, async |_, seconds, before| {
                let after = thread_times();
                let spent =
                    |name: &str, kind: usize| (after[name][kind] - before[name][kind]) / seconds;
                // The thread that has the program's name runs the driver, and hands over the commits.
                let driver = fs::read_to_string("/proc/self/comm").unwrap();
                [
                    1.0 - spent(WORKER, 0) - spent(WORKER, 1),
                    spent(driver.trim(), 0),
                    spent(FLUSHER, 0),
                ]
            })
        };
        let runs = Vec::from_iter((0..RUNS).map(shares));
        let [serial, driver, flusher] = [0, 1, 2].map(|at| median(runs.iter().map(|run| run[at])));
        let speed = |cores: f64| 1.0 / (serial + (1.0 - serial) / cores).max(driver).max(flusher);
        println!(
            "{}: serial {:.1}%, driver {:.1}%, flusher {:.1}%; on 8, 16 and 64 cores at most {:.1?} times as fast",
            job.name(),
            serial * 100.0,
            driver * 100.0,
            flusher * 100.0,
            [8.0, 16.0, 64.0].map(speed)
        );
    }
}
