//! A source of the user's own.

use semel::client::testing::{self, Fault, Faults, Target};
use semel::client::{self, Client};
use semel::{ErrorKind, Source, SourceBatch, SourceTopics, StepError, Topic};

use crate::support::*;

/// Gives 0 to 9, two at a time.
struct Digits {
    fails_at: Option<u8>,
}

impl Source for Digits {
    type Key = ();
    type Value = u8;
    type Position = u8;

    fn name(&self) -> &str {
        "digits"
    }

    async fn read(
        &mut self,
        after: Option<&u8>,
        batch: &mut SourceBatch<(), u8>,
    ) -> Result<Option<u8>, StepError> {
        let next = after.copied().unwrap_or(0);
        for digit in (next..10).take(2) {
            if self.fails_at == Some(digit) {
                return Err("it is away".into());
            }
            batch.push(&(), &digit)?;
            tokio::task::yield_now().await;
        }
        Ok((next < 10).then_some(next + 2))
    }
}

fn digits() -> Topic<(), u8> {
    Topic::json("digits").partitions(1)
}

#[tokio::test]
async fn each_record_arrives_once_through_failures_and_a_power_cut() {
    let (client, faults) = (Client::in_memory(), Faults::new());
    let app = inline(&faults.wrap(&client).unwrap()).start(&counter().0).await.unwrap();
    let error = app.ingest(&digits(), Digits { fails_at: Some(3) }).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Source);
    faults.inject(Target::Commit, Fault::None);
    for _ in 0..4 {
        faults.inject(Target::Commit, Fault::Refuse(client::ErrorKind::Aborted));
    }
    app.ingest(&digits(), Digits { fails_at: None }).await.unwrap_err();

    let client = testing::power_cut(&client).unwrap();
    let app = inline(&client).start(&counter().0).await.unwrap();
    let ingest =
        tokio::spawn(async move { app.ingest(&digits(), Digits { fails_at: None }).await });
    assert_eq!(ingest.await.unwrap().unwrap().records, 6);
    assert_eq!(values(&client, "digits").await.concat(), "0123456789");
}

#[tokio::test]
async fn a_commit_that_is_aborted_is_tried_again() {
    let (client, faults) = (Client::in_memory(), Faults::new());
    let app = inline(&faults.wrap(&client).unwrap()).start(&counter().0).await.unwrap();
    faults.inject(Target::Commit, Fault::Refuse(client::ErrorKind::Aborted));
    app.ingest(&digits(), Digits { fails_at: None }).await.unwrap();
    assert_eq!(values(&client, "digits").await.concat(), "0123456789");
}

#[tokio::test]
async fn of_two_runs_of_one_source_one_gives_way() {
    let (app, topic) = (run(&counter().0, &[]).await, digits());
    let ingest = || app.ingest(&topic, Digits { fails_at: None });
    let (one, other) = tokio::join!(ingest(), ingest());
    assert_eq!(one.and(other).unwrap_err().kind(), ErrorKind::Fenced);
    assert_eq!(values(app.client(), "digits").await.concat(), "0123456789");
}

/// Goes away in the middle of a batch.
struct Flaky {
    outages: u8,
    digits: Digits,
}

impl Source for Flaky {
    type Key = ();
    type Value = u8;
    type Position = u8;

    fn name(&self) -> &str {
        "flaky"
    }

    async fn read(
        &mut self,
        after: Option<&u8>,
        batch: &mut SourceBatch<(), u8>,
    ) -> Result<Option<u8>, StepError> {
        if after == Some(&4) && self.outages > 0 {
            self.outages -= 1;
            batch.push(&(), &4)?;
            return Err(StepError::try_again("it is away"));
        }
        self.digits.read(after, batch).await
    }
}

#[tokio::test(start_paused = true)]
async fn a_source_that_is_away_is_read_again_and_its_half_batch_is_dropped() {
    let app = run(&counter().0, &[]).await;
    let source = Flaky { outages: 20, digits: Digits { fails_at: None } };
    assert_eq!(app.ingest(&digits(), source).await.unwrap().records, 10);
    assert_eq!(values(app.client(), "digits").await.concat(), "0123456789");
}

/// Writes each digit to a second topic too, and deletes it there again.
struct Twice {
    digits: Digits,
    declares: bool,
}

fn copies() -> Topic<u8, u8> {
    Topic::json("copies").partitions(1)
}

impl Source for Twice {
    type Key = ();
    type Value = u8;
    type Position = u8;

    fn name(&self) -> &str {
        "twice"
    }

    fn topics(&self, topics: &mut SourceTopics) {
        self.declares.then(|| topics.add(&copies()));
    }

    async fn read(
        &mut self,
        after: Option<&u8>,
        batch: &mut SourceBatch<(), u8>,
    ) -> Result<Option<u8>, StepError> {
        let next = after.copied().unwrap_or(0);
        batch.set_timestamp(1000 + i64::from(next));
        batch.push_to(&copies(), &next, &next)?;
        batch.delete_from(&copies(), &next)?;
        self.digits.read(after, batch).await
    }
}

#[tokio::test]
async fn a_batch_commits_in_all_of_its_topics_or_in_none() {
    let (app, topic) = (run(&counter().0, &[]).await, digits());
    let ingest =
        |declares| app.ingest(&topic, Twice { digits: Digits { fails_at: Some(5) }, declares });
    assert!(ingest(false).await.unwrap_err().to_string().contains("`Source::topics`"));
    ingest(true).await.unwrap_err();
    assert_eq!(values(app.client(), "digits").await.concat(), "0123");
    let copies = records(app.client(), "copies").await;
    let found = Vec::from_iter(copies.iter().map(|it| (it.timestamp_ms, it.value.is_some())));
    assert_eq!(found, [(1000, true), (1000, false), (1002, true), (1002, false)]);
}
