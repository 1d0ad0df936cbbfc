//! Restarts from snapshots of state that fits in memory.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use semel::client::{Client, testing};
use semel::{Job, Runtime, Table, Text};

use crate::support::*;

const KEYS: usize = 3000;

/// A count that notes each time that it is decoded, in the slot `N`.
#[derive(Clone, Debug, PartialEq, serde::Serialize, serde::Deserialize)]
#[serde(from = "u64")]
struct Watched<const N: usize>(u64);

static DECODED: [AtomicUsize; 3] = [const { AtomicUsize::new(0) }; 3];

impl<const N: usize> From<u64> for Watched<N> {
    fn from(count: u64) -> Self {
        DECODED[N].fetch_add(1, Ordering::Relaxed);
        Self(count)
    }
}

/// Counts every key `rounds` more times, and returns how many values the start decoded.
async fn count<const N: usize>(runtime: Runtime, rounds: u64, earlier: u64) -> usize {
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
    app.shutdown().await.unwrap();
    decoded
}

fn snapshot(dir: &Path) -> PathBuf {
    dir.join("job/snapshots/job-changelog.counts-0")
}

#[tokio::test(start_paused = true)]
async fn a_restart_reads_the_snapshot_and_the_tail_and_a_bad_snapshot_changes_no_result() {
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let with_dir = || inline(&client).state_dir(dir.path());
    count::<0>(with_dir(), 5, 0).await;
    count::<0>(inline(&client), 1, 5).await;
    assert!((2 * KEYS..3 * KEYS).contains(&count::<0>(with_dir(), 0, 6).await));

    let whole = fs::read(snapshot(dir.path())).unwrap();
    let flipped = [20, 40, whole.len() / 2, whole.len() - 1].map(|at| {
        let mut bytes = whole.clone();
        bytes[at] ^= 1;
        bytes
    });
    for bytes in flipped.into_iter().chain([whole[..100].to_vec(), Vec::new()]) {
        fs::write(snapshot(dir.path()), bytes).unwrap();
        assert!(count::<0>(with_dir(), 0, 6).await >= 6 * KEYS);
    }
}

#[tokio::test(start_paused = true)]
async fn a_snapshot_that_is_ahead_of_its_log_or_from_another_is_not_used() {
    let dir = tempfile::tempdir().unwrap();
    // The same seed gives the same topic ids, as a restored backup would have.
    for seed in [1, 2] {
        count::<1>(inline(&testing::in_memory(1)).state_dir(dir.path()), 5, 0).await;
        assert!(snapshot(dir.path()).exists());
        let (other, rounds) = (testing::in_memory(seed), if seed == 1 { 1 } else { 6 });
        count::<1>(inline(&other), rounds, 0).await;
        assert!(
            count::<1>(inline(&other).state_dir(dir.path()), 0, rounds).await
                >= rounds as usize * KEYS
        );
    }
}

#[tokio::test(start_paused = true)]
async fn on_a_cluster_a_snapshot_that_may_have_missed_tombstones_is_not_used() {
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let instance = || inline(&client).as_cluster().state_dir(dir.path());
    count::<2>(instance(), 3, 0).await;
    assert!(count::<2>(instance(), 0, 3).await < 2 * KEYS);
    tokio::time::advance(Duration::from_secs(13 * 3600)).await;
    assert!(count::<2>(instance(), 0, 3).await >= 3 * KEYS);
}
