//! These need the database at `INTEROP_POSTGRES`. `interop/run test postgres` runs them, directly and
//! through PgBouncer.

use std::time::Duration;

use semel::client::Client;
use semel::sink::tokio_postgres::{self, NoTls, SimpleQueryMessage};
use semel::sink::{Batch, Postgres};
use semel::{App, Job, OnError, Runtime, Topic};
use serde::{Deserialize, Serialize};
use tokio::time::{sleep, timeout};

use crate::support::*;

fn url() -> String {
    std::env::var("INTEROP_POSTGRES").expect("interop/run sets INTEROP_POSTGRES")
}

/// With `|` between a row's cells.
async fn rows(statements: &str) -> Vec<String> {
    let (client, connection) = tokio_postgres::connect(&url(), NoTls).await.unwrap();
    tokio::spawn(connection);
    let show = |message| {
        let SimpleQueryMessage::Row(row) = message else { return None };
        Some(Vec::from_iter((0..row.len()).map(|at| row.get(at).unwrap_or("null"))).join("|"))
    };
    client.simple_query(statements).await.unwrap().into_iter().filter_map(show).collect()
}

async fn start_as(id: &str) -> App {
    let job = Job::new(id).on_error(OnError::DeadLetter);
    job.read(&input()).write(&output());
    Runtime::on(&Client::in_memory()).threads(0).start(&job).await.unwrap()
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn a_new_table_takes_every_kind_of_value_and_sets_a_nul_aside() {
    #[derive(Clone, Default, Serialize, Deserialize)]
    struct Item {
        #[serde(rename = "Na\"me")]
        name: Option<String>,
        count: u64,
        share: f64,
        is_new: bool,
        photo: Vec<u8>,
        extra: serde_json::Value,
    }
    let (app, items) = (start_as("new").await, Topic::<i64, Item>::json("items"));
    app.sink("items", &items, Postgres::table(&url(), "public.my items").key("id")).await.unwrap();
    app.drain().await.unwrap();
    assert_eq!(rows("TABLE \"my items\"").await, [""; 0]);
    let named = |name: &str| Item { name: Some(name.into()), ..Item::default() };
    let (photo, extra) = (vec![0, 255], "text".into());
    let full = Item { count: u64::MAX, share: 0.1, is_new: true, photo, extra, ..named("'); --") };
    let all =
        [(1, named("old")), (1, full), (2, named("a\0b")), (3, Item::default()), (4, named(""))];
    app.send_all(&items, all).await.unwrap();
    app.drain().await.unwrap();
    app.delete(&items, 4).await.unwrap();
    app.drain().await.unwrap();
    let expected =
        [r#"1|'); --|18446744073709551615|0.1|t|\x00ff|"text""#, r"3|null|0|0|f|\x|null"];
    assert_eq!(rows("TABLE \"my items\" ORDER BY 1").await, expected);
    let letters = letters(&app).await;
    assert!(letters.len() == 1 && header(&letters[0], "error").contains("0x00"), "{letters:?}");
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn values_are_cast_to_the_columns_of_a_table_that_exists() {
    #[derive(Serialize, Deserialize)]
    struct Sale {
        price: String,
        at: String,
        code: String,
        sizes: Vec<i32>,
    }
    let columns = "price numeric, at timestamptz, code char(3), sizes int[], other int DEFAULT 7";
    rows(&format!("CREATE TABLE sales (id uuid PRIMARY KEY, {columns})")).await;
    let (app, sales) = (start_as("old").await, Topic::<String, Sale>::json("sales"));
    app.sink("sales", &sales, Postgres::table(&url(), "sales").key("id")).await.unwrap();
    let id = |digit: &str| digit.repeat(32);
    let sale = |code: &str| {
        let (price, at) = ("12345678901234567890.05".into(), "1970-01-01T01:00:09+01:00".into());
        Sale { price, at, code: code.into(), sizes: vec![1, 2] }
    };
    let all = [(id("1"), sale("abc")), (id("2"), sale("long")), (id("3"), sale("abc"))];
    app.send_all(&sales, all).await.unwrap();
    app.drain().await.unwrap();
    app.delete(&sales, id("3")).await.unwrap();
    app.drain().await.unwrap();
    let query = "SELECT left(id::text, 9), price, extract(epoch FROM at)::int, code, sizes, other FROM sales";
    assert_eq!(rows(query).await, ["11111111-|12345678901234567890.05|9|abc|{1,2}|7"]);
    assert!(header(&letters(&app).await[0], "error").contains("too long"));

    rows(&format!("CREATE TABLE keyless (id uuid, {columns}); CREATE TABLE narrow (id uuid)"))
        .await;
    for (table, words) in [("keyless", "needs a primary key"), ("narrow", "no column `price`")] {
        let app = start_as(table).await;
        app.sink("sales", &sales, Postgres::table(&url(), table).key("id")).await.unwrap();
        let error = app.drain().await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn an_error_that_the_code_ignores_costs_only_its_record() {
    let app = start_as("careless").await;
    let sink = Postgres::new(&url(), |transaction, batch: &Batch<(), u64>| {
        Box::pin(async move {
            for record in batch {
                _ = transaction
                    .execute("INSERT INTO few VALUES ($1)", &[&(record.value as i64)])
                    .await;
            }
            Ok(())
        })
    });
    let sink = sink.unwrap().setup("CREATE TABLE IF NOT EXISTS few (n bigint CHECK (n <> 2))");
    app.sink("few", &output(), sink).await.unwrap();
    send(&app, 0..5).await;
    app.drain().await.unwrap();
    assert_eq!(rows("TABLE few ORDER BY 1").await, ["0", "1", "3", "4"]);
    assert_eq!(Vec::from_iter(letters(&app).await.iter().map(value)), ["2"]);
}

#[tokio::test]
#[ignore = "needs PostgreSQL"]
async fn two_tables_are_never_seen_apart() {
    let [debits, credits] = ["debits", "credits"].map(Topic::<u64, i64>::json);
    let job = Job::new("pairs");
    let numbers = job.read(&input()).key_by(|number| number % 50);
    numbers.clone().sum("debits", |number| -(*number as i64)).write(&debits);
    numbers.sum("credits", |number| *number as i64).write(&credits);
    let app = Runtime::on(&Client::in_memory()).threads(0).start(&job).await.unwrap();
    for topic in [&debits, &credits] {
        let table = Postgres::table(&url(), topic.name()).key("account").value("cents");
        app.sink(topic.name(), topic, table).await.unwrap();
    }
    app.drain().await.unwrap();
    let sums = "SELECT coalesce(sum(cents), 0), sum(cents) FILTER (WHERE cents > 0) \
                FROM (TABLE debits UNION ALL TABLE credits) AS entries";
    let reading = async {
        while let [seen] = &rows(sums).await[..]
            && seen != "0|499500"
        {
            assert!(seen.starts_with("0|"), "{seen}");
        }
    };
    let sending = async {
        for step in 0..200 {
            send(&app, step * 5..step * 5 + 5).await;
            sleep(Duration::from_millis(5)).await;
        }
    };
    timeout(Duration::from_secs(60), async { tokio::join!(reading, sending) }).await.unwrap();
}
