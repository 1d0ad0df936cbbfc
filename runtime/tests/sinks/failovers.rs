//! A job runs ahead of its replica, while machines are lost and old owners wake. Whatever it has told
//! anybody must be in the log that its successor finds.
//!
//! `SEMEL_SEEDS=2000` runs more seeds than usual.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use semel::client::testing::machine::{Cloud, Owner};
use semel::client::{Client, ConsumerConfig, Isolation};
use semel::{App, Call, Job, Runtime, Source, SourceBatch, StepError, Table};
use tokio::task::JoinSet;
use tokio::time::sleep;

use crate::support::*;

/// The source counts up to here, and each owner sends a range of its own behind that.
const SOURCE_END: u64 = 300;

/// Who was told that a topic holds a number.
type Claim = (&'static str, &'static str, u64);

#[derive(Clone, Default)]
struct Told(Arc<Mutex<BTreeSet<Claim>>>);

impl Told {
    fn note(&self, who: &'static str, topic: &'static str, numbers: impl IntoIterator<Item = u64>) {
        self.0.lock().unwrap().extend(numbers.into_iter().map(|number| (who, topic, number)));
    }
}

struct Counter(Told, Rng);

impl Source for Counter {
    type Key = ();
    type Value = u64;
    type Position = u64;

    fn name(&self) -> &str {
        "counter"
    }

    async fn read(
        &mut self,
        after: Option<&u64>,
        batch: &mut SourceBatch<(), u64>,
    ) -> Result<Option<u64>, StepError> {
        let next = after.map_or(0, |last| last + 1);
        self.0.note("the source", "in", after.copied());
        if next == SOURCE_END {
            return Ok(None);
        }
        pause(&mut self.1, 100).await;
        batch.push(&(), &next)?;
        Ok(Some(next))
    }
}

async fn pause(rng: &mut Rng, longest_ms: u64) {
    sleep(Duration::from_millis(rng.u64(..longest_ms))).await;
}

fn job(told: &Told) -> (Job, Table<u64, u64>) {
    let (job, told) = (Job::new("numbers"), told.clone());
    let numbers = job.read(&input());
    numbers.clone().write(&output());
    let call = Call::new(move |number: u64, _: u64, _| {
        told.note("a call", "out", [number]);
        std::future::ready(Ok(()))
    });
    _ = numbers.clone().key_by(|it| *it).call("calls", call);
    let counts = numbers.key_by(|it| *it).count("counts");
    (job, counts)
}

async fn numbers(client: &Client, topic: &str) -> Vec<u64> {
    let config = ConsumerConfig::new().isolation(Isolation::ReadCommitted);
    let (mut consumer, mut numbers) = (client.consumer(config).await.unwrap(), Vec::new());
    let partitions = client.admin().describe_topic(topic).await.unwrap().topic_partitions();
    consumer.assign(&partitions).await.unwrap();
    let ends = consumer.end_offsets(&partitions).await.unwrap();
    while let Some(record) = consumer.recv_until(&ends).await.unwrap() {
        numbers.push(std::str::from_utf8(&record.value.unwrap()).unwrap().parse().unwrap());
    }
    numbers
}

struct Machine {
    owner: Owner,
    app: App,
    counts: Table<u64, u64>,
    told: Told,
    users: JoinSet<Result<(), semel::Error>>,
}

impl Machine {
    async fn start(owner: Owner, database: &Database) -> Self {
        let told = Told::default();
        let (job, counts) = job(&told);
        let app = Runtime::on(&owner.client).threads(0).shards(2).start(&job).await.unwrap();
        app.sink("db", &output(), database.clone()).await.unwrap();
        Self { owner, app, counts, told, users: JoinSet::new() }
    }

    fn get_busy(&mut self, first: u64, rng: &mut Rng) {
        let (app, source) = (self.app.clone(), Counter(self.told.clone(), rng.fork()));
        self.users.spawn(async move { app.ingest(&input(), source).await.map(drop) });
        for who in ["a sender", "a query", "a reader", "a drain"] {
            let (app, counts, told) = (self.app.clone(), self.counts.clone(), self.told.clone());
            let mut rng = rng.fork();
            self.users.spawn(async move {
                for number in first.. {
                    pause(&mut rng, 150).await;
                    match who {
                        "a sender" => {
                            app.send(&input(), (), number).await?;
                            told.note(who, "in", [number]);
                        }
                        "a query" => {
                            let entries = app.query(&counts).entries().await?;
                            told.note(who, "out", entries.into_iter().map(|it| it.0));
                        }
                        "a reader" => {
                            told.note(
                                who,
                                "out",
                                app.read(&output()).await?.into_iter().map(|it| it.1),
                            );
                        }
                        _ => {
                            let before = app.read(&input()).await?;
                            app.drain().await?;
                            told.note(who, "out", before.into_iter().map(|it| it.1));
                        }
                    }
                }
                Ok(())
            });
        }
    }
}

/// Gives who was told anything.
async fn run(seed: u64) -> BTreeSet<&'static str> {
    let (mut cloud, database, rng) =
        (Cloud::new(seed), Database::default(), &mut Rng::with_seed(seed));
    let (mut machine, mut heard) =
        (Machine::start(cloud.take_over(), &database).await, BTreeSet::new());
    for life in 1..=4 {
        cloud.disturb(rng.u8(..15));
        machine.get_busy(life * 1000, rng);
        pause(rng, 1500).await;
        machine.owner.freeze(rng.bool());
        pause(rng, 300).await;

        cloud.disturb(0);
        let owner = cloud.take_over();
        let found = [numbers(&owner.client, "in").await, numbers(&owner.client, "out").await];
        let old = std::mem::replace(&mut machine, Machine::start(owner, &database).await);
        old.owner.freeze(false);
        old.app.stopped().await.expect_err("it has been replaced");
        for &(who, topic, number) in old.told.0.lock().unwrap().iter() {
            let is_kept = found[usize::from(topic == "out")].contains(&number);
            assert!(is_kept, "seed {seed}: {who} was told of {number} in `{topic}`, which is lost");
            heard.insert(who);
        }
    }
    machine.app.drain().await.unwrap();
    let client = &machine.owner.client;
    let (sent, copied) = (numbers(client, "in").await, numbers(client, "out").await);
    assert!(copied == sent && database.lock().rows == sent, "seed {seed}: a copy differs");
    let once = BTreeSet::from_iter(sent.iter().map(|number| (*number, 1)));
    assert_eq!(once.len(), sent.len(), "seed {seed}: a number came twice");
    let counts = machine.app.query(&machine.counts).entries().await.unwrap();
    assert!(counts.into_iter().eq(once), "seed {seed}: the counts are wrong");
    heard
}

#[test]
fn nothing_leaves_a_job_that_a_failover_then_loses() {
    let seeds = std::env::var("SEMEL_SEEDS").map_or(20, |seeds| seeds.parse().unwrap());
    let heard = (0..seeds).flat_map(|seed| {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        runtime.enable_time().start_paused(true).build().unwrap().block_on(run(seed))
    });
    assert_eq!(BTreeSet::from_iter(heard).len(), 6);
}
