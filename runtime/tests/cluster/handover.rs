//! A new version of a job takes over from one that is running.

use semel::client::testing::{Fault, Target};
use semel::{ErrorKind, Job, Table, Text, Topic};
use tokio::time::{sleep, timeout};

use crate::support::*;

/// With a further input, store and shuffle.
fn successor() -> (Job, Table<Text, u64>, Table<(), u64>) {
    let (job, counts) = counter();
    let more = job.read(&Topic::<(), Text>::text("more")).key_by(|_| ()).count("more");
    (job, counts, more)
}

#[tokio::test(start_paused = true)]
async fn running_instances_hand_over_without_losing_what_is_between_them() {
    let mut cluster = Cluster::new(&counter().0, 1);
    let old = [
        cluster.start_with("a", |it| it.max_round_bytes(256)).await,
        cluster.start_with("b", |it| it.max_round_bytes(256)).await,
        cluster.start_with("c", |it| it.standby(true)).await,
    ];
    sleep(SECOND * 20).await;
    (0..40).for_each(|_| old[1].faults.inject(Target::Commit, Fault::DelayRequest(SECOND / 2)));
    let letters = (0..50).flat_map(|n| alphabet().map(move |(_, word)| (n % 3, word.to_string())));
    cluster.produce("words", letters).await;

    let (job, counts, more) = successor();
    let earlier = std::mem::replace(&mut cluster.job, job);
    let (new, _beside) = tokio::join!(cluster.start("new"), cluster.start("beside"));
    for instance in &old {
        let error = timeout(SECOND, instance.app.stopped()).await.unwrap().unwrap_err();
        assert!(
            error.kind() == ErrorKind::Fenced && error.to_string().contains("handed over"),
            "{error}"
        );
    }
    assert!(old.iter().map(|it| it.app.stats().records_read).sum::<u64>() < 26 * 50);
    cluster.produce("more", [(0, "x".into())]).await;
    soon(new.app.drain()).await;
    let all = soon(new.app.query(&counts).entries()).await;
    assert_eq!(all, Vec::from_iter(alphabet().map(|(_, word)| (word, 50))));
    assert_eq!(soon(new.app.query(&more).entries()).await, [((), 1)]);
    assert!(cluster.runtime(&cluster.client, "a").start(&earlier).await.is_err());
}

#[tokio::test(start_paused = true)]
async fn the_earlier_version_stays_away_only_while_the_new_one_waits() {
    let (job, counts) = counter();
    let cluster = Cluster::new(&job, 2);
    let [old] = cluster.start_all(["old"]).await;
    old.kill().await;
    let next = successor().0;
    assert!(
        timeout(SECOND * 3, cluster.runtime(&cluster.client, "new").start(&next)).await.is_err()
    );
    let began = tokio::time::Instant::now();
    let old = cluster.start("old").await;
    assert!(began.elapsed() >= SECOND * 17, "{:?}", began.elapsed());
    let receipt = old.app.send(&words(), (), "a".into()).await.unwrap();
    assert_eq!(soon(old.app.query(&counts).after(&receipt).get("a")).await, Some(1));
}

#[tokio::test(start_paused = true)]
async fn a_version_that_lacks_an_input_replaces_nobody() {
    let (job, _) = counter();
    job.read(&Topic::<(), Text>::text("more")).write(&Topic::text("copies"));
    let cluster = Cluster::new(&job, 3);
    let [running] = cluster.start_all(["a"]).await;
    let error = cluster.runtime(&cluster.client, "b").start(&counter().0).await.unwrap_err();
    assert!(error.to_string().contains("still running"), "{error}");
    sleep(SECOND * 30).await;
    soon(running.app.drain()).await;
}

#[tokio::test(start_paused = true)]
async fn after_a_rebuild_the_earlier_closure_stays_out_and_a_refused_one_stops_nobody() {
    let version = |reason: Option<&str>| {
        let (job, counts) = counter();
        reason.inspect(|reason| job.rebuild_store("counts", reason));
        (job, counts)
    };
    let mut cluster = Cluster::new(&version(None).0, 4);
    let [old] = cluster.start_all(["old"]).await;
    cluster.produce("words", [(0, "a".into())]).await;
    let (job, counts) = version(Some("first"));
    cluster.job = job;
    let new = cluster.start("new").await;
    assert!(old.app.stopped().await.is_err());
    sleep(SECOND * 30).await;
    for reason in [None, Some("another")] {
        let error =
            cluster.runtime(&cluster.client, "old").start(&version(reason).0).await.unwrap_err();
        assert!(error.to_string().contains("still running"), "{error}");
    }

    let first = semel::client::TopicPartition::new("words", 0);
    cluster.client.admin().delete_records(&first, None).await.unwrap();
    let (next, _) = version(Some("first"));
    next.rebuild_store("counts", "second");
    let error = cluster.runtime(&cluster.client, "next").start(&next).await.unwrap_err();
    assert!(error.to_string().contains("were deleted"), "{error}");
    sleep(SECOND * 30).await;
    assert_eq!(soon(new.app.query(&counts).get("a")).await, Some(1));
}
