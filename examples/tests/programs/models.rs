//! Seeded inputs, and plain sequential programs that say what must come of them.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt::Write;

use serde_json::{Value, json};

pub fn random_text(seed: u64, lines: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut text = String::new();
    for _ in 0..lines {
        for _ in 0..rng.usize(..8) {
            let vocabulary = if rng.bool() { 20 } else { 4000 };
            write!(text, "w{} ", rng.usize(..vocabulary)).unwrap();
        }
        text.push('\n');
    }
    text
}

pub fn count_words(text: &str) -> BTreeMap<String, u64> {
    let mut counts = BTreeMap::new();
    text.split_whitespace().for_each(|word| *counts.entry(word.into()).or_default() += 1);
    counts
}

/// Transfers in which every rule applies often, and whose outcomes depend on their order.
pub fn random_transfers(seed: u64, count: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    let mut text = String::new();
    for line in 0..count {
        let mut account =
            || if rng.u8(..6) == 0 { "bank".into() } else { format!("a{}", rng.u8(..12)) };
        let (from, to) = (account(), account());
        let id = format!("t{}", if rng.u8(..10) == 0 { rng.usize(..=line) } else { line });
        let book = format!("b{}", rng.u8(..5));
        let transfer =
            json!({"id": id, "book": book, "from": from, "to": to, "cents": rng.i64(-5..500)});
        match rng.u8(..50) {
            0 => writeln!(text, "garbage {line}").unwrap(),
            _ => writeln!(text, "{transfer}").unwrap(),
        }
    }
    text
}

/// Everything that `payments` writes. Order is defined within each book.
#[derive(Debug, Default, PartialEq)]
pub struct Books {
    pub ledger: BTreeMap<String, Vec<Value>>,
    pub rejected: BTreeMap<String, Vec<Value>>,
    pub dead_letters: Vec<String>,
    pub printed: String,
}

pub fn apply_transfers(text: &str) -> Books {
    let (mut books, mut seen, mut balances) = (Books::default(), BTreeSet::new(), BTreeMap::new());
    for line in text.lines() {
        let Ok(transfer) = serde_json::from_str::<Value>(line) else {
            books.dead_letters.push(line.into());
            continue;
        };
        let [id, book, from, to] =
            ["id", "book", "from", "to"].map(|f| transfer[f].as_str().unwrap().to_owned());
        let cents = transfer["cents"].as_i64().unwrap();
        let reason = if !seen.insert((book.clone(), id.clone())) {
            "duplicate"
        } else if cents <= 0 || from == to {
            "invalid"
        } else if from != "bank"
            && *balances.get(&(book.clone(), from.clone())).unwrap_or(&0) < cents
        {
            "insufficient_funds"
        } else {
            for (account, delta) in [(from, -cents), (to, cents)] {
                let balance = balances.entry((book.clone(), account.clone())).or_insert(0);
                *balance += delta;
                let entry = json!({"id": id, "book": book, "account": account, "delta": delta, "balance": balance});
                books.ledger.entry(book.clone()).or_default().push(entry);
            }
            continue;
        };
        books
            .rejected
            .entry(book.clone())
            .or_default()
            .push(json!({"id": id, "book": book, "reason": reason}));
    }
    for ((book, account), balance) in balances {
        writeln!(books.printed, "{book}\t{account}\t{balance}").unwrap();
    }
    books
}

/// The users and times of clicks. Some are out of order by more than five seconds.
pub fn random_clicks(seed: u64, count: i64) -> Vec<(String, i64)> {
    let mut rng = fastrand::Rng::with_seed(seed);
    (0..count).map(|n| (format!("user{}", rng.u8(..200)), n * 100 + rng.i64(0..7000))).collect()
}

/// What `sessions` prints with its default gap and lateness, and the clicks that are late.
pub fn group_sessions(clicks: &[(String, i64)]) -> (String, Vec<(String, i64)>) {
    let mut newest = 0;
    let (late, mut on_time): (Vec<_>, Vec<_>) = clicks.iter().cloned().partition(|&(_, at)| {
        newest = at.max(newest);
        at < newest - 5000
    });
    on_time.sort();
    let sessions = on_time.chunk_by(|a, b| a.0 == b.0 && b.1 - a.1 <= 30_000).map(|run| {
        format!("{}\t{}\t{}\t{}\n", run[0].0, run[0].1, run[run.len() - 1].1, run.len())
    });
    (sessions.collect(), late)
}
