//! State that outgrows its memory.

use std::fs;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};

use semel::client::testing::{self, Fault, Faults, Target};
use semel::client::{self, Client};
use semel::{ErrorKind, Job, Runtime, Text};

use crate::support::*;

fn cramped(client: &Client, dir: &Path) -> Runtime {
    inline(client).shards(2).state_memory(64 << 10).state_dir(dir)
}

/// Runs `counter` over more values, and returns all its counts.
async fn count(runtime: Runtime, values: &[String]) -> Vec<(Text, u64)> {
    let (job, counts) = counter();
    let app = runtime.start(&job).await.unwrap();
    send(&app, &refs(values)).await;
    app.drain().await.unwrap();
    let entries = app.query(&counts).entries().await.unwrap();
    let (first, count) = &entries[0];
    assert_eq!(app.query(&counts).get(first).await.unwrap(), Some(*count));
    app.shutdown().await.unwrap();
    entries
}

#[tokio::test(start_paused = true)]
async fn little_state_never_touches_the_disk() {
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    count(cramped(&client, dir.path()), &random_values(1, 3000, 50)).await;
    assert_eq!(files_in(dir.path()), [] as [&Path; 0]);
}

#[tokio::test(start_paused = true)]
async fn spilled_state_stays_right_through_aborts() {
    let (client, faults, dir) = (Client::in_memory(), Faults::new(), tempfile::tempdir().unwrap());
    for round in 0..60 {
        let abort = Fault::Refuse(client::ErrorKind::Aborted);
        faults.inject(Target::Commit, if round % 4 == 3 { abort } else { Fault::None });
    }
    let all = random_values(2, 8000, 3000);
    assert_eq!(count(cramped(&faults.wrap(&client).unwrap(), dir.path()), &all).await, tally(&all));
    assert!(!files_in(dir.path()).is_empty() && faults.injected() > 5);
}

#[tokio::test(start_paused = true)]
async fn a_restart_reads_the_local_copy_in_place_of_the_changelog() {
    static DECODED: AtomicUsize = AtomicUsize::new(0);

    #[derive(Clone, serde::Serialize, serde::Deserialize)]
    #[serde(from = "u8")]
    struct Watched(u8);

    impl From<u8> for Watched {
        fn from(byte: u8) -> Self {
            DECODED.fetch_add(1, Ordering::Relaxed);
            Self(byte)
        }
    }

    let (client, dir, job) = (Client::in_memory(), tempfile::tempdir().unwrap(), Job::new("job"));
    let _ = job.read(&input()).key_by(Text::clone).fold("watched", Watched(0), |_, _| ());
    let app = cramped(&client, dir.path()).start(&job).await.unwrap();
    send(&app, &refs(&random_values(3, 4000, 3000))).await;
    app.drain().await.unwrap();
    app.shutdown().await.unwrap();

    for (dir, reads_changelog) in [(dir, false), (tempfile::tempdir().unwrap(), true)] {
        DECODED.store(0, Ordering::Relaxed);
        cramped(&client, dir.path()).start(&job).await.unwrap().shutdown().await.unwrap();
        // Every start checks the type against a sample of at most 512 of the over 2,000 values.
        let expected = if reads_changelog { 2000..usize::MAX } else { 0..513 };
        assert!(expected.contains(&DECODED.load(Ordering::Relaxed)), "{DECODED:?}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_local_copy_that_is_behind_lost_damaged_or_foreign_changes_no_result() {
    let all = random_values(4, 4000, 2500);
    for mishap in ["behind", "lost", "garbled", "truncated", "foreign"] {
        let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
        let dir = dir.path();
        count(cramped(&client, dir), &all[..2000]).await;
        // This run's changes reach the changelog alone.
        count(inline(&client), &all[2000..3000]).await;
        match mishap {
            "lost" => fs::remove_dir_all(dir).unwrap(),
            "garbled" | "truncated" => files_in(dir).iter().for_each(|file| {
                let mut bytes = fs::read(file).unwrap();
                match mishap {
                    "garbled" => {
                        bytes.iter_mut().skip(500).step_by(4001).for_each(|byte| *byte ^= 0x55)
                    }
                    _ => bytes.truncate(bytes.len() / 3),
                }
                fs::write(file, bytes).unwrap();
            }),
            "foreign" => {
                _ = count(cramped(&testing::in_memory(7), dir), &random_values(5, 1500, 9000)).await
            }
            _ => {}
        }
        assert!(count(cramped(&client, dir), &all[3000..]).await == tally(&all), "{mishap}");
    }
}

#[tokio::test(start_paused = true)]
async fn damage_that_a_running_job_meets_is_rebuilt_however_often_it_comes() {
    let (client, dir, (job, counts)) =
        (Client::in_memory(), tempfile::tempdir().unwrap(), counter());
    let all = random_values(6, 5000, 2000);
    count(cramped(&client, dir.path()), &all[..2000]).await;
    let app = cramped(&client, dir.path()).start(&job).await.unwrap();
    for (mishaps, sent) in (1..).zip((2000..5000).step_by(600)) {
        for file in files_in(dir.path()) {
            let mut bytes = fs::read(&file).unwrap();
            bytes.iter_mut().skip(50).step_by(500).for_each(|byte| *byte ^= 1);
            if mishaps == 3 { fs::remove_file(file) } else { fs::write(file, bytes) }.unwrap();
        }
        // A query meets it first, or a round, or a write.
        if mishaps == 1 {
            assert!(app.query(&counts).entries().await.unwrap() == tally(&all[..sent]));
        }
        send(&app, &refs(&all[sent..sent + 600])).await;
        app.drain().await.unwrap();
        assert_eq!(app.stats().rounds_aborted, mishaps);
        tokio::time::sleep(std::time::Duration::from_secs(1500)).await;
    }
    assert!(app.query(&counts).entries().await.unwrap() == tally(&all));
    assert_eq!(values(&client, "out").await, all);
}

#[cfg(target_os = "linux")]
#[tokio::test(start_paused = true)]
async fn a_full_disk_holds_up_only_a_job_that_needs_it_and_loses_nothing() {
    let all = random_values(7, 5000, 2500);
    for needs_disk in [true, false] {
        let (client, dir, (job, _)) =
            (Client::in_memory(), tempfile::tempdir().unwrap(), counter());
        count(cramped(&client, dir.path()), &all[..2000]).await;
        // Before the start, so that the job cannot find the disk full until the test waits for it.
        write_input(&client, &refs(&all[2000..4000])).await;
        let memory = if needs_disk { 64 << 10 } else { 64 << 20 };
        let app = cramped(&client, dir.path()).state_memory(memory).start(&job).await.unwrap();
        // These are the names of the lists of tables that each slice will write.
        let mut links = files_in(dir.path());
        links.retain(|file| file.ends_with("current"));
        let lists = |file: &std::path::PathBuf| {
            Vec::from_iter((0..99).map(|n| file.with_file_name(format!("v{n}"))))
        };
        let mut links: Vec<_> = links.iter().flat_map(lists).collect();
        links.retain(|link| std::os::unix::fs::symlink("/dev/full", link).is_ok());

        if needs_disk {
            let error = app.drain().await.unwrap_err();
            assert_eq!(error.kind(), ErrorKind::DiskFull, "{error}");
            assert!(error.to_string().contains("is full; nothing is lost"), "{error}");
            links.iter().for_each(|link| drop(fs::remove_file(link)));
        }
        app.drain().await.and(app.shutdown().await).unwrap();
        assert!(links.iter().all(|link| !link.is_symlink()));
        assert!(count(cramped(&client, dir.path()), &all[4000..]).await == tally(&all));
    }
}
