//! Restarts from local copies of state that fits in memory.

use std::fs;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use semel::client::{Client, testing};
use semel::{App, Job, Runtime, Table, Text};

use crate::support::*;

const KEYS: usize = 3000;

/// A count that notes each time that it is decoded, in the slot `N`.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(from = "u64")]
struct Watched<const N: usize>(u64);

static DECODED: [AtomicUsize; 4] = [const { AtomicUsize::new(0) }; 4];

impl<const N: usize> From<u64> for Watched<N> {
    fn from(count: u64) -> Self {
        DECODED[N].fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

/// Counts every key `rounds` more times, and returns how many values the start decoded.
async fn count<const N: usize>(runtime: Runtime, rounds: u64, earlier: u64) -> usize {
    let (app, decoded) = keep_counting::<N>(runtime, rounds, earlier).await;
    app.shutdown().await.unwrap();
    decoded
}

async fn keep_counting<const N: usize>(
    runtime: Runtime,
    rounds: u64,
    earlier: u64,
) -> (App, usize) {
    let job = Job::new("job");
    let keys = job
        .read(&input())
        .flat_map(|_: Text, out| out.extend((0..KEYS as u32).map(|key| (key, ()))));
    let counts: Table<_, _> =
        keys.into_keyed().fold("counts", Watched::<N>(0), |count, ()| count.0 += 1);
    DECODED[N].store(0, Ordering::Relaxed);
    let app = runtime.shards(1).start(&job).await.unwrap();
    // This waits for the restore.
    app.query(&counts).get(&0).await.unwrap();
    let decoded = DECODED[N].load(Ordering::Relaxed);
    for _ in 0..rounds {
        send(&app, &[""]).await;
        app.drain().await.unwrap();
    }
    let entries = app.query(&counts).entries().await.unwrap();
    assert!(entries.len() == KEYS && entries.iter().all(|(_, count)| count.0 == earlier + rounds));
    (app, decoded)
}

#[tokio::test(start_paused = true)]
async fn a_restart_reads_the_copy_and_the_tail_and_no_damaged_or_lost_file_changes_a_result() {
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let with_dir = || inline(&client).state_dir(dir.path());
    count::<0>(with_dir(), 3, 0).await;
    count::<0>(inline(&client), 1, 3).await;
    assert!((KEYS..2 * KEYS).contains(&count::<0>(with_dir(), 0, 4).await));

    for (file, is_lost) in
        ["current", "tables", "v"].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let is_hit = |path: &std::path::Path| {
            path.iter().rev().take(2).any(|name| name.to_string_lossy().starts_with(file))
        };
        for path in files_in(dir.path()).into_iter().filter(|path| is_hit(path)) {
            let mut bytes = fs::read(&path).unwrap();
            let middle = bytes.len() / 2;
            bytes[middle] ^= 1;
            if is_lost { fs::remove_file(path) } else { fs::write(path, bytes) }.unwrap();
        }
        assert!(count::<0>(with_dir(), 0, 4).await >= 4 * KEYS, "{file}, lost: {is_lost}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_job_at_rest_saves_its_state_so_that_a_crash_costs_little() {
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let (app, _) = keep_counting::<3>(inline(&client).state_dir(dir.path()), 3, 0).await;
    tokio::time::sleep(Duration::from_secs(61)).await;
    app.abandon().await;
    assert!(count::<3>(inline(&client).state_dir(dir.path()), 0, 3).await < 2 * KEYS);
}

#[tokio::test(start_paused = true)]
async fn a_copy_is_not_used_if_its_log_is_shorter_or_another_or_has_been_rewritten() {
    // The same seed gives the same topic ids, as a restored backup would have.
    for (seed, rounds, hours_later) in [(1, 1, 0), (2, 4, 0), (1, 4, 1)] {
        let dir = tempfile::tempdir().unwrap();
        count::<1>(inline(&testing::in_memory(1)).state_dir(dir.path()), 3, 0).await;
        assert!(!files_in(dir.path()).is_empty());
        let other = testing::in_memory(seed);
        tokio::time::advance(Duration::from_secs(3600 * hours_later)).await;
        count::<1>(inline(&other), rounds, 0).await;
        let decoded = count::<1>(inline(&other).state_dir(dir.path()), 0, rounds).await;
        assert!(decoded >= rounds as usize * KEYS, "{seed}, {rounds}: {decoded}");
    }
}

#[tokio::test(start_paused = true)]
async fn on_a_cluster_a_copy_that_may_have_missed_tombstones_is_not_used() {
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let instance = || inline(&client).as_cluster().state_dir(dir.path());
    count::<2>(instance(), 3, 0).await;
    assert!(count::<2>(instance(), 0, 3).await < 2 * KEYS);
    tokio::time::advance(Duration::from_secs(13 * 3600)).await;
    assert!(
        count::<2>(instance(), 0, 3).await < 2 * KEYS,
        "nothing has changed since it was saved"
    );
    count::<2>(inline(&client).as_cluster(), 1, 3).await;
    assert!(count::<2>(instance(), 0, 4).await >= 4 * KEYS);
}
