//! Each Nexmark query gives the rows that SQLite gives for the same events.

mod sql;

use std::collections::BTreeMap;

use nexmark::config::NexmarkConfig;
use nexmark::event::{Bid, Event};
use semel::{Runtime, Topic};
use semel_benches::nexmark::{EVENTS, QUERIES, Query, config, events, json_lines};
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
    events(config).take(15_000).chain(edges).collect()
}

async fn run(query: &Query, runtime: Runtime) -> Vec<Value> {
    let app = runtime.start(&query.job()).await.unwrap();
    app.finish().await.unwrap();
    let records = app.read(&Topic::<Option<String>, Value>::json(query.name)).await.unwrap();
    app.shutdown().await.unwrap();
    // A row with a key replaces the one before it.
    let (keyed, plain): (Vec<_>, Vec<_>) = records.into_iter().partition(|(key, _)| key.is_some());
    let latest: BTreeMap<_, _> = keyed.into_iter().collect();
    plain.into_iter().chain(latest).map(|(_, row)| row).collect()
}

fn sorted(rows: Vec<Value>) -> Vec<String> {
    let mut rows: Vec<_> = rows.iter().map(Value::to_string).collect();
    rows.sort_unstable();
    rows
}

async fn compare(partitions: u32, configure: impl Fn(Runtime) -> Runtime) {
    let events = sample();
    let db = sql::load(&events).unwrap();
    let (rig, text) = (Rig::new(env!("CARGO_TARGET_TMPDIR")).await, json_lines(events));
    rig.produce(&rig.create(EVENTS, partitions).await, &text.lines().collect::<Vec<_>>()).await;

    for query in &QUERIES {
        let name = query.name;
        let expected = sorted(sql::answer(&db, name).unwrap());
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
    compare(4, |runtime| runtime.shards(16).threads(2)).await;
}

#[tokio::test]
async fn queries_agree_with_sqlite_in_small_rounds() {
    compare(3, |runtime| runtime.shards(5).threads(0).max_round_bytes(64 << 10)).await;
}
