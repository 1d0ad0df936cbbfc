//! `payments --sqlite`, under SIGKILL and with two instances at once.

use std::collections::BTreeMap;
use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::time::Duration;

use semel::sink::rusqlite::{Connection, Row};
use serde_json::{Value, json};

use crate::models::*;
use crate::running::Running;
use crate::support::*;

fn open(sandbox: &Sandbox) -> Connection {
    Connection::open(sandbox.path("db")).unwrap()
}

fn assert_exact(sandbox: &Sandbox, transfers: &str) {
    let entry = |row: &Row<'_>| {
        let [id, book, account] = [0, 1, 2].map(|column| row.get_unwrap::<_, String>(column));
        let [delta, balance] = [3, 4].map(|column| row.get_unwrap::<_, i64>(column));
        Ok(json!({"id": id, "book": book, "account": account, "delta": delta, "balance": balance}))
    };
    let (database, mut found) = (open(sandbox), BTreeMap::<String, Vec<Value>>::new());
    let mut query = database.prepare("SELECT * FROM ledger ORDER BY rowid").unwrap();
    for entry in query.query_map([], entry).unwrap().map(Result::unwrap) {
        found.entry(entry["book"].as_str().unwrap().into()).or_default().push(entry);
    }
    let model = apply_transfers(transfers).ledger;
    let [rows, entries] = [&found, &model].map(|books| books.values().flatten().count());
    assert!(found == model, "{rows} rows for {entries} entries");
}

fn start_logging(command: &mut Command) -> (Running, impl Iterator<Item = String> + use<>) {
    command.env("SEMEL_LOG", "debug").stdout(Stdio::null()).stderr(Stdio::piped());
    let mut child = Running::start(command);
    let log = BufReader::new(child.stderr.take().unwrap()).lines().map(Result::unwrap);
    (child, log)
}

#[test]
fn the_table_is_exact_after_kills() {
    let (sandbox, transfers) = (Sandbox::new(PAYMENTS), random_transfers(5, 30_000));
    sandbox.write("transfers", &transfers);
    let mut rng = fastrand::Rng::with_seed(5);
    for kill in 0..30 {
        let args = ["transfers", "--sqlite", "db", "--threads", "2", "--max-round-size", "1KiB"];
        let (mut child, mut log) = start_logging(&mut sandbox.command(&args));
        let moment = if kill % 5 == 0 { "the sink resumes" } else { "the sink stored a batch" };
        assert!(log.any(|line| line.contains(moment)), "it ended early: {:?}", child.wait());
        std::thread::sleep(Duration::from_micros(rng.u64(..8000)));
        child.kill().unwrap();
        assert!(!child.wait().unwrap().success(), "the input ran out after {kill} kills");
    }
    sandbox.run(&["transfers", "--sqlite", "db"]);
    assert_exact(&sandbox, &transfers);
}

#[test]
fn the_table_is_exact_after_two_instances_overlap() {
    let (sandbox, transfers) = (Sandbox::new(PAYMENTS), random_transfers(6, 12_000));
    let first_part = String::from_iter(transfers.split_inclusive('\n').take(100));
    sandbox.write("transfers", first_part).run(&["transfers", "--sqlite", "db"]);
    sandbox.write("transfers", &transfers).run(&["transfers"]);
    // A directory has one owner, so the second instance reads a copy of the log.
    let twin = Sandbox::new(PAYMENTS);
    let mut copy = Command::new("cp");
    assert!(
        copy.arg("-R").args([sandbox.path("data"), twin.path("data")]).status().unwrap().success()
    );

    // Neither can write until both have read the same position.
    let gate = open(&sandbox);
    gate.execute_batch("BEGIN IMMEDIATE").unwrap();
    let database = sandbox.path("db");
    let instances = [&sandbox, &twin].map(|place| {
        let args = ["--drain", "--sqlite", database.to_str().unwrap()];
        let (child, mut log) = start_logging(&mut place.command(&args));
        assert!(log.any(|line| line.contains("the sink resumes")));
        (child, std::thread::spawn(|| log.filter(|line| line.contains("stands by")).count()))
    });
    drop(gate);
    let conflicts = instances.map(|(mut child, conflicts)| {
        assert!(child.wait().unwrap().success());
        conflicts.join().unwrap()
    });
    assert_exact(&sandbox, &transfers);
    assert_ne!(conflicts, [0, 0]);
}

#[test]
fn a_refused_row_is_set_aside_and_a_refill_stores_it() {
    let (sandbox, transfers) = (Sandbox::new(PAYMENTS), random_transfers(7, 500));
    sandbox.write("transfers", "").run(&["--drain", "--sqlite", "db"]);
    let limit = "CREATE TRIGGER cap BEFORE INSERT ON ledger WHEN new.delta > 450 \
                 BEGIN SELECT raise(ABORT, 'over the limit'); END";
    open(&sandbox).execute_batch(limit).unwrap();
    sandbox.write("transfers", &transfers);
    let ended = sandbox.command(&["transfers", "--sqlite", "db"]).output().unwrap();
    let said = String::from_utf8(ended.stderr).unwrap();
    let entries = apply_transfers(&transfers).ledger.into_values().flatten();
    let (refused, kept): (Vec<_>, Vec<_>) =
        entries.partition(|it| it["delta"].as_i64() > Some(450));
    let unreadable = transfers.lines().filter(|it| serde_json::from_str::<Value>(it).is_err());
    let count = format!("{} records could not be processed", refused.len() + unreadable.count());
    assert!(
        ended.status.success() && said.contains("db: over the limit") && said.contains(&count),
        "{said}"
    );
    let rows = open(&sandbox).query_row("SELECT count(*) FROM ledger", [], |row| row.get(0));
    assert_eq!(rows, Ok(kept.len() as i64));

    let refill = "DROP TRIGGER cap; DELETE FROM ledger; DELETE FROM semel_positions";
    open(&sandbox).execute_batch(refill).unwrap();
    sandbox.run(&["transfers", "--sqlite", "db"]);
    assert_exact(&sandbox, &transfers);

    std::fs::remove_dir_all(sandbox.path("data")).unwrap();
    let error = sandbox.fail(&["transfers", "--sqlite", "db"], 1);
    assert!(error.contains("another incarnation of topic ledger"), "{error}");
    assert_exact(&sandbox, &transfers);
}

#[test]
fn a_file_that_is_no_database_is_named_and_left_alone() {
    let (sandbox, notes) = (Sandbox::new(PAYMENTS), "not a database\n".repeat(100));
    let error = sandbox.write("notes", &notes).fail(&["--drain", "--sqlite", "notes"], 1);
    assert!(error.contains("notes: file is not a database"), "{error}");
    assert_eq!(std::fs::read_to_string(sandbox.path("notes")).unwrap(), notes);
}
