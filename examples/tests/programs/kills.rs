//! Kills the programs at random moments, restarts them, and compares the end with a model.
//!
//! The same harness runs the weaker guarantees, and must find what they allow. That shows that it
//! would see a fault in exactly-once.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::Stdio;
use std::time::Duration;

use serde_json::{Value, json};

use crate::models::*;
use crate::running::Running;
use crate::support::*;

const KILLS: usize = 40;
/// A kill finds a weak guarantee between its writes only some of the time, so it gets several seeds.
const SEEDS_TO_FIND_A_FAULT: u64 = 10;

/// Kills the program `KILLS` times while it has work left, lets it finish, and returns its output.
fn kill_and_finish(sandbox: &Sandbox, seed: u64, args: &[&str]) -> String {
    let mut rng = fastrand::Rng::with_seed(seed);
    for kill in 0..KILLS {
        let round_size = ["512", "1KiB", "4KiB"][rng.usize(..3)];
        let mut command =
            sandbox.command(&[args, &["--threads", "2", "--max-round-size", round_size]].concat());
        command.env("SEMEL_LOG", "debug").stdout(Stdio::null()).stderr(Stdio::piped());
        let mut child = Running::start(&mut command);

        // The first kills, and some later ones, hit start-up, loading or recovery. The rest hit rounds.
        let rounds = if kill < 6 || rng.u8(..5) == 0 { 0 } else { rng.usize(1..4) };
        let mut log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
        let commits = log.by_ref().filter(|line| line.contains("committed a round"));
        assert_eq!(commits.take(rounds).count(), rounds, "it ended early: {:?}", child.wait());
        // A commit is short beside its round, and its length depends on the disk, so it is aimed at.
        let in_commit = rounds > 0 && rng.u8(..4) > 0;
        assert!(!in_commit || log.any(|line| line.contains("committing a round")));
        let within_micros = match (rounds, in_commit) {
            (0, _) => 40_000,
            (_, false) => 3000,
            (_, true) => 250 << rng.u8(..5),
        };
        std::thread::sleep(Duration::from_micros(rng.u64(..within_micros)));
        child.kill().unwrap();
        assert!(!child.wait().unwrap().success(), "the input ran out after {kill} kills");
    }
    sandbox.run(args).0
}

/// How many effects of inputs there are beyond the model's, and how many fewer.
#[derive(Debug, Default, PartialEq)]
struct Faults {
    duplicates: u64,
    losses: u64,
}

fn compare(found: &BTreeMap<String, u64>, model: &BTreeMap<String, u64>) -> Faults {
    let excess = |a: &BTreeMap<String, u64>, b: &BTreeMap<String, u64>| {
        a.iter().map(|(key, count)| count.saturating_sub(*b.get(key).unwrap_or(&0))).sum()
    };
    Faults { duplicates: excess(found, model), losses: excess(model, found) }
}

fn word_count(seed: u64, args: &[&str]) -> Faults {
    let (sandbox, text_in) = (Sandbox::new(WORD_COUNT), random_text(seed, 40_000));
    sandbox.write("text", &text_in);
    let printed = kill_and_finish(&sandbox, seed, &[&["text"], args].concat());
    let parse = |line: &str| {
        line.split_once('\t').map(|(word, count)| (word.into(), count.parse().unwrap()))
    };
    let printed = printed.lines().map(|line| parse(line).unwrap()).collect();
    let faults = compare(&printed, &count_words(&text_in));

    if faults == Faults::default() && !args.contains(&"--guarantee") {
        let mut written = BTreeMap::new();
        for record in sandbox.records("word-counts") {
            let count: u64 = text(&record.value).parse().unwrap();
            assert!(written.insert(text(&record.key), count) < Some(count), "a count did not rise");
        }
        assert_eq!(written, printed);
    }
    faults
}

fn payments(seed: u64, args: &[&str]) -> Faults {
    let (sandbox, transfers) = (Sandbox::new(PAYMENTS), random_transfers(seed, 12_000));
    sandbox.write("transfers", &transfers);
    let printed = kill_and_finish(&sandbox, seed, &[&["transfers"], args].concat());
    let by_book = |topic| {
        let mut books = BTreeMap::<String, Vec<Value>>::new();
        for record in sandbox.records(topic) {
            books.entry(text(&record.key)).or_default().push(text(&record.value).parse().unwrap());
        }
        books
    };
    let dead_letters = sandbox.values("payments-dead-letters");
    let found =
        Books { ledger: by_book("ledger"), rejected: by_book("rejected"), dead_letters, printed };
    let model = apply_transfers(&transfers);
    assert!(args.contains(&"--guarantee") || found == model, "seed {seed}");
    compare(&outcomes(&found), &outcomes(&model))
}

/// Each input line has one outcome: a debit, a rejection or a dead letter.
fn outcomes(books: &Books) -> BTreeMap<String, u64> {
    let debits = books.ledger.values().flatten().filter(|entry| entry["delta"].as_i64() < Some(0));
    let decided = debits
        .chain(books.rejected.values().flatten())
        .map(|v| format!("{} {}", v["book"], v["id"]));
    let mut counts = BTreeMap::new();
    decided
        .chain(books.dead_letters.clone())
        .for_each(|input| *counts.entry(input).or_default() += 1);
    counts
}

const SPILLING: [&str; 2] = ["--state-memory", "64KiB"];

#[test]
fn word_count_is_exact() {
    assert_eq!(word_count(1, &[]), Faults::default());
}

#[test]
fn payments_is_exact() {
    assert_eq!(payments(2, &[]), Faults::default());
}

#[test]
fn payments_is_exact_with_its_state_on_disk() {
    assert_eq!(payments(3, &SPILLING), Faults::default());
}

#[test]
fn sessions_is_exact() {
    let (sandbox, clicks) = (Sandbox::new(SESSIONS), random_clicks(4, 16_000));
    let line = |(user, at): &(String, i64)| json!({"user": user, "at": at});
    sandbox.write("clicks", String::from_iter(clicks.iter().map(|it| format!("{}\n", line(it)))));
    let printed = kill_and_finish(&sandbox, 4, &["clicks", "--finish"]);

    let (sessions, late) = group_sessions(&clicks);
    assert!(printed == sessions, "the sessions differ from the model's");
    let found = sandbox.values("late-clicks").into_iter().map(|it| it.parse::<Value>().unwrap());
    assert!(!late.is_empty() && found.eq(late.iter().map(line)), "the late clicks differ");
}

/// The faults of the first seed that has any.
fn first_faults(program: fn(u64, &[&str]) -> Faults, guarantee: &str) -> Faults {
    let mut runs =
        (0..SEEDS_TO_FIND_A_FAULT).map(|seed| program(seed, &["--guarantee", guarantee]));
    let faults =
        runs.find(|faults| *faults != Faults::default()).expect("the harness saw no fault");
    println!("{guarantee}: {faults:?}");
    faults
}

#[test]
fn at_least_once_shows_duplicates_and_no_losses() {
    for program in [word_count, payments] {
        assert_eq!(first_faults(program, "at-least-once").losses, 0);
    }
}

#[test]
fn at_most_once_shows_losses_and_no_duplicates() {
    for program in [word_count, payments] {
        assert_eq!(first_faults(program, "at-most-once").duplicates, 0);
    }
}
