//! Jobs whose broker has a replica, in a directory.

use std::time::Duration;

use semel::client::testing::machine::Cloud;
use semel::client::{Client, NewTopic, ReplicaConfig};
use semel::{Call, ErrorKind, FileSource, Job, Monitor, Runtime, Text};
use tempfile::TempDir;
use tokio::sync::mpsc;

use crate::support::*;

struct Site(TempDir);

impl Site {
    fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    fn replica(&self) -> ReplicaConfig {
        let url = format!("file://{}/replica", self.0.path().display());
        ReplicaConfig::new(url).write_interval(Duration::ZERO)
    }

    fn machine(&self, name: &str) -> Runtime {
        Runtime::embedded(self.0.path().join(name)).shards(2).threads(1).replica(self.replica())
    }
}

async fn until(mut condition: impl AsyncFnMut() -> bool) {
    let poll = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), poll).await.expect("it should have come to that");
}

#[tokio::test]
async fn a_job_goes_on_from_an_empty_directory_and_its_old_self_stops() {
    let (site, values) = (Site::new(), random_values(1, 200, 20));
    let old = site.machine("first").start(&counter().0).await.unwrap();
    send(&old, &refs(&values)).await;
    assert_eq!(counts(site.machine("second")).await, tally(&values));
    let error = old.stopped().await.unwrap_err().to_string();
    assert!(error.contains("another process has taken over"), "{error}");
}

#[tokio::test]
async fn a_standby_keeps_the_state_on_its_disk_and_takes_over() {
    let (site, monitor) = (Site::new(), Monitor::new());
    let values = Vec::from_iter((0..6000).map(|number| format!("{number:0200}")));
    let owner = site.machine("first").start(&counter().0).await.unwrap();
    send(&owner, &refs(&values)).await;
    owner.drain().await.unwrap();
    let watch = async {
        until(async || site.0.path().join("second/state/counter").exists()).await;
        let status = monitor.status().await;
        assert!(!status.is_ready() && status.to_string().starts_with("Standing by"), "{status}");
        send(&owner, &refs(&values[..10])).await;
        owner.shutdown().await.unwrap();
    };
    let standby = counts(site.machine("second").standby(true).monitor(&monitor));
    let (found, ()) = tokio::join!(standby, watch);
    assert!(found == tally(&[&values[..], &values[..10]].concat()));
}

#[tokio::test(start_paused = true)]
async fn a_job_works_ahead_of_the_replica_but_saves_no_state_and_does_not_finish() {
    // The state spills, or is saved at the stop.
    for memory in [64 << 10, 1 << 30] {
        let (dir, mut cloud) = (tempfile::tempdir().unwrap(), Cloud::new(1));
        let (owner, state) = (cloud.take_over(), dir.path());
        let runtime = inline(&owner.client).shards(1).state_dir(state).state_memory(memory);
        let app = runtime.start(&counter().0).await.unwrap();
        send(&app, &["first"]).await;
        app.drain().await.unwrap();
        let size = || files_in(state).iter().map(|it| it.metadata().unwrap().len()).sum::<u64>();
        let before = size();

        owner.freeze(true);
        let values = Vec::from_iter((0..6000).map(|number| format!("{number:0200}")));
        let patience = Duration::from_secs(1);
        assert!(tokio::time::timeout(patience, send(&app, &refs(&values))).await.is_err());
        assert!(app.stats().records_read > 1);
        assert!(tokio::time::timeout(patience, app.drain()).await.is_err());
        assert_eq!(app.shutdown_within(patience).await.unwrap_err().kind(), ErrorKind::TimedOut);
        assert_eq!(size(), before);
    }
}

#[tokio::test]
async fn a_load_and_a_stop_end_only_once_the_replica_has_their_commits() {
    let (dir, mut cloud) = (tempfile::tempdir().unwrap(), Cloud::new(1));
    let (owner, file) = (cloud.take_over(), dir.path().join("lines"));
    let app = inline(&owner.client).start(&counter().0).await.unwrap();
    let load = async |lines: &str| {
        std::fs::write(&file, lines).unwrap();
        app.load(&input(), FileSource::text(&file)).await
    };
    load("a\n").await.unwrap();
    owner.freeze(true);
    let fail_over = async {
        until(async || app.stats().records_read == 2).await;
        let (stop, successor) = (app.shutdown(), async {
            tokio::time::sleep(Duration::from_millis(50)).await;
            let successor = cloud.take_over();
            owner.freeze(false);
            successor
        });
        tokio::join!(stop, successor)
    };
    let (loaded, (stopped, successor)) = tokio::join!(load("a\nb\n"), fail_over);
    assert!(loaded.is_err() && stopped.is_err());
    assert_eq!(values(&successor.client, "in").await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn a_job_stops_when_the_disk_fails_under_a_round_that_it_committed_ahead() {
    let owner = Cloud::new(1).take_over();
    let app = inline(&owner.client).start(&counter().0).await.unwrap();
    send(&app, &["a"]).await;
    app.drain().await.unwrap();
    owner.freeze(true);
    assert!(tokio::time::timeout(Duration::from_secs(1), send(&app, &["b"])).await.is_err());
    assert_eq!(app.stats().records_read, 2);
    owner.disk.fail_sync_after(0);
    owner.freeze(false);
    let stopped = tokio::time::timeout(Duration::from_secs(60), app.stopped()).await.unwrap();
    assert!(stopped.unwrap_err().to_string().contains("takes no more writes"));
}

#[tokio::test(start_paused = true)]
async fn a_query_does_not_wait_for_writes_that_the_job_has_not_seen() {
    let (owner, (job, counts)) = (Cloud::new(1).take_over(), counter());
    let app = inline(&owner.client).start(&job).await.unwrap();
    send(&app, &["a"]).await;
    app.drain().await.unwrap();
    tokio::time::sleep(Duration::from_secs(1)).await;
    owner.freeze(true);
    let patience = Duration::from_secs(1);
    assert!(tokio::time::timeout(patience, create(&owner.client, "other", 1)).await.is_err());
    let entries = tokio::time::timeout(patience, app.query(&counts).entries()).await;
    assert_eq!(entries.unwrap().unwrap(), tally(&["a"]));
}

#[tokio::test(start_paused = true)]
async fn a_job_stops_when_its_broker_fails_under_another_clients_write() {
    let owner = Cloud::new(1).take_over();
    let app = inline(&owner.client).start(&counter().0).await.unwrap();
    tokio::time::sleep(Duration::from_secs(20)).await;
    owner.disk.fail_sync_after(0);
    owner.client.admin().create_topic(NewTopic::new("other")).await.unwrap_err();
    let stopped = tokio::time::timeout(Duration::from_secs(600), app.stopped()).await.unwrap();
    assert!(stopped.unwrap_err().to_string().contains("takes no more writes"));
}

#[tokio::test]
async fn a_standby_that_could_not_take_over_is_stuck() {
    let (site, monitor, job) = (Site::new(), Monitor::new(), counter().0);
    let _owner = site.machine("first").start(&job).await.unwrap();
    let is_stuck_on = async |words: &str| {
        let status = monitor.status().await;
        status.is_stuck() && status.to_string().contains(words)
    };
    let watch = async {
        until(async || is_stuck_on("could not run the job").await).await;
        let [chain, away] = ["chain", "away"].map(|name| site.0.path().join("replica").join(name));
        std::fs::rename(&chain, away).unwrap();
        std::os::unix::fs::symlink(&chain, &chain).unwrap();
        until(async || is_stuck_on("cannot reach the replica").await).await;
    };
    let (standby, other) =
        (site.machine("second").standby(true).monitor(&monitor), Job::new("counter"));
    _ = other.read(&input()).key_by(|_| 0u8).count("counts");
    tokio::select! {
        started = standby.start(&other) => panic!("{started:?}"),
        () = watch => {}
    }
}

#[tokio::test]
async fn with_a_lag_no_call_is_made_that_a_failover_would_forget() {
    let site = Site::new();
    let start = async |runtime: Runtime| {
        let (job, (sender, calls)) = (Job::new("caller"), mpsc::unbounded_channel());
        let call = Call::new(move |_: Text, _: Text, attempt| {
            _ = sender.send(attempt.idempotency_key().to_owned());
            std::future::pending::<Result<(), _>>()
        });
        _ = job.read(&input()).key_by(Text::clone).call("calls", call);
        (runtime.start(&job).await.unwrap(), calls)
    };
    let lagging =
        site.replica().lag(Duration::from_secs(600)).write_interval(Duration::from_secs(1));
    let (old, mut calls) = start(site.machine("first").replica(lagging)).await;
    send(&old, &["pay"]).await;
    let key = calls.recv().await.unwrap();
    let (_new, mut calls) = start(site.machine("second")).await;
    let again = tokio::time::timeout(Duration::from_secs(20), calls.recv()).await;
    assert_eq!(again, Ok(Some(key)));
}

#[tokio::test]
async fn a_replica_that_cannot_be_written_is_a_reason_and_a_metric_until_it_is_back() {
    let site = Site::new();
    let app = site.machine("data").start(&counter().0).await.unwrap();
    let [chain, away] = ["chain", "away"].map(|name| site.0.path().join("replica").join(name));
    app.drain().await.unwrap();
    std::fs::rename(&chain, &away).unwrap();
    std::fs::write(&chain, "").unwrap();
    let watch = async {
        until(async || {
            app.monitor().status().await.to_string().starts_with("Stuck: waiting for the replica")
        })
        .await;
        let metrics = app.monitor().metrics().await.to_string();
        assert!(metrics.contains("reason=\"replica\"} 1"), "{metrics}");
        assert!(
            metrics
                .lines()
                .any(|it| it.starts_with("semel_replica_failures_total") && !it.ends_with(" 0"))
        );
        // Each attempt makes the folder if it is missing, so the way back must be one step.
        std::os::unix::fs::symlink(&away, chain.with_extension("link")).unwrap();
        std::fs::rename(chain.with_extension("link"), &chain).unwrap();
    };
    tokio::join!(send(&app, &["a"]), watch);
    app.shutdown().await.unwrap();
    assert_eq!(counts(site.machine("next")).await, tally(&["a"]));
}

#[tokio::test]
async fn a_replica_that_would_be_ignored_or_a_url_with_a_key_is_refused() {
    let (site, job) = (Site::new(), counter().0);
    let shared = inline(&Client::in_memory()).replica(site.replica()).start(&job).await;
    assert_eq!(shared.unwrap_err().kind(), ErrorKind::Invalid);
    for url in
        ["s3://id:s3cret@bucket/prefix", "s3://bucket/p?key=s3cret", "file://s3cret", "s3cret"]
    {
        let runtime = site.machine("data").replica(ReplicaConfig::new(url));
        assert!(!format!("{runtime:?}").contains("s3cret"));
        let error = runtime.start(&job).await.unwrap_err();
        assert!(
            error.kind() == ErrorKind::Invalid && !error.to_string().contains("s3cret"),
            "{error}"
        );
    }
}
