//! The PostgreSQL sink beside a plain batched insert of the same rows.
//!
//! `SEMEL_BENCH_POSTGRES` is the URL of a database in which it may replace the schema `semel_bench`.

use std::error::Error;
use std::time::Instant;

use semel::sink::tokio_postgres::{self, NoTls};
use semel::sink::{Batch, Postgres};
use semel::{Runtime, Text};
use semel_benches::rig::Rig;
use semel_examples::ledger::{CREATE, insert_entries};
use semel_examples::payments::{self, Entry};

const TRANSFERS: usize = 250_000;
/// The size of the sink's batches.
const BATCH_ROWS: usize = 8192;
const RUNS: usize = 7;
const USE_SCHEMA: &str = "SET search_path = semel_bench";

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Box<dyn Error>> {
    let url = std::env::var("SEMEL_BENCH_POSTGRES").map_err(|_| "set SEMEL_BENCH_POSTGRES")?;
    let (mut database, connection) = tokio_postgres::connect(&url, NoTls).await?;
    tokio::spawn(connection);
    let schema = "DROP SCHEMA IF EXISTS semel_bench CASCADE; CREATE SCHEMA semel_bench";
    database.batch_execute(&format!("{schema}; {USE_SCHEMA}; {CREATE}")).await?;

    let rig = Rig::new(env!("CARGO_TARGET_TMPDIR")).await;
    let transfers = Vec::from_iter((0..TRANSFERS).map(|n| {
        let (book, to, cents) = (n % 16, n % 6007, n % 5000 + 1);
        format!(r#"{{"id":"t{n}","book":"b{book}","from":"bank","to":"a{to}","cents":{cents}}}"#)
    }));
    let lines = Vec::from_iter(transfers.iter().map(String::as_str));
    rig.produce(&rig.create("transfers", 4).await, &lines).await;
    let app = Runtime::on(&rig.client).start(&payments::job().0).await?;
    app.drain().await?;
    let entries = app.read(&payments::ledger()).await?;

    let (mut plain, mut sunk) = (Vec::new(), Vec::new());
    for run in 0..RUNS {
        database.batch_execute("TRUNCATE ledger").await?;
        let start = Instant::now();
        for batch in entries.chunks(BATCH_ROWS) {
            let transaction = database.transaction().await?;
            insert_entries(&transaction, batch.iter().map(|(_, entry)| entry).collect()).await?;
            transaction.commit().await?;
        }
        plain.push(start.elapsed());

        database.batch_execute("TRUNCATE ledger").await?;
        let start = Instant::now();
        let sink = Postgres::new(&url, |transaction, batch: &Batch<Text, Entry>| {
            let entries = batch.iter().map(|record| &record.value).collect();
            Box::pin(async move { Ok(insert_entries(transaction, entries).await?) })
        })?;
        app.sink(&format!("run{run}"), &payments::ledger(), sink.setup(USE_SCHEMA)).await?;
        app.drain().await?;
        sunk.push(start.elapsed());
        let rows: i64 = database.query_one("SELECT count(*) FROM ledger", &[]).await?.get(0);
        assert_eq!(rows as usize, 2 * TRANSFERS);
    }
    let [plain, sunk] = [plain, sunk].map(|mut times| {
        times.sort();
        entries.len() as f64 / times[RUNS / 2].as_secs_f64()
    });
    println!("plain insert: {plain:.0} rows/s\nsink: {sunk:.0} rows/s\nratio: {:.2}", sunk / plain);
    database.batch_execute("DROP SCHEMA semel_bench CASCADE").await?;
    Ok(app.shutdown().await?)
}
