//! A regrouped table behind a repartition topic, where a round can end after any record.

use semel::{Job, Text, Topic};

use crate::support::*;

#[tokio::test(start_paused = true)]
async fn a_row_that_changes_within_its_group_is_never_missing_from_it() {
    let (job, totals) = (Job::new("totals"), Topic::<Text, u64>::json("totals"));
    let counts = job.read(&words()).key_by(Text::clone).count("counts");
    counts.group_by(|word, &count| (word.clone(), count)).sum("totals", |&it| it).write(&totals);
    let cluster = Cluster::new(&job, 1);
    let app = cluster.start_with("a", |runtime| runtime.max_round_bytes(1)).await.app;
    for _ in 0..5 {
        app.send(&words(), (), "tea".into()).await.unwrap();
        soon(app.drain()).await;
    }
    let written = app.read(&totals).await.unwrap();
    assert_eq!(Vec::from_iter(written.into_iter().map(|(_, total)| total)), [1, 2, 3, 4, 5]);
}
