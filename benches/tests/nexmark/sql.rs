//! The queries in SQLite's dialect.

use nexmark::event::Event;
use rusqlite::Connection;
use rusqlite::types::ValueRef;
use serde_json::{Map, Value};

fn text_of(query: &str) -> &'static str {
    match query {
        "q0" => "SELECT auction, bidder, price, date_time, extra FROM bid",
        "q1" => "SELECT auction, bidder, round(price * 0.908, 3) AS price, date_time, extra FROM bid",
        "q2" => "SELECT auction, price FROM bid WHERE auction % 123 = 0",
        "q3" => {
            "SELECT name, city, state, auction.id AS id FROM person JOIN auction ON seller = person.id
             WHERE category = 10 AND state IN ('OR', 'ID', 'CA')"
        }
        "q4" => {
            "WITH won AS (
                 SELECT category, max(price) AS price FROM auction JOIN bid ON bid.auction = id
                 WHERE bid.date_time >= auction.date_time AND bid.date_time <= expires GROUP BY id)
             SELECT category AS id, sum(price) / count(*) AS final FROM won GROUP BY category"
        }
        "q5" => {
            "WITH hops(back) AS (VALUES (0), (1), (2), (3), (4)),
             panes AS (SELECT auction, date_time / 2000 AS pane, count(*) AS n FROM bid GROUP BY auction, pane),
             counts AS (SELECT auction, pane - back AS hop, sum(n) AS num FROM panes, hops GROUP BY auction, hop),
             ranked AS (SELECT *, rank() OVER (PARTITION BY hop ORDER BY num DESC) AS place FROM counts)
             SELECT auction, num FROM ranked WHERE place = 1"
        }
        "q7" => {
            "WITH tops AS (
                 SELECT date_time / 10000 * 10000 AS start, max(price) AS top FROM bid GROUP BY start)
             SELECT auction, bidder, price, date_time, extra FROM tops JOIN bid ON price = top
             WHERE date_time >= start AND date_time <= start + 10000"
        }
        "q8" => {
            "SELECT DISTINCT person.id AS id, name, person.date_time / 10000 * 10000 AS stime
             FROM person JOIN auction ON seller = person.id
             WHERE person.date_time / 10000 = auction.date_time / 10000"
        }
        "q9" => {
            "WITH ranked AS (
                 SELECT bid.rowid AS number, row_number() OVER (
                     PARTITION BY id ORDER BY price DESC, bid.date_time, bidder, bid.extra) AS place
                 FROM bid JOIN auction ON auction = id
                 WHERE bid.date_time BETWEEN auction.date_time AND expires)
             SELECT auction.*, auction, bidder, price, bid.date_time AS bid_date_time, bid.extra AS bid_extra
             FROM ranked JOIN bid ON bid.rowid = number JOIN auction ON auction = id WHERE place = 1"
        }
        "q11" => {
            "WITH gaps AS (
                 SELECT bidder, date_time,
                     date_time - lag(date_time, 1, 0) OVER (PARTITION BY bidder ORDER BY date_time) AS gap
                 FROM bid),
             numbered AS (
                 SELECT *, sum(gap > 10000) OVER (PARTITION BY bidder ORDER BY date_time) AS session
                 FROM gaps)
             SELECT bidder, count(*) AS bid_count, min(date_time) AS starttime,
                 max(date_time) + 10000 AS endtime
             FROM numbered GROUP BY bidder, session"
        }
        "q19" => {
            "WITH ranked AS (
                 SELECT rowid AS number, row_number() OVER (
                     PARTITION BY auction ORDER BY price DESC, date_time, bidder, extra) AS rank_number
                 FROM bid)
             SELECT bid.*, rank_number FROM ranked JOIN bid ON bid.rowid = number WHERE rank_number <= 10"
        }
        "q20" => {
            "SELECT auction, bidder, price, channel, url, bid.date_time AS bid_date_time,
                 bid.extra AS bid_extra, item_name, description, initial_bid, reserve,
                 auction.date_time AS auction_date_time, expires, seller, category,
                 auction.extra AS auction_extra
             FROM bid JOIN auction ON auction = id WHERE category = 10"
        }
        _ => panic!("{query} has no SQL"),
    }
}

pub fn load(events: impl IntoIterator<Item = Event>) -> rusqlite::Result<Connection> {
    let db = Connection::open_in_memory()?;
    db.execute_batch(
        "CREATE TABLE person (id INTEGER PRIMARY KEY, name TEXT, city TEXT, state TEXT, date_time INT);
         CREATE TABLE auction (
             id INTEGER PRIMARY KEY, seller INT, category INT, date_time INT, expires INT,
             initial_bid INT, reserve INT, item_name TEXT, description TEXT, extra TEXT);
         CREATE TABLE bid (
             auction INT, bidder INT, price INT, date_time INT, extra TEXT, channel TEXT, url TEXT);
         BEGIN;",
    )?;
    insert(&db, events)?;
    db.execute_batch("COMMIT")?;
    Ok(db)
}

fn insert(db: &Connection, events: impl IntoIterator<Item = Event>) -> rusqlite::Result<()> {
    let mut people = db.prepare("INSERT INTO person VALUES (?, ?, ?, ?, ?)")?;
    let mut auctions = db.prepare("INSERT INTO auction VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?)")?;
    let mut bids = db.prepare("INSERT INTO bid VALUES (?, ?, ?, ?, ?, ?, ?)")?;
    for event in events {
        let at = event.timestamp() as i64;
        match event {
            Event::Person(p) => people.execute((p.id as i64, p.name, p.city, p.state, at)),
            Event::Auction(a) => {
                let [id, seller, category, initial_bid, reserve] =
                    [a.id, a.seller, a.category, a.initial_bid, a.reserve].map(|it| it as i64);
                let (expires, name, about) = (a.expires as i64, a.item_name, a.description);
                auctions.execute((
                    id,
                    seller,
                    category,
                    at,
                    expires,
                    initial_bid,
                    reserve,
                    name,
                    about,
                    a.extra,
                ))
            }
            Event::Bid(b) => {
                let [auction, bidder, price] = [b.auction, b.bidder, b.price].map(|it| it as i64);
                bids.execute((auction, bidder, price, at, b.extra, b.channel, b.url))
            }
        }?;
    }
    Ok(())
}

/// Gives each of a query's rows to `each`, as a JSON object.
pub fn answer(db: &Connection, query: &str, mut each: impl FnMut(Value)) -> rusqlite::Result<()> {
    let mut statement = db.prepare(text_of(query))?;
    let columns: Vec<String> = statement.column_names().map(String::from).collect();
    let mut rows = statement.query([])?;
    while let Some(row) = rows.next()? {
        let mut object = Map::new();
        for (index, column) in columns.iter().enumerate() {
            let value = match row.get_ref(index)? {
                ValueRef::Integer(number) => number.into(),
                ValueRef::Real(number) => number.into(),
                _ => row.get::<_, String>(index)?.into(),
            };
            object.insert(column.clone(), value);
        }
        each(object.into());
    }
    Ok(())
}
