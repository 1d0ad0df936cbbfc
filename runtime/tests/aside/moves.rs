//! Dead letters take effect once through an import, a reset and a rename.

use semel::client::Client;
use semel::{App, EventTime, Import, Job, Runtime, StartFrom, StoredJob};

use crate::rows::resend;
use crate::support::*;

/// Sums by window, and fails on the results.
fn windows(name: &str, bug: Bug) -> Job {
    let job = tolerant_job();
    let timed = job.read_keyed(&numbers("in")).event_time(EventTime::of(|&ms| ms)).0;
    let sums = timed.tumbling(SECOND).sum(name, |&it| it);
    sums.try_map_values(move |(_, sum)| bug.check(true).map(|()| sum)).write(&numbers("out"));
    job
}

async fn drained(client: &Client, job: &Job, input: &[i64]) -> App {
    let app = Runtime::on(client).threads(0).start(job).await.unwrap();
    app.send_all(&numbers("in"), of_key("k", input.iter().copied())).await.unwrap();
    app.drain().await.unwrap();
    app.shutdown().await.unwrap();
    app
}

#[tokio::test]
async fn a_windows_result_comes_back_after_an_import_and_a_rename() {
    let (client, bug, dir) = (Client::in_memory(), Bug::default(), tempfile::tempdir().unwrap());
    let app = drained(&client, &windows("old", bug.clone()), &[3, 4, 5000]).await;
    assert_eq!(app.stats().dead_letters, 1);
    let path = dir.path().join("job");
    StoredJob::export(&client, "job", &path).await.unwrap();
    Import::new(&path).shards(5).replace(true).run(&client).await.unwrap();

    bug.fix();
    let job = windows("new", bug);
    job.rename_store("old", "new");
    drained(&client, &job, &[]).await;
    resend(&client).await;
    let app = Runtime::on(&client).threads(0).start(&job).await.unwrap();
    app.drain().await.unwrap();
    assert_eq!(app.read(&numbers("out")).await.unwrap(), of_key("k", [7]));
}

#[tokio::test]
async fn letters_that_wait_at_an_export_wait_after_its_import_whatever_came_between() {
    for between in ["resend", "resend and run", "reset", "reset and run", "another broker"] {
        let (mut client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
        let (bug, path) = (Bug::default(), dir.path().join("job"));
        let job = tolerant_job();
        let theirs = bug.clone();
        let checked = move |it: i64| theirs.check(it == 7).map(|()| it);
        let sums = job.read_keyed(&numbers("in")).try_map_values(checked).sum("sum", |&it| it);
        drained(&client, &job, &[1, 7]).await;
        StoredJob::export(&client, "job", &path).await.unwrap();
        match between.split(' ').next() {
            Some("resend") => resend(&client).await,
            Some("reset") => StoredJob::reset(&client, "job", StartFrom::Earliest).await.unwrap(),
            _ => client = Client::in_memory(),
        }
        if between.ends_with("run") {
            drained(&client, &job, &[]).await;
        }
        Import::new(&path).replace(true).run(&client).await.unwrap();
        bug.fix();
        let app = Runtime::on(&client).threads(0).start(&job).await.unwrap();
        resend(&client).await;
        app.drain().await.unwrap();
        assert_eq!(app.query(&sums).entries().await.unwrap(), of_key("k", [8]), "{between}");
    }
}

#[tokio::test]
async fn a_reset_that_would_lose_letters_that_were_sent_back_is_refused() {
    let client = Client::in_memory();
    drained(&client, &evens(Bug::default()), &[1]).await;
    resend(&client).await;
    let error = StoredJob::reset(&client, "job", StartFrom::Latest).await.unwrap_err().to_string();
    assert!(error.contains("have been sent back to job `job`"), "{error}");
    StoredJob::reset(&client, "job", StartFrom::Earliest).await.unwrap();
}

#[tokio::test(start_paused = true)]
async fn a_shuffled_value_comes_back_to_a_store_that_was_renamed() {
    let bug = Bug::default();
    let folding = |name| {
        let (job, bug) = (tolerant_job(), bug.clone());
        let add = move |sum: &mut i64, it| Ok(bug.check(true).map(|()| *sum += it)?);
        (job.clone(), job.read_keyed(&numbers("in")).try_fold(name, 0, add))
    };
    let client = Client::in_memory();
    let runtime = Shuffles::ThroughTopics.configure(Runtime::on(&client).threads(0));
    let app = runtime.clone().start(&folding("old").0).await.unwrap();
    app.send(&numbers("in"), "k".into(), 7).await.unwrap();
    app.drain().await.unwrap();
    app.shutdown().await.unwrap();

    bug.fix();
    let (job, sums) = folding("new");
    job.rename_store("old", "new");
    let app = runtime.start(&job).await.unwrap();
    assert_eq!(app.query(&sums).entries().await.unwrap(), []);
    resend(&client).await;
    app.drain().await.unwrap();
    assert_eq!(app.query(&sums).entries().await.unwrap(), of_key("k", [7]));
}

/// Passes numbers on, and fails on the odd ones.
fn evens(bug: Bug) -> Job {
    let job = tolerant_job();
    let checked = move |it: i64| bug.check(it % 2 == 1).map(|()| it);
    job.read_keyed(&numbers("in")).try_map_values(checked).write(&numbers("out"));
    job
}

/// What the mended job writes, once all that wait have been sent back.
async fn after_resending(client: &Client, job: &Job) -> Vec<i64> {
    drained(client, job, &[]).await;
    resend(client).await;
    let app = Runtime::on(client).threads(0).start(job).await.unwrap();
    app.drain().await.unwrap();
    Vec::from_iter(app.read(&numbers("out")).await.unwrap().into_iter().map(|(_, it)| it))
}

#[tokio::test]
async fn a_letter_takes_effect_once_after_a_reset() {
    for from in [StartFrom::Earliest, StartFrom::Latest] {
        let (client, bug) = (Client::in_memory(), Bug::default());
        drained(&client, &evens(bug.clone()), &[1, 3]).await;
        StoredJob::reset(&client, "job", from).await.unwrap();
        bug.fix();
        assert_eq!(after_resending(&client, &evens(bug)).await, [1, 3], "{from:?}");
    }
}

#[tokio::test]
async fn an_import_dismisses_only_the_letters_that_came_after_its_export() {
    let (client, bug, dir) = (Client::in_memory(), Bug::default(), tempfile::tempdir().unwrap());
    let (job, path) = (evens(bug.clone()), dir.path().join("job"));
    drained(&client, &job, &[1, 3]).await;
    StoredJob::export(&client, "job", &path).await.unwrap();
    drained(&client, &job, &[5]).await;
    Import::new(&path).replace(true).run(&client).await.unwrap();
    bug.fix();
    assert_eq!(after_resending(&client, &job).await, [5, 1, 3]);
}

#[tokio::test(start_paused = true)]
async fn a_windows_result_is_dismissed_if_it_is_made_again_and_refuses_a_doubt() {
    let (client, bug) = (Client::in_memory(), Bug::default());
    let job = windows("open", bug.clone());
    drained(&client, &job, &[3]).await;
    let later = StartFrom::TimestampMs(client.now_ms() + 1);
    tokio::time::sleep(SECOND).await;
    drained(&client, &job, &[4, 5000]).await;

    let error = StoredJob::reset(&client, "job", later).await.unwrap_err().to_string();
    assert!(error.contains("offset 0 of job `job` holds what a timer or a window made"), "{error}");
    StoredJob::reset(&client, "job", StartFrom::Earliest).await.unwrap();
    bug.fix();
    assert_eq!(after_resending(&client, &job).await, [7]);
}
