//! A reader never sees a part of what the job committed together.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use fastrand::Rng;
use semel::client::Client;
use semel::client::testing::power_cut;
use semel::sink::{Batch, Sqlite};
use semel::{App, Job, Routes, Runtime, Source, SourceBatch, StepError, Topic};
use tokio::time::sleep;

use super::{File, rows};
use crate::support::*;

const TABLES: &str = "CREATE TABLE ledger (account, cents); \
                      CREATE TABLE balances (account PRIMARY KEY, cents)";
/// The sum of the ledger, and how many accounts it and the balances disagree on.
const FLAWS: &str = "SELECT (SELECT total(cents) FROM ledger), count(*) FROM \
    (SELECT 1 FROM (SELECT * FROM ledger UNION ALL SELECT account, -cents FROM balances) \
     GROUP BY account HAVING sum(cents) <> 0)";

fn transfers() -> Topic<(), (u32, u32, i64)> {
    Topic::json("transfers").partitions(2)
}

fn by_account(name: &str) -> Topic<u32, i64> {
    Topic::json(name).partitions(3)
}

fn bank() -> Job {
    let job = Job::new("bank");
    let entries = job.read(&transfers()).flat_map(|(from, to, cents), out| {
        out.extend([(from, -cents), (to, cents)]);
    });
    let entries = entries.key_by(|entry| entry.0).map_values(|entry| entry.1);
    entries.clone().write(&by_account("entries"));
    entries.sum("balances", |cents| *cents).write(&by_account("balances"));
    job
}

/// Before each batch it notes the flaws of the last commit. Some batches fail.
fn ledger(file: &File, seen: &Arc<Mutex<Vec<String>>>, mut rng: Rng) -> Sqlite<u32, i64> {
    let (path, seen) = (file.path.clone(), seen.clone());
    Sqlite::new(&file.path, move |transaction, batch: &Batch<u32, i64>| {
        seen.lock().unwrap().extend(rows(&path, FLAWS));
        for record in batch {
            transaction.execute("INSERT INTO ledger VALUES (?, ?)", (record.key, record.value))?;
        }
        if rng.u8(..8) == 0 { Err(StepError::try_again("it broke")) } else { Ok(()) }
    })
    .setup("PRAGMA synchronous = OFF")
}

#[tokio::test(start_paused = true)]
async fn balances_sum_to_zero_at_every_commit_across_topics_and_crashes() {
    for seed in 0..4 {
        let (file, seen, mut rng) = (File::new(TABLES), Arc::default(), Rng::with_seed(seed));
        let start = async |client: &Client, rng: &mut Rng| {
            let app = Runtime::on(client).threads(0).shards(2).start(&bank()).await.unwrap();
            let ledger = ledger(&file, &seen, rng.fork());
            app.sink("ledger", &by_account("entries"), ledger).await.unwrap();
            // Time enough for the first to run ahead.
            sleep(Duration::from_millis(500)).await;
            let balances = Sqlite::table(&file.path, "balances").key("account").value("cents");
            app.sink("balances", &by_account("balances"), balances).await.unwrap();
            sleep(Duration::from_millis(1)).await;
            app
        };
        let (mut client, mut model) = (Client::in_memory(), BTreeMap::<u32, i64>::new());
        let mut app = start(&client, &mut rng).await;
        for _ in 0..60 {
            let count = rng.usize(1..20);
            let sent =
                Vec::from_iter((0..count).map(|_| (rng.u32(..9), rng.u32(..9), rng.i64(1..99))));
            for &(from, to, cents) in &sent {
                *model.entry(from).or_default() -= cents;
                *model.entry(to).or_default() += cents;
            }
            app.send_all(&transfers(), sent.into_iter().map(|it| ((), it))).await.unwrap();
            if rng.u8(..6) > 0 {
                sleep(Duration::from_millis(rng.u64(..60))).await;
                continue;
            }
            if rng.bool() {
                client = power_cut(&client).unwrap();
            }
            app.abandon().await;
            app = start(&client, &mut rng).await;
        }
        app.drain().await.unwrap();
        let seen = [seen.lock().unwrap().clone(), file.rows(FLAWS)].concat();
        assert!(seen.len() > 20 && seen.iter().all(|it| it == "0.0|0"), "seed {seed}: {seen:?}");
        let expected =
            Vec::from_iter(model.iter().map(|(account, cents)| format!("{account}|{cents}")));
        assert_eq!(file.rows("SELECT * FROM balances ORDER BY 1"), expected, "seed {seed}");
    }
}

/// One transaction, whose debits come before its credits.
struct Payroll;

impl Source for Payroll {
    type Key = u32;
    type Value = i64;
    type Position = bool;

    fn name(&self) -> &str {
        "payroll"
    }

    async fn read(
        &mut self,
        after: Option<&bool>,
        batch: &mut SourceBatch<u32, i64>,
    ) -> Result<Option<bool>, StepError> {
        if after.is_some() {
            return Ok(None);
        }
        (0..6000).try_for_each(|at| batch.push(&at, if at < 3000 { &-1 } else { &1 }))?;
        Ok(Some(true))
    }
}

#[tokio::test(start_paused = true)]
async fn a_routed_topic_shows_a_transaction_of_many_rounds_whole() {
    let (file, job, routes) = (File::new(TABLES), Job::new("bank"), Routes::new(by_account("to.")));
    job.read_keyed(&by_account("entries")).route(&routes, |_, _| "all");
    let runtime = Runtime::on(&Client::in_memory()).threads(0).max_round_bytes(2 << 10);
    let app = runtime.min_round_interval(Duration::from_millis(50)).start(&job).await.unwrap();
    let seen = Arc::default();
    app.sink("ledger", &routes.topic("all"), ledger(&file, &seen, Rng::with_seed(1)))
        .await
        .unwrap();
    app.ingest(&by_account("entries"), Payroll).await.unwrap();
    app.drain().await.unwrap();
    assert!(app.stats().rounds_committed > 3);
    assert_eq!(file.rows("SELECT count(*) FROM ledger"), ["6000"]);
    let seen = seen.lock().unwrap();
    assert!(seen.iter().all(|it| it == "0.0|0"), "{seen:?}");
}

/// The position that each batch's transaction went to, and the batch's size.
type Batches = Arc<Mutex<Vec<(String, usize)>>>;

async fn count_into(app: &App, file: &File, is_down: &Arc<Mutex<bool>>) -> Batches {
    let (batches, is_down) = (Batches::default(), is_down.clone());
    let noted = batches.clone();
    let sink = Sqlite::new(&file.path, move |_, batch: &Batch<(), u64>| {
        if *is_down.lock().unwrap() {
            return Err(StepError::try_again("down"));
        }
        noted.lock().unwrap().push((batch.position().into(), batch.len()));
        Ok(())
    });
    app.sink("db", &output(), sink).await.unwrap();
    batches
}

#[tokio::test(start_paused = true)]
async fn after_an_outage_it_catches_up_in_several_transactions_of_bounded_batches() {
    let (file, is_down) = (File::new(""), Arc::new(Mutex::new(true)));
    let app = start(&Client::in_memory()).await;
    let batches = count_into(&app, &file, &is_down).await;
    for step in 0..3 {
        send(&app, step * 30_000..(step + 1) * 30_000).await;
        sleep(Duration::from_secs(2)).await;
    }
    *is_down.lock().unwrap() = false;
    app.drain().await.unwrap();
    let batches = batches.lock().unwrap();
    let sizes = batches.chunk_by(|a, b| a.0 == b.0).map(|all| all.iter().map(|it| it.1).sum());
    assert_eq!(sizes.collect::<Vec<usize>>(), [60_000, 30_000]);
    assert_eq!(batches.iter().map(|it| it.1).max(), Some(8192));
}

#[tokio::test(start_paused = true)]
async fn a_record_reaches_the_database_with_no_timer_on_its_way() {
    let (file, app) = (File::new(""), start(&Client::in_memory()).await);
    let batches = count_into(&app, &file, &Arc::default()).await;
    for number in 0..5 {
        sleep(Duration::from_millis(777)).await;
        send(&app, number..number + 1).await;
        sleep(Duration::from_millis(2)).await;
        assert_eq!(batches.lock().unwrap().len() as u64, number + 1);
    }
}

#[tokio::test(start_paused = true)]
async fn several_instances_and_a_handover_to_one_store_each_record_once() {
    let (file, client, mut apps) = (File::new(TABLES), Client::in_memory(), Vec::new());
    for seed in 0..2 {
        let runtime = Runtime::on(&client).threads(0).shards(2).as_cluster();
        let app = runtime.start(&bank()).await.unwrap();
        let ledger = ledger(&file, &Arc::default(), Rng::with_seed(seed));
        app.sink("ledger", &by_account("entries"), ledger).await.unwrap();
        let balances = Sqlite::table(&file.path, "balances").key("account").value("cents");
        app.sink("balances", &by_account("balances"), balances).await.unwrap();
        apps.push(app);
    }
    for count in ["40", "80"] {
        for to in 1..=20 {
            apps[0].send(&transfers(), (), (0, to, 5)).await.unwrap();
            sleep(Duration::from_millis(300)).await;
        }
        for app in &apps {
            app.drain().await.unwrap();
        }
        assert_eq!(file.rows("SELECT count(*) FROM ledger"), [count]);
        assert_eq!(file.rows(FLAWS), ["0.0|0"]);
        apps.pop().unwrap().shutdown().await.unwrap();
    }
}
