//! Seeded inputs, one record to a line.

use std::fmt::Write;

const WORDS_PER_LINE: usize = 10;
const BOOKS: u32 = 16;
const ACCOUNTS_PER_BOOK: u32 = 6_000;

/// How many different [`words`] there are.
pub const VOCABULARY: usize = 50_000;
/// The size of each of [`opaque`]'s records.
pub const RECORD_BYTES: usize = 100;

/// Lines of ten words of 3 to 9 letters, drawn from 50,000 by Zipf's law.
pub fn words(lines: usize) -> String {
    words_among(VOCABULARY, lines)
}

/// As [`words`], with a vocabulary of another size.
pub fn words_among(size: usize, lines: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut vocabulary = std::collections::BTreeSet::new();
    while vocabulary.len() < size {
        vocabulary.insert((0..rng.usize(3..=9)).map(|_| rng.lowercase()).collect::<String>());
    }
    let mut vocabulary = Vec::from_iter(vocabulary);
    rng.shuffle(&mut vocabulary);
    let add_weight = |sum: &mut f64, rank| {
        *sum += 1.0 / rank as f64;
        Some(*sum)
    };
    let cumulative: Vec<f64> = (1..=size).scan(0.0, add_weight).collect();

    let mut text = String::new();
    for position in 1..=lines * WORDS_PER_LINE {
        let point = rng.f64() * cumulative[size - 1];
        text.push_str(&vocabulary[cumulative.partition_point(|&sum| sum < point)]);
        text.push(if position % WORDS_PER_LINE == 0 { '\n' } else { ' ' });
    }
    text
}

/// Transfers within 16 books of 6,000 accounts. One in four is a deposit; one in a hundred repeats an id.
pub fn transfers(count: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(2);
    let mut text = String::new();
    for line in 0..count {
        let id = if rng.u8(..100) == 0 { rng.usize(..=line) } else { line };
        let book = fastrand::Rng::with_seed(id as u64).u32(..BOOKS);
        let (from, cents) = match rng.u8(..4) {
            0 => ("bank".into(), rng.u32(1..100_000)),
            _ => (format!("a{}", rng.u32(..ACCOUNTS_PER_BOOK)), rng.u32(1..2_000)),
        };
        let to = rng.u32(..ACCOUNTS_PER_BOOK);
        writeln!(
            text,
            r#"{{"id":"t{id}","book":"b{book}","from":"{from}","to":"a{to}","cents":{cents}}}"#
        )
        .expect("a string takes any text");
    }
    text
}

/// Lines of 100 random letters and digits.
pub fn opaque(count: usize) -> String {
    let mut rng = fastrand::Rng::with_seed(3);
    let character =
        |at: usize| if at.is_multiple_of(RECORD_BYTES + 1) { '\n' } else { rng.alphanumeric() };
    (1..=count * (RECORD_BYTES + 1)).map(character).collect()
}

/// Changes to 10,000 customers and 200,000 orders, each as its topic, key and value. An order's value starts
/// with its customer. After the customers' first rows one change in a hundred is a customer's, and one in ten
/// gives an order to another.
pub fn orders_and_customers(count: usize) -> String {
    const CUSTOMERS: usize = 10_000;
    let (mut rng, mut text) = (fastrand::Rng::with_seed(4), String::new());
    for line in 0..count {
        if line < CUSTOMERS || rng.u8(..100) == 0 {
            let customer = if line < CUSTOMERS { line } else { rng.usize(..CUSTOMERS) };
            writeln!(text, "customers c{customer} name{line}")
        } else {
            let order = rng.usize(..20 * CUSTOMERS);
            let customer = if rng.u8(..10) == 0 { rng.usize(..) } else { order } % CUSTOMERS;
            writeln!(text, "orders o{order} c{customer},{}", rng.u32(1..100_000))
        }
        .expect("a string takes any text");
    }
    text
}

/// Usage by a million customers in four zones, evenly spread over March and April 2026. One event in a hundred
/// repeats an id, and one in a hundred is up to 20 days late.
pub fn usage(count: usize) -> String {
    const ZONES: [&str; 4] = ["Europe/Berlin", "America/New_York", "Asia/Tokyo", "UTC"];
    const DAY: usize = 86_400;
    let (mut rng, mut text) = (fastrand::Rng::with_seed(5), String::new());
    for line in 0..count {
        let id = if rng.u8(..100) == 0 { rng.usize(..=line) } else { line };
        let behind = if rng.u8(..100) == 0 { rng.usize(..20 * DAY) } else { 0 };
        let at = (line * 61 * DAY / count).saturating_sub(behind);
        let (month, day) = if at / DAY < 31 { (3, at / DAY + 1) } else { (4, at / DAY - 30) };
        let (hour, minute, second) = (at / 3600 % 24, at / 60 % 60, at % 60);
        let (customer, units) = (rng.usize(..1_000_000), rng.u32(1..100));
        let zone = ZONES[customer % ZONES.len()];
        writeln!(
            text,
            r#"{{"id":"e{id}","customer":"c{customer}","zone":"{zone}","at":"2026-{month:02}-{day:02}T{hour:02}:{minute:02}:{second:02}Z","units":{units}}}"#
        )
        .expect("a string takes any text");
    }
    text
}
