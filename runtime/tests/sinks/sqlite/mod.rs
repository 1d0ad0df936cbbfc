mod faults;
mod tables;
mod whole;

use std::path::{Path, PathBuf};

use semel::sink::rusqlite::Connection;
use semel::sink::rusqlite::types::Value;

/// A database whose readers do not wait for its writer.
struct File {
    path: PathBuf,
    _directory: tempfile::TempDir,
}

impl File {
    fn new(setup: &str) -> Self {
        let directory = tempfile::tempdir().unwrap();
        let file = Self { path: directory.path().join("db"), _directory: directory };
        file.run(&format!("PRAGMA journal_mode = WAL; {setup}"));
        file
    }

    fn run(&self, statements: &str) {
        Connection::open(&self.path).unwrap().execute_batch(statements).unwrap();
    }

    fn rows(&self, query: &str) -> Vec<String> {
        rows(&self.path, query)
    }
}

/// What is committed, with `|` between a row's cells.
fn rows(path: &Path, query: &str) -> Vec<String> {
    let connection = Connection::open(path).unwrap();
    let mut query = connection.prepare(query).unwrap();
    let width = query.column_count();
    let show = |value| match value {
        Value::Null => "null".into(),
        Value::Integer(number) => number.to_string(),
        Value::Real(number) => format!("{number:?}"),
        Value::Text(text) => text,
        Value::Blob(bytes) => format!("{bytes:?}"),
    };
    let rows = query.query_map([], |row| {
        Ok(Vec::from_iter((0..width).map(|at| show(row.get_unwrap(at)))).join("|"))
    });
    rows.unwrap().map(Result::unwrap).collect()
}
