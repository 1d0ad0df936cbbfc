//! The right output of each workload, worked out without any of the systems that are compared.

use std::cell::OnceCell;
use std::collections::{HashMap, HashSet};
use std::str::Lines;

use rusqlite::Connection;
use serde_json::json;

use crate::digest::Digest;
use crate::lines::{Transfer, change};
use crate::sql;
use crate::workloads::Workload;

/// Answers for workloads that read the same lines.
pub struct Oracle {
    text: String,
    db: OnceCell<Connection>,
}

impl Oracle {
    pub fn new(text: String) -> Self {
        Self { text, db: OnceCell::new() }
    }

    pub fn digest(&self, workload: Workload) -> Digest {
        let (mut digest, topic) = (Digest::default(), workload.outputs()[0]);
        let lines = self.text.lines();
        match workload {
            Workload::PassThrough => lines.for_each(|line| digest.add(topic, line.as_bytes())),
            Workload::WordCount => word_count(lines, topic, &mut digest),
            Workload::Payments => payments(lines, &mut digest),
            Workload::ForeignKey => foreign_key(lines, topic, &mut digest),
            Workload::Nexmark(query) => {
                let events = lines.map(|line| serde_json::from_str(line).unwrap());
                let db = self.db.get_or_init(|| sql::load(events).unwrap());
                sql::answer(db, query.name, |row| digest.add(topic, row)).unwrap();
            }
        }
        digest
    }
}

fn word_count(lines: Lines<'_>, topic: &str, digest: &mut Digest) {
    let mut counts = HashMap::<&str, u64>::new();
    for word in lines.flat_map(|line| line.split(' ')) {
        *counts.entry(word).or_default() += 1;
    }
    for (word, count) in counts {
        digest.add(topic, (word.as_bytes(), count.to_string().as_bytes()));
    }
}

fn foreign_key(lines: Lines<'_>, topic: &str, digest: &mut Digest) {
    let rows: HashMap<_, _> = lines.map(change).map(|[_, key, value]| (key, value)).collect();
    for (key, order) in &rows {
        if let Some((customer, _)) = order.split_once(',') {
            let row = format!("{order},{}", rows[customer]);
            digest.add(topic, (key.as_bytes(), row.as_bytes()));
        }
    }
}

fn payments(lines: Lines<'_>, digest: &mut Digest) {
    let (mut seen, mut balances) = (HashSet::new(), HashMap::new());
    for Transfer { id, book, from, to, cents } in lines.map(Transfer::parse) {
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
