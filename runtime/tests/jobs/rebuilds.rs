//! Tables that are added, or whose closures change, once the job has state.

use std::collections::BTreeMap;

use semel::client::Client;
use semel::client::testing::{Fault, Faults, Target};
use semel::testing::{Input, TestDriver};
use semel::{Clock, ErrorKind, EventTime, Import, Job, OnError, StoredJob, Table, Text, Topic};

use crate::support::*;

fn rows() -> Topic<Text, i64> {
    Topic::text("rows")
}

fn totals() -> Topic<u8, i64> {
    Topic::text("totals")
}

/// Adds up the rows, each times `factor`, in the groups that `group` gives.
fn summing(factor: i64, group: fn(i64) -> u8) -> (Job, Table<u8, i64>) {
    let job = Job::new("job");
    let grouped = job.read_table("rows", &rows()).group_by(move |_, &row| (group(row), row));
    let total = grouped.sum("total", move |row| row * factor);
    total.write(&totals());
    (job, total)
}

fn with_rows(job: &Job, sent: &[(&str, i64)]) -> TestDriver {
    let mut test = TestDriver::start(job).unwrap();
    sent.iter().for_each(|&(key, row)| test.send(&rows(), key.into(), row).unwrap());
    test
}

fn assert_refused(test: &mut TestDriver, job: &Job, expected: &str) {
    let error = test.restart_as(job).unwrap_err();
    assert!(error.to_string().contains(expected), "{error}");
}

#[test]
fn a_row_takes_out_of_its_group_what_it_put_in() {
    let mut test = with_rows(&summing(1, |_| 0).0, &[("a", 10), ("b", 1), ("c", 5)]);
    let (job, total) = summing(100, |_| 1);
    test.restart_as(&job).unwrap();
    test.send_all(&rows(), [Input::tombstone("a".into())]).unwrap();
    assert_eq!(test.entries(&total).unwrap(), [(0, 6)]);
    test.send(&rows(), "c".into(), 2).unwrap();
    assert_eq!(test.entries(&total).unwrap(), [(0, 1), (1, 200)]);
}

#[test]
fn a_join_as_of_is_not_added_behind_versions_that_were_read() {
    let joining = |versions: &str| {
        let job = summing(1, |_| 0).0;
        let versions = job.read_changes(&Topic::<Text, i64>::text(versions));
        let trades = job.read_keyed(&Topic::<Text, i64>::text("trades"));
        let versions = versions.event_time(EventTime::of_record()).0;
        _ = trades.event_time(EventTime::of_record()).0.join_as_of("priced", versions);
        job
    };
    let mut test = with_rows(&summing(1, |_| 0).0, &[("a", 10)]);
    assert_refused(&mut test, &joining("rows"), "`priced` would lack the versions");
    test.restart_as(&joining("copied-rows")).unwrap();
    test.restart_as(&joining("copied-rows")).unwrap();
}

#[test]
fn a_rebuild_passes_on_each_changed_row_once_and_no_partial_sum() {
    let sent = [("a", 10), ("b", 11), ("c", 25), ("d", 35), ("e", 36)];
    let mut test = with_rows(&summing(1, |row| row as u8 / 10).0, &sent);
    let changes = Topic::<u8, Option<i64>>::text("totals");
    test.read(&changes).unwrap();
    let (job, total) = summing(1, |row| if row < 30 { 1 } else { 3 });
    job.rebuild_store("total", "fewer groups");
    test.restart_as(&job).unwrap();
    assert_eq!(test.entries(&total).unwrap(), [(1, 46), (3, 71)]);
    let mut written = test.read(&changes).unwrap();
    written.sort();
    assert_eq!(written, [(1, Some(46)), (2, None)]);

    let (job, total) = summing(100, |_| 1);
    job.rebuild_store("total", "fewer groups");
    test.restart_as(&job).unwrap();
    test.send_all(&rows(), [Input::tombstone("c".into())]).unwrap();
    assert_eq!(test.entries(&total).unwrap(), [(1, 21), (3, 71)]);
    job.rebuild_store("total", "cents");
    test.restart_as(&job).unwrap();
    assert_eq!(test.entries(&total).unwrap(), [(1, 9200)]);
}

#[test]
fn tables_that_follow_one_with_rows_are_filled_and_follow_its_rebuild() {
    let job = Job::new("job");
    _ = job.read_table("rows", &rows());
    let mut test = with_rows(&job, &[("a", 1), ("b", 2), ("c", 4)]);
    for (limit, expected) in [(2, 12), (4, 8)] {
        let job = Job::new("job");
        let all = job.read_table("rows", &rows());
        let large = all.filter_map("large", move |_, row| (row >= limit).then_some(row));
        let pairs = all.join("pairs", &large).group_by(|_, &(left, right)| ((), left + right));
        let total = pairs.fold("total", 0, |sum, row| *sum += row, |sum, row| *sum -= row);
        if limit == 4 {
            job.rebuild_store("large", "a higher limit");
        }
        test.restart_as(&job).unwrap();
        assert_eq!(test.entries(&total).unwrap(), [((), expected)]);
    }
}

#[test]
fn a_table_or_a_lookup_that_is_added_on_a_topic_that_was_read_is_filled_first() {
    let job = Job::new("job");
    let seen = |job: &Job| job.read_changes(&rows()).count("seen");
    seen(&job);
    let mut test = with_rows(&job, &[("a", 1), ("b", 2), ("a", 3), ("c", 4)]);
    test.send_all(&rows(), [Input::tombstone("c".into())]).unwrap();

    let (job, found) = (Job::new("job"), Topic::<(), (Text, Option<i64>)>::json("found"));
    let (seen, table) = (seen(&job), job.read_table("table", &rows()));
    job.read(&input()).look_up(&job.read_lookup("lookup", &rows()), Text::clone).write(&found);
    test.restart_as(&job).unwrap();
    ["a", "c"].into_iter().for_each(|key| test.send(&input(), (), key.into()).unwrap());
    assert_eq!(test.read_values(&found).unwrap(), [("a".into(), Some(3)), ("c".into(), None)]);
    assert_eq!(test.entries(&table).unwrap(), [("a".into(), 3), ("b".into(), 2)]);
    assert_eq!(test.get(&seen, "a").unwrap(), Some(2));
}

/// Adds up each key's records, each times `factor`, and fails on those that are zero.
fn adding(factor: i64) -> (Job, Table<Text, i64>) {
    let job = Job::new("job").on_error(OnError::DeadLetter);
    let checked =
        job.read_keyed(&rows()).try_map_values(|it| (it != 0).then_some(it).ok_or("zero"));
    let sums = checked.sum("sums", move |amount| amount * factor);
    if factor != 1 {
        job.rebuild_store("sums", "cents");
    }
    (job, sums)
}

#[tokio::test(start_paused = true)]
async fn an_aggregate_is_rebuilt_from_just_the_records_that_the_job_has_read() {
    let client = Client::in_memory();
    let app = inline(&client).start(&adding(1).0).await.unwrap();
    app.send_all(&rows(), [("a".into(), 1), ("a".into(), 2)]).await.unwrap();
    app.drain().await.unwrap();
    app.shutdown().await.unwrap();
    produce(&client, [semel::client::ProducerRecord::new("rows").key("a").value("4")]).await;
    let (job, sums) = adding(100);
    let app = inline(&client).start(&job).await.unwrap();
    app.drain().await.unwrap();
    assert_eq!(app.query(&sums).get("a").await.unwrap(), Some(700));
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_from_a_topic_that_has_lost_records_is_refused() {
    let (client, other, dir) =
        (Client::in_memory(), Client::in_memory(), tempfile::tempdir().unwrap());
    let app = inline(&client).start(&adding(1).0).await.unwrap();
    app.send(&rows(), "a".into(), 1).await.unwrap();
    app.drain().await.unwrap();
    app.shutdown().await.unwrap();
    StoredJob::export(&client, "job", dir.path().join("export")).await.unwrap();
    Import::new(dir.path().join("export")).run(&other).await.unwrap();
    for partition in client.admin().describe_topic("rows").await.unwrap().topic_partitions() {
        client.admin().delete_records(&partition, None).await.unwrap();
    }
    for (client, expected) in [(client, "were deleted"), (other, "may not be the topic")] {
        let error = inline(&client).start(&adding(100).0).await.unwrap_err();
        assert!(error.to_string().contains(expected), "{error}");
        let (job, sums) = adding(1);
        let app = inline(&client).start(&job).await.unwrap();
        assert_eq!(app.query(&sums).get("a").await.unwrap(), Some(1));
    }
}

#[test]
fn a_rebuild_that_cannot_be_right_is_refused_and_changes_nothing() {
    let mut test = with_rows(&adding(1).0, &[("a", 1), ("a", 0)]);
    assert_refused(&mut test, &adding(100).0, "dead letters from rows would count");

    let job = Job::new("job");
    let firsts = job.read_keyed(&rows()).deduplicate("ids", Clock::Wall, std::time::Duration::ZERO);
    _ = firsts.sum("sums", |&amount| amount);
    job.rebuild_store("sums", "why not");
    assert_refused(&mut test, &job, "it comes after `ids`");

    let (first, total) = summing(1, |_| 0);
    let mut test = with_rows(&first, &[("a", 1), ("b", 2)]);
    let (job, _) = summing(1, |row| if row == 2 { panic!("no group") } else { 1 });
    job.rebuild_store("total", "other groups");
    assert_refused(&mut test, &job, "cannot rebuild `total`");
    test.restart_as(&first).unwrap();
    assert_eq!(test.entries(&total).unwrap(), [(0, 3)]);
}

#[tokio::test(start_paused = true)]
async fn a_rebuild_of_spilled_state_that_is_cut_short_is_finished_by_whichever_version_starts() {
    let many = Vec::from_iter((0..2200i64).map(|row| (Text::from(row.to_string()), row)));
    let group = |row: i64| (row % 251) as u8;
    for (commits, factor) in [(1, 1), (2, 1), (2, 100)] {
        let (client, faults, dir) =
            (Client::in_memory(), Faults::new(), tempfile::tempdir().unwrap());
        let runtime =
            |client| inline(client).shards(2).state_dir(dir.path()).state_memory(128 << 10);
        let app = runtime(&client).start(&summing(1, group).0).await.unwrap();
        app.send_all(&rows(), many.clone()).await.unwrap();
        app.drain().await.unwrap();
        app.shutdown().await.unwrap();

        let (job, _) = summing(100, group);
        job.rebuild_store("total", "cents");
        let second = std::time::Duration::from_secs(1);
        (0..commits).for_each(|_| faults.inject(Target::Commit, Fault::DelayRequest(second / 10)));
        faults.inject(Target::Commit, Fault::DelayRequest(second * 3600));
        let faulty = faults.wrap(&client).unwrap();
        assert!(tokio::time::timeout(second, runtime(&faulty).start(&job)).await.is_err());
        let export = StoredJob::export(&client, "job", dir.path().join("export")).await;
        assert_eq!(export.unwrap_err().kind(), ErrorKind::Invalid);

        let (job, total) = summing(factor, group);
        let app = runtime(&client).start(&job).await.unwrap();
        app.delete(&rows(), "2199".into()).await.unwrap();
        app.drain().await.unwrap();
        let mut model = BTreeMap::new();
        (0..2199).for_each(|row| *model.entry(group(row)).or_insert(0) += row * factor);
        assert_eq!(BTreeMap::from_iter(app.query(&total).entries().await.unwrap()), model);
        assert_eq!(BTreeMap::from_iter(app.read(&totals()).await.unwrap()), model);
    }
}

#[test]
fn a_keys_newest_row_wins_whichever_partition_has_it() {
    let job = Job::new("job");
    job.read(&rows()).write(&Topic::text("copies"));
    let mut test = TestDriver::start(&job).unwrap();
    let row = |(ms, partition)| Input::new("a".into(), ms).partition(partition).timestamp_ms(ms);
    test.send_all(&rows(), [(1, 0), (2, 3), (3, 1), (4, 0), (3, 2)].map(row)).unwrap();
    let table = job.read_table("table", &rows());
    test.restart_as(&job).unwrap();
    assert_eq!(test.get(&table, "a").unwrap(), Some(4));
}

#[test]
fn a_rebuild_is_done_again_after_a_rollback_and_passes_on_upgraded_rows() {
    let (euros, (cents, total)) = (summing(1, |_| 0).0, summing(100, |_| 0));
    cents.rebuild_store("total", "cents");
    let mut test = with_rows(&euros, &[("a", 1)]);
    test.restart_as(&cents).unwrap();
    test.restart_as(&euros).unwrap();
    test.send(&rows(), "b".into(), 2).unwrap();
    test.restart_as(&cents).unwrap();
    assert_eq!(test.get(&total, &0).unwrap(), Some(300));

    test.read(&totals()).unwrap();
    let (mills, _) = summing(1000, |_| 0);
    mills.upgrade_store("total", |cents: i64| cents * 10);
    test.restart_as(&mills).unwrap();
    assert_eq!(test.read(&totals()).unwrap(), [(0, 3000)]);
}

#[tokio::test(start_paused = true)]
async fn a_table_that_is_added_after_a_reset_gets_the_rows_from_before_it() {
    let (client, job) = (Client::in_memory(), adding(1).0);
    let app = inline(&client).start(&job).await.unwrap();
    app.send(&rows(), "a".into(), 1).await.unwrap();
    app.shutdown().await.unwrap();
    StoredJob::reset(&client, "job", semel::StartFrom::Latest).await.unwrap();
    let table = job.read_table("table", &rows());
    let app = inline(&client).start(&job).await.unwrap();
    assert_eq!(app.query(&table).get("a").await.unwrap(), Some(1));
}
