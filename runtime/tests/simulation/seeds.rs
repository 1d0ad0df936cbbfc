//! Semel keeps its promises under every seed, and a seed repeats.

use std::collections::BTreeMap;
use std::ops::Range;
use std::process::Command;

use crate::workloads::{self, BLOCK};

const USUAL_SEEDS: Range<u64> = 0..100;
const SEEDS_BETWEEN_NEWS: u64 = 1000;

/// Each of these must really happen within the usual seeds.
const FAULTS: &[&str] = &[
    "power cut",
    "killed broker",
    "stopped broker",
    "failed write",
    "failed sync",
    "dropped write",
    "torn write",
    "reordered write",
    "dropped directory entry",
    "reordered directory entry",
    "fault in the journal",
    "fault in a segment",
    "fault in a compacted segment",
    "fault in a snapshot",
    "fault in the manifest",
    "fault in the data directory",
    "start without room",
    "broker that waits for room",
    "disk fault that the broker outlives",
    "fault during recovery",
    "crash between verdict and markers",
    "lost caches",
    "lost request",
    "lost reply",
    "delayed request",
    "delayed reply",
    "repeated request",
    "request that arrives after its retry",
    "refused request",
    "short fetch",
    "aborted commit",
    "aborted input",
    "failed delivery or commit",
    "killed job",
    "killed client",
    "stopped job",
    "further instance",
    "run as a cluster with standbys",
    "cluster that has grown",
    "instance that is left alone",
    "stalled process",
    "zombie job",
    "zombie producer",
    "clock jump forward",
    "clock jump back",
    "interrupted backup",
    "interrupted restore",
    "interrupted deploy",
    "interrupted export or import",
    "interrupted reset",
    "interrupted resend",
];

/// `SEMEL_SEED=7` is one seed, `SEMEL_SEEDS=1000` the first thousand, and `SEMEL_SEEDS=500..1000` a range.
fn chosen_seeds() -> Option<Range<u64>> {
    let number = |text: &str| text.parse::<u64>().expect("a seed is a number");
    if let Ok(seed) = std::env::var("SEMEL_SEED") {
        return Some(number(&seed)..number(&seed) + 1);
    }
    let seeds = std::env::var("SEMEL_SEEDS").ok()?;
    let (start, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    Some(number(start)..number(end))
}

#[test]
fn no_seed_finds_a_violation() {
    let seeds = chosen_seeds().unwrap_or(USUAL_SEEDS);
    // One seed is a replay, which tells of every request.
    let log = tracing_subscriber::fmt()
        .with_ansi(false)
        .with_target(false)
        .without_time()
        .with_max_level(tracing::Level::TRACE);
    let _log =
        (seeds.end - seeds.start == 1).then(|| tracing::subscriber::set_default(log.finish()));
    let (mut next, mut faults, mut failed) = (seeds.start, BTreeMap::new(), Vec::new());
    while next < seeds.end && failed.len() < 10 {
        let end = (next + 1).next_multiple_of(BLOCK).min(seeds.end);
        match workloads::run(next..end) {
            Ok(report) => {
                for (kind, count) in report.faults() {
                    *faults.entry(kind.to_owned()).or_insert(0) += count;
                }
                next = end;
            }
            Err(failure) => {
                println!("{failure}\n");
                let seed = failure.seed().expect("a run without faults passes");
                failed.push(seed);
                next = seed + 1;
            }
        }
        if next % SEEDS_BETWEEN_NEWS == 0 {
            println!("seeds {}..{next} are done, and {} have failed", seeds.start, failed.len());
        }
    }
    faults.iter().for_each(|(kind, count)| println!("{count:9}  {kind}"));
    assert!(failed.is_empty(), "seeds {failed:?} fail");
    if seeds.start == USUAL_SEEDS.start && seeds.end >= USUAL_SEEDS.end {
        let lacking: Vec<_> = FAULTS.iter().filter(|kind| !faults.contains_key(**kind)).collect();
        assert!(lacking.is_empty(), "these faults never happened: {lacking:?}");
    }
}

/// Of a few seeds, among them clusters, backups and operations.
fn digests() -> Vec<u64> {
    let blocks = [0, 2, 3, 5].map(|block| block * BLOCK..block * BLOCK + 2);
    blocks.into_iter().map(|seeds| workloads::run(seeds).unwrap().digest()).collect()
}

#[test]
fn a_seed_gives_the_same_run_in_another_process() {
    let digests = format!("digests {:x?}", digests());
    if std::env::var_os("SEMEL_PRINT_DIGESTS").is_some() {
        return println!("{digests}");
    }
    let other = Command::new(std::env::current_exe().unwrap())
        .args(["a_seed_gives_the_same_run_in_another_process", "--nocapture"])
        .env("SEMEL_PRINT_DIGESTS", "1")
        .output();
    let printed = String::from_utf8(other.unwrap().stdout).unwrap();
    assert!(printed.contains(&digests), "{digests} here, and there {printed}");
}

#[test]
fn a_seed_gives_the_same_run_whatever_ran_before_it_and_another_seed_does_not() {
    let digest = |seed| workloads::run(seed..seed + 1).unwrap().digest();
    let (first, other, again) = (digest(3), digest(4), digest(3));
    assert!(first == again && first != other);
}

/// In these seeds the answer for a row's former foreign key arrives last, which the usual ones do not reach.
#[test]
fn an_overtaken_answer_leaves_no_wrong_row() {
    workloads::run(890..900).unwrap();
    workloads::run(1190..1200).unwrap();
}
