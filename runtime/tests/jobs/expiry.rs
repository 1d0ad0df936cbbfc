//! `expire` and `sweep` across stops, deploys and imports.

use std::collections::BTreeMap;
use std::time::Duration;

use semel::client::Client;
use semel::{App, Import, Job, StoredJob, Text, ValueState};
use tokio::time::sleep;

use crate::support::*;

const HOUR: Duration = Duration::from_secs(3600);

type Seen = ValueState<Text, ()>;

/// Starts a job that says of each value whether it has seen it.
async fn start(client: &Client, tend: impl FnOnce(&Job, &Seen)) -> (App, Seen) {
    let job = Job::new("seen");
    let seen = job.value_state::<Text, ()>("seen");
    tend(&job, &seen);
    let answers = job.read(&input()).key_by(Text::clone).process_with(move |_, cx| {
        let answer = Text::from(if seen.get(cx).is_some() { "seen" } else { "new" });
        seen.set(cx, ());
        cx.emit(answer);
        Ok(())
    });
    answers.write(&output());
    (inline(client).start(&job).await.unwrap(), seen)
}

async fn expiring(client: &Client, hours: u32) -> (App, Seen) {
    start(client, |job, seen| job.expire(seen, HOUR * hours)).await
}

async fn see_and_stop((app, _): (App, Seen), values: &[&str]) {
    send(&app, values).await;
    app.drain().await.unwrap();
    app.shutdown().await.unwrap();
}

async fn entries((app, seen): &(App, Seen)) -> usize {
    app.query(seen).entries().await.unwrap().len()
}

#[tokio::test(start_paused = true)]
async fn an_entry_that_expired_while_the_job_was_down_is_not_read() {
    let client = Client::in_memory();
    see_and_stop(expiring(&client, 1).await, &["a"]).await;
    sleep(HOUR * 2).await;
    write_input(&client, &["a"]).await;
    see_and_stop(expiring(&client, 1).await, &[]).await;
    assert_eq!(values(&client, "out").await, ["new", "new"]);

    sleep(HOUR * 2).await;
    assert_eq!(entries(&expiring(&client, 1).await).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_changed_time_to_live_applies_to_old_entries() {
    for (before, after) in [(100, 2), (1, 2)] {
        let client = Client::in_memory();
        see_and_stop(expiring(&client, before).await, &["a"]).await;
        sleep(HOUR * 3 / 2).await;
        let running = expiring(&client, after).await;
        sleep(HOUR / 4).await;
        assert_eq!(entries(&running).await, 1, "{before} hours");
        sleep(HOUR / 2).await;
        assert_eq!(entries(&running).await, 0, "{before} hours");
    }
}

async fn sweeping(client: &Client, hours: u32) -> (App, Seen) {
    start(client, |job, seen| job.sweep(seen, HOUR * hours, |(), _| false)).await
}

#[tokio::test(start_paused = true)]
async fn a_sweep_goes_on_after_an_import_without_a_write() {
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    see_and_stop(sweeping(&client, 1).await, &refs(&random_values(1, 20, 20))).await;
    StoredJob::export(&client, "seen", dir.path().join("job")).await.unwrap();
    Import::new(dir.path().join("job")).shards(3).replace(true).run(&client).await.unwrap();
    let running = sweeping(&client, 1).await;
    sleep(HOUR * 3 / 2).await;
    assert_eq!(entries(&running).await, 0);
}

#[tokio::test(start_paused = true)]
async fn a_shorter_period_applies_to_the_next_sweep() {
    let client = Client::in_memory();
    see_and_stop(sweeping(&client, 100).await, &["a"]).await;
    let running = sweeping(&client, 1).await;
    sleep(HOUR * 3 / 2).await;
    assert_eq!(entries(&running).await, 0);
}

#[tokio::test(start_paused = true)]
async fn entries_that_share_a_timer_expire_after_an_import_with_other_shards() {
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let keys = Vec::from_iter((0..200).map(|key| key.to_string()));
    see_and_stop(expiring(&client, 2).await, &refs(&keys)).await;
    sleep(HOUR).await;
    see_and_stop(expiring(&client, 2).await, &refs(&keys[..50])).await;
    StoredJob::export(&client, "seen", dir.path().join("job")).await.unwrap();
    Import::new(dir.path().join("job")).shards(3).replace(true).run(&client).await.unwrap();
    let running = expiring(&client, 2).await;
    for left in [200, 50, 0] {
        sleep(HOUR / 2).await;
        assert_eq!(entries(&running).await, left);
        sleep(HOUR / 2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn entries_from_before_expiry_count_as_written_at_the_first_start_with_it() {
    let client = Client::in_memory();
    see_and_stop(expiring(&client, 2).await, &["timed", "renewed"]).await;
    let without = |job: &Job, _: &Seen| {
        ["seen.queue", "seen.deadlines", "seen.writes"].iter().for_each(|it| job.drop_store(it))
    };
    see_and_stop(start(&client, without).await, &["untimed"]).await;
    sleep(HOUR * 5).await;
    see_and_stop(expiring(&client, 2).await, &[]).await;
    sleep(HOUR).await;
    see_and_stop(expiring(&client, 2).await, &["renewed"]).await;
    let running = expiring(&client, 2).await;
    for left in [3, 1, 0] {
        sleep(HOUR / 2).await;
        assert_eq!(entries(&running).await, left);
        sleep(HOUR / 2).await;
    }
}

#[tokio::test(start_paused = true)]
async fn entries_expire_as_a_model_says_through_deletions_restarts_and_spills() {
    const MINUTE: Duration = Duration::from_secs(60);
    let job = Job::new("seen");
    let seen = job.value_state::<Text, ()>("seen");
    job.expire(&seen, MINUTE * 9 / 2);
    let changes = job.read(&input()).key_by(|change| Text::from(&change[1..]));
    _ = changes.process_with::<()>(move |change, cx| {
        if change.starts_with('+') {
            seen.set(cx, ())
        } else {
            _ = seen.remove(cx)
        }
        Ok(())
    });
    let (client, dir) = (Client::in_memory(), tempfile::tempdir().unwrap());
    let runtime = inline(&client).shards(2).state_dir(dir.path()).state_memory(64 << 10);
    let mut app = runtime.clone().start(&job).await.unwrap();
    let (mut rng, mut written) = (fastrand::Rng::with_seed(1), BTreeMap::new());
    for minute in 0..30 {
        let change = |_| format!("{}{}", if rng.u8(..5) == 0 { '-' } else { '+' }, rng.u32(..3000));
        let changes = Vec::from_iter((0..if minute < 25 { 600 } else { 0 }).map(change));
        for (sign, key) in changes.iter().map(|change| change.split_at(1)) {
            if sign == "+" {
                written.insert(key.to_owned(), minute)
            } else {
                written.remove(key)
            };
        }
        send(&app, &refs(&changes)).await;
        app.drain().await.unwrap();
        if minute % 7 == 6 {
            app.shutdown().await.unwrap();
            app = runtime.clone().start(&job).await.unwrap();
        }
        sleep(MINUTE).await;
        written.retain(|_, at| minute - *at < 4);
        let found = app.query(&seen).entries().await.unwrap();
        assert!(found.iter().map(|(key, ())| key.as_str()).eq(written.keys()), "minute {minute}");
    }
}

#[tokio::test(start_paused = true)]
async fn a_sweep_can_take_the_place_of_expiry() {
    let client = Client::in_memory();
    see_and_stop(expiring(&client, 100).await, &refs(&random_values(1, 100, 100))).await;
    let running = start(&client, |job, seen| {
        ["seen.deadlines", "seen.writes"].iter().for_each(|it| job.drop_store(it));
        job.sweep(seen, HOUR, |(), _| false);
    });
    let running = running.await;
    sleep(HOUR * 3 / 2).await;
    assert_eq!(entries(&running).await, 0);
}
