//! A regrouped table behind a repartition topic, where a round can end after any record.

use semel::client::testing::{Fault, Target};
use semel::{Job, Table, Text, Topic};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_row_that_changes_within_its_group_is_never_missing_from_it() {
    let (job, totals) = (Job::new("totals"), Topic::<Text, u64>::json("totals"));
    let counts = job.read(&words()).key_by(Text::clone).count("counts");
    counts.group_by(|word, &count| (word.clone(), count)).sum("totals", |&it| it).write(&totals);
    let cluster = Cluster::new(&job, 1);
    let app =
        cluster.start_with("a", |runtime| runtime.max_round_bytes(1).through_topics()).await.app;
    for _ in 0..5 {
        app.send(&words(), (), "tea".into()).await.unwrap();
        soon(app.drain()).await;
    }
    let written = app.read(&totals).await.unwrap();
    assert_eq!(Vec::from_iter(written.into_iter().map(|(_, total)| total)), [1, 2, 3, 4, 5]);
}

fn totals(factor: u64) -> (Job, Table<(), u64>) {
    let job = Job::new("totals");
    let counts = job.read(&words()).key_by(Text::clone).count("counts");
    let total = counts.group_by(|_, &count| ((), count)).sum("total", move |it| it * factor);
    if factor > 1 {
        job.rebuild_store("total", "a factor");
    }
    (job, total)
}

#[tokio::test(start_paused = true)]
async fn instances_that_start_together_rebuild_once_whatever_was_between_the_old_ones() {
    for commits in 0..4 {
        let mut cluster = Cluster::new(&totals(1).0, commits);
        let old = cluster.start_all(["a", "b"]).await;
        let (job, total) = totals(100);
        for instance in &old {
            (0..commits).for_each(|_| {
                instance.faults.inject(Target::Commit, Fault::DelayRequest(SECOND / 10))
            });
            instance.faults.inject(Target::Commit, Fault::DelayRequest(SECOND * 3600));
        }
        cluster
            .produce("words", (0..).zip(alphabet()).map(|(n, (_, it))| (n % 3, it.to_string())))
            .await;
        tokio::time::sleep(SECOND).await;
        for instance in old {
            instance.kill().await;
        }
        tokio::time::sleep(SECOND * 60).await;

        cluster.job = job;
        let (a, b) = tokio::join!(cluster.start("a"), cluster.start("b"));
        soon(b.app.drain()).await;
        assert_eq!(soon(a.app.query(&total).entries()).await, [((), 2600)], "{commits}");
    }
}
