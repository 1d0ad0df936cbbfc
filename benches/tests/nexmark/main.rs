//! Each Nexmark query gives the rows that SQLite gives for the same events.

mod sql;

use std::collections::BTreeMap;

use nexmark::config::NexmarkConfig;
use nexmark::event::{Auction, Bid, Event};
use semel::{Runtime, Topic};
use semel_benches::nexmark::{EVENTS, ON_TABLES, QUERIES, Query, config, events, json_lines};
use semel_benches::rig::Rig;
use serde_json::Value;

/// 75 seconds of events, up to 2.5 seconds out of order, and then the edges that chance would not hit.
fn sample() -> Vec<Event> {
    let (first_rate, next_rate, out_of_order_group_size) = (200, 200, 500);
    let config = NexmarkConfig { first_rate, next_rate, out_of_order_group_size, ..config() };
    let later = config.base_time + 100_000;
    let bid = |auction, price, after_ms| {
        let (channel, url, extra) = Default::default();
        let date_time = later + after_ms;
        Event::Bid(Bid { auction, bidder: 1, price, channel, url, date_time, extra })
    };
    let edges = [
        // Two auctions tie for the most bids, and two bids for the highest price.
        bid(1, 50, 0),
        bid(2, 50, 9_999),
        // That price again at the window's end, where query 7 takes it, and after it, where it does not.
        bid(3, 50, 10_000),
        bid(3, 50, 10_001),
        bid(3, 60, 10_002),
        // Exactly a session's gap later, and then a millisecond more than the gap.
        bid(4, 10, 20_002),
        bid(4, 10, 30_003),
    ];
    events(config).take(15_000).chain(edges).chain(contest(later + 50_000)).collect()
}

/// An auction that is read after its bids, the best of which tie in one way after another.
fn contest(opens: u64) -> Vec<Event> {
    let (id, expires) = (5, opens + 10);
    let bid = |(price, date_time, bidder, extra): (_, _, _, &str)| {
        let (channel, url, extra) = (String::new(), String::new(), extra.into());
        Event::Bid(Bid { auction: id, bidder, price, channel, url, date_time, extra })
    };
    let bids = [
        (90, opens - 1, 2, "too early"),
        (90, expires + 1, 2, "too late"),
        (80, expires, 2, "a"),
        (80, opens, 3, "a"),
        (80, opens, 2, "c"),
        (80, opens, 2, "b"),
        // Two bids that are the same in everything are still two.
        (70, opens, 2, "a"),
        (70, opens, 2, "a"),
    ];
    let (item_name, description, extra) = Default::default();
    let auction = Auction {
        id,
        item_name,
        description,
        initial_bid: 1,
        reserve: 1,
        date_time: opens,
        expires,
        seller: 1,
        category: 10,
        extra,
    };
    bids.into_iter().map(bid).chain([Event::Auction(auction)]).collect()
}

async fn run(query: &Query, runtime: Runtime) -> Vec<Value> {
    let app = runtime.start(&query.job()).await.unwrap();
    app.finish().await.unwrap();
    let records = app.read(&Topic::<Option<String>, Value>::json(query.name)).await.unwrap();
    app.shutdown().await.unwrap();
    if query.is_changelog {
        BTreeMap::from_iter(records).into_values().collect()
    } else {
        records.into_iter().map(|(_, row)| row).collect()
    }
}

fn sorted(rows: Vec<Value>) -> Vec<String> {
    let mut rows: Vec<_> = rows.iter().map(Value::to_string).collect();
    rows.sort_unstable();
    rows
}

async fn compare(queries: &[Query], partitions: u32, configure: impl Fn(Runtime) -> Runtime) {
    let events = sample();
    let db = sql::load(events.clone()).unwrap();
    let (rig, text) = (Rig::new(env!("CARGO_TARGET_TMPDIR")).await, json_lines(events));
    rig.produce(&rig.create(EVENTS, partitions).await, &text.lines().collect::<Vec<_>>()).await;

    for query in queries {
        let (name, mut expected) = (query.name, Vec::new());
        sql::answer(&db, name, |row| expected.push(row)).unwrap();
        let expected = sorted(expected);
        assert!(expected.len() >= 5, "{name} has too few rows to show anything: {expected:?}");
        let found = sorted(run(query, configure(Runtime::on(&rig.client))).await);
        for (found, expected) in found.iter().zip(&expected) {
            assert_eq!(found, expected, "{name}");
        }
        assert_eq!(found.len(), expected.len(), "{name}");
    }
}

#[tokio::test]
async fn queries_agree_with_sqlite() {
    compare(&QUERIES, 4, |runtime| runtime.shards(16).threads(2)).await;
}

#[tokio::test]
async fn queries_agree_with_sqlite_in_small_rounds() {
    compare(&QUERIES, 3, |runtime| runtime.shards(5).threads(0).max_round_bytes(64 << 10)).await;
}

#[tokio::test]
async fn queries_on_tables_agree_with_sqlite() {
    compare(&ON_TABLES, 4, |runtime| runtime.threads(2).max_round_bytes(256 << 10)).await;
}
