//! The queries in SQLite's dialect.

use nexmark::event::Event;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, params};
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
             counts AS (
                 SELECT auction, date_time / 2000 - back AS hop, count(*) AS num FROM bid, hops
                 GROUP BY auction, hop),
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
        _ => panic!("{query} has no SQL"),
    }
}

pub fn load(events: &[Event]) -> rusqlite::Result<Connection> {
    let db = Connection::open_in_memory()?;
    db.execute_batch(
        "CREATE TABLE person (id INT UNIQUE, name TEXT, city TEXT, state TEXT, date_time INT);
         CREATE TABLE auction (id INT UNIQUE, seller INT, category INT, date_time INT, expires INT);
         CREATE TABLE bid (auction INT, bidder INT, price INT, date_time INT, extra TEXT);",
    )?;
    for event in events {
        let at = event.timestamp() as i64;
        match event {
            Event::Person(p) => db.execute(
                "INSERT INTO person VALUES (?, ?, ?, ?, ?)",
                params![p.id as i64, p.name, p.city, p.state, at],
            ),
            Event::Auction(a) => db.execute(
                "INSERT INTO auction VALUES (?, ?, ?, ?, ?)",
                params![a.id as i64, a.seller as i64, a.category as i64, at, a.expires as i64],
            ),
            Event::Bid(b) => db.execute(
                "INSERT INTO bid VALUES (?, ?, ?, ?, ?)",
                params![b.auction as i64, b.bidder as i64, b.price as i64, at, b.extra],
            ),
        }?;
    }
    Ok(db)
}

/// A query's rows as JSON objects.
pub fn answer(db: &Connection, query: &str) -> rusqlite::Result<Vec<Value>> {
    let mut statement = db.prepare(text_of(query))?;
    let columns: Vec<String> = statement.column_names().map(String::from).collect();
    let rows = statement.query_map([], |row| {
        let mut object = Map::new();
        for column in &columns {
            let value = match row.get_ref(&**column)? {
                ValueRef::Integer(number) => number.into(),
                ValueRef::Real(number) => number.into(),
                _ => row.get::<_, String>(&**column)?.into(),
            };
            object.insert(column.clone(), value);
        }
        Ok(object.into())
    })?;
    rows.collect()
}
