//! The handle of an embedded job.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use semel::client::testing::{Fault, Faults, Target};
use semel::client::{self, Client};
use semel::{App, ErrorKind, Job, Runtime};
use tokio::time::{sleep, timeout};

use crate::support::*;

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_callers_read_their_own_writes() {
    let (dir, (job, counts)) = (tempfile::tempdir().unwrap(), counter());
    let app = Runtime::embedded(dir.path()).start(&job).await.unwrap();
    let caller = |key: String| {
        let (app, counts): (App, _) = (app.clone(), counts.clone());
        tokio::spawn(async move {
            for count in 1..=30 {
                let receipt = app.send(&input(), (), key.as_str().into()).await.unwrap();
                assert_eq!(
                    app.query(&counts).after(&receipt).get(&*key).await.unwrap(),
                    Some(count)
                );
            }
        })
    };
    for task in (0..8).map(|n| caller(n.to_string())).collect::<Vec<_>>() {
        task.await.unwrap();
    }
    app.shutdown().await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_query_never_sees_a_round_that_has_not_committed() {
    let (client, faults, (job, counts)) = (Client::in_memory(), Faults::new(), counter());
    let runtime =
        inline(&faults.wrap(&client).unwrap()).min_round_interval(Duration::from_secs(10));
    let app = runtime.start(&job).await.unwrap();
    send(&app, &["a"]).await;
    app.drain().await.unwrap();

    // The query arrives while the second round is open, and that round's commit is then refused.
    faults.inject(Target::Commit, Fault::Refuse(client::ErrorKind::Aborted));
    send(&app, &["a"]).await;
    sleep(Duration::from_secs(1)).await;
    assert_eq!(app.query(&counts).get("a").await.unwrap(), Some(1));
    assert_eq!((app.stats().rounds_aborted, values(&client, "out").await.len()), (1, 1));
}

#[tokio::test(start_paused = true)]
async fn a_query_that_could_never_be_answered_is_an_error() {
    let (job, counts) = counter();
    let app = run(&job, &[]).await;
    let foreign = app.query(&counter().1).get("a").await.unwrap_err();
    let receipt = app.send(&output(), (), "a".into()).await.unwrap();
    let unread = app.query(&counts).after(&receipt).get("a").await.unwrap_err();
    assert_eq!([foreign.kind(), unread.kind()], [ErrorKind::Invalid; 2]);

    app.shutdown().await.unwrap();
    assert_eq!(app.query(&counts).get("a").await.unwrap_err().kind(), ErrorKind::Stopped);
    assert_eq!(app.send(&input(), (), "a".into()).await.unwrap_err().kind(), ErrorKind::Stopped);
}

#[tokio::test(start_paused = true)]
async fn shutdown_commits_the_open_round() {
    let (client, (job, _)) = (Client::in_memory(), counter());
    let app =
        inline(&client).min_round_interval(Duration::from_secs(600)).start(&job).await.unwrap();
    for value in ["a", "b"] {
        send(&app, &[value]).await;
        sleep(Duration::from_secs(1)).await;
    }
    assert_eq!(values(&client, "out").await, ["a"]);
    app.shutdown().await.unwrap();
    assert_eq!(values(&client, "out").await, ["a", "b"]);
}

#[tokio::test]
async fn shutdown_gives_up_on_a_stuck_step_and_nothing_is_lost() {
    let (dir, barrier) = (tempfile::tempdir().unwrap(), Arc::new(Barrier::new(2)));
    let (stuck, in_step) = (Job::new("job"), barrier.clone());
    // The first wait tells the test that the step has begun; the second holds the step.
    stuck.read(&input()).inspect(move |_| _ = (in_step.wait(), in_step.wait())).write(&output());
    let app = Runtime::embedded(dir.path()).start(&stuck).await.unwrap();
    send(&app, &["a"]).await;
    let barrier = tokio::task::spawn_blocking(move || (barrier.wait(), barrier).1).await.unwrap();
    assert_eq!(app.shutdown_within(Duration::ZERO).await.unwrap_err().kind(), ErrorKind::TimedOut);

    let job = Job::new("job");
    job.read(&input()).write(&output());
    let app = Runtime::embedded(dir.path()).start(&job).await.unwrap();
    barrier.wait();
    app.drain().await.unwrap();
    assert_eq!(values(app.client(), "out").await, ["a"]);
}

#[tokio::test(start_paused = true)]
async fn dropping_the_last_handle_stops_the_job() {
    let (client, (job, _)) = (Client::in_memory(), counter());
    let app = inline(&client).start(&job).await.unwrap();
    let clone = app.clone();
    drop(app);
    assert!(timeout(Duration::from_secs(60), clone.stopped()).await.is_err());
    drop(clone);
    sleep(Duration::from_secs(1)).await;
    produce(&client, [client::ProducerRecord::new("in").value("a")]).await;
    sleep(Duration::from_secs(60)).await;
    assert_eq!(values(&client, "out").await, [""; 0]);
}

#[tokio::test]
async fn a_data_directory_is_locked_until_its_job_has_stopped() {
    let (dir, (job, _)) = (tempfile::tempdir().unwrap(), counter());
    let first = Runtime::embedded(dir.path()).start(&job).await.unwrap();
    let error = Runtime::embedded(dir.path()).start(&job).await.unwrap_err();
    assert!(error.to_string().contains(dir.path().to_str().unwrap()), "{error}");
    first.shutdown().await.unwrap();
    Runtime::embedded(dir.path()).start(&job).await.unwrap().shutdown().await.unwrap();
}
