//! The right output of each workload, worked out without any of the systems that are compared.

use std::collections::{HashMap, HashSet};

use serde::Deserialize;
use serde_json::json;

use crate::digest::Digest;
use crate::sql;
use crate::workloads::Workload;

#[derive(Deserialize)]
pub struct Transfer<'a> {
    id: &'a str,
    pub book: &'a str,
    from: &'a str,
    to: &'a str,
    cents: i64,
}

impl<'a> Transfer<'a> {
    pub fn parse(line: &'a str) -> Self {
        serde_json::from_str(line).unwrap()
    }
}

/// The topic, key and value of a change to a table.
pub fn change(line: &str) -> [&str; 3] {
    Vec::from_iter(line.split(' ')).try_into().unwrap()
}

pub fn of(workload: Workload, lines: &[&str]) -> Digest {
    let (mut digest, topic) = (Digest::default(), workload.outputs()[0]);
    match workload {
        Workload::PassThrough => lines.iter().for_each(|line| digest.add(topic, line.as_bytes())),
        Workload::WordCount => {
            let mut counts = HashMap::<&str, u64>::new();
            for word in lines.iter().flat_map(|line| line.split(' ')) {
                *counts.entry(word).or_default() += 1;
            }
            for (word, count) in counts {
                digest.add(topic, (word.as_bytes(), count.to_string().as_bytes()));
            }
        }
        Workload::Payments => payments(lines, &mut digest),
        Workload::ForeignKey => {
            let changes = lines.iter().map(|line| change(line));
            let rows: HashMap<_, _> = changes.map(|[_, key, value]| (key, value)).collect();
            for (key, order) in &rows {
                if let Some((customer, _)) = order.split_once(',') {
                    let row = format!("{order},{}", rows[customer]);
                    digest.add(topic, (key.as_bytes(), row.as_bytes()));
                }
            }
        }
        Workload::Nexmark(query) => {
            let events = lines.iter().map(|line| serde_json::from_str(line).unwrap());
            let db = sql::load(&events.collect::<Vec<_>>()).unwrap();
            sql::answer(&db, query.name).unwrap().iter().for_each(|row| digest.add(topic, row));
        }
    }
    digest
}

fn payments(lines: &[&str], digest: &mut Digest) {
    let (mut seen, mut balances) = (HashSet::new(), HashMap::new());
    for Transfer { id, book, from, to, cents } in lines.iter().copied().map(Transfer::parse) {
        let reason = if !seen.insert((book, id)) {
            "duplicate"
        } else if cents <= 0 || from == to {
            "invalid"
        } else if from != "bank" && balances.get(&(book, from)) < Some(&cents) {
            "insufficient_funds"
        } else {
            for (account, delta) in [(from, -cents), (to, cents)] {
                let balance = balances.entry((book, account)).or_insert(0);
                *balance += delta;
                let entry = json!({
                    "id": id, "book": book, "account": account, "delta": delta, "balance": balance,
                });
                digest.add("ledger", entry);
            }
            continue;
        };
        digest.add("rejected", json!({ "id": id, "book": book, "reason": reason }));
    }
}
