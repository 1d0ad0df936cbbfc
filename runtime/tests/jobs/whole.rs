//! No round, query or sink shows a part of a source's transaction.

use std::collections::BTreeMap;
use std::time::Duration;

use semel::client::{Client, testing};
use semel::{App, Job, Source, SourceBatch, SourceTopics, StepError, Table, Topic};

use crate::support::*;

fn topic(name: &str) -> Topic<u32, i64> {
    Topic::json(name).partitions(3)
}

/// Each batch has as many debits as credits, in two topics.
struct Transfers {
    sizes: Vec<u32>,
}

impl Source for Transfers {
    type Key = u32;
    type Value = i64;
    type Position = usize;

    fn name(&self) -> &str {
        "transfers"
    }

    fn topics(&self, topics: &mut SourceTopics) {
        topics.add(&topic("credits"));
    }

    async fn read(
        &mut self,
        after: Option<&usize>,
        batch: &mut SourceBatch<u32, i64>,
    ) -> Result<Option<usize>, StepError> {
        let next = after.copied().unwrap_or(0);
        let Some(&size) = self.sizes.get(next) else { return Ok(None) };
        for account in 0..size {
            batch.push(&account, &-1)?;
            batch.push_to(&topic("credits"), &(account + 7), &1)?;
        }
        Ok(Some(next + 1))
    }
}

/// It writes the sum of all amounts at the end of each round.
fn ledger() -> (Job, Table<(), i64>) {
    let job = Job::new("ledger");
    let amounts = job.read(&topic("debits")).merge(job.read(&topic("credits")));
    let total = amounts.key_by(|_| ()).sum("total", |&amount| amount);
    total.write(&Topic::json("totals").partitions(1));
    (job, total)
}

async fn start(client: &Client, job: &Job) -> App {
    let runtime = inline(client).max_round_bytes(2 << 10);
    runtime.min_round_interval(Duration::from_millis(5)).start(job).await.unwrap()
}

#[tokio::test(start_paused = true)]
async fn a_round_never_splits_a_transaction_that_fits_it() {
    let (client, (job, _)) = (Client::in_memory(), ledger());
    let app = start(&client, &job).await;
    let sizes = Vec::from_iter((0..200).map(|number| 1 + number * 7 % 40));
    app.ingest(&topic("debits"), Transfers { sizes }).await.unwrap();
    app.drain().await.unwrap();
    let mut totals = BTreeMap::new();
    values(&client, "totals").await.into_iter().for_each(|it| *totals.entry(it).or_insert(0) += 1);
    assert!(totals.len() == 1 && totals["0"] > 20, "{totals:?}");
}

#[tokio::test(start_paused = true)]
async fn a_query_waits_for_the_rest_of_a_larger_one_also_after_a_crash() {
    let (client, (job, total)) = (Client::in_memory(), ledger());
    let app = start(&client, &job).await;
    app.ingest(&topic("debits"), Transfers { sizes: vec![5000] }).await.unwrap();
    while app.stats().rounds_committed < 2 {
        tokio::task::yield_now().await;
    }
    let client = testing::power_cut(&client).unwrap();
    let before = values(&client, "totals").await;
    assert!(before.last().is_some_and(|it| it != "0"), "{before:?}");

    let app = start(&client, &job).await;
    assert_eq!(app.query(&total).get(&()).await.unwrap(), Some(0));
    assert!(app.stats().rounds_committed > 5);
}
