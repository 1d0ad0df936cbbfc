//! The limits: each job's work as a plain loop on one thread, with borrowed text and no I/O, and the
//! disk on its own.

use std::fs::File;
use std::hint::black_box;
use std::io::{self, Write};
use std::path::Path;

use foldhash::{HashMap, HashSet};
use serde::{Deserialize, Serialize};

/// Splits on spaces and counts in a hash map. Returns the number of different words.
pub fn word_count(lines: &[&str]) -> usize {
    let mut counts = HashMap::<&str, u64>::default();
    for word in lines.iter().flat_map(|line| line.split(' ')) {
        *counts.entry(word).or_default() += 1;
    }
    counts.len()
}

#[derive(Deserialize)]
struct Transfer<'a> {
    id: &'a str,
    book: &'a str,
    from: &'a str,
    to: &'a str,
    cents: i64,
}

#[derive(Serialize)]
struct Entry<'a> {
    id: &'a str,
    book: &'a str,
    account: &'a str,
    delta: i64,
    balance: i64,
}

/// Parses each transfer, checks its id, moves the money and encodes two entries. Returns the number of
/// accounts that have an entry.
pub fn payments(lines: &[&str]) -> serde_json::Result<usize> {
    let (mut seen, mut balances, mut out) = (HashSet::default(), HashMap::default(), Vec::new());
    for line in lines {
        let Transfer { id, book, from, to, cents } = serde_json::from_str(line)?;
        let funded = || from == "bank" || balances.get(&(book, from)) >= Some(&cents);
        if seen.insert((book, id)) && from != to && funded() {
            out.clear();
            for (account, delta) in [(from, -cents), (to, cents)] {
                let balance = balances.entry((book, account)).or_insert(0);
                *balance += delta;
                serde_json::to_writer(
                    &mut out,
                    &Entry { id, book, account, delta, balance: *balance },
                )?;
            }
            black_box(&out);
        }
    }
    Ok(balances.len())
}

/// Writes a new file, with a sync after every 4 MiB.
pub fn write_synced(path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = File::create_new(path)?;
    bytes
        .chunks(4 << 20)
        .try_for_each(|chunk| file.write_all(chunk).and_then(|()| file.sync_data()))
}
