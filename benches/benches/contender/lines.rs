//! Reads the lines of an input.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::path::Path;

use serde::Deserialize;

pub fn of(file: &Path) -> impl Iterator<Item = String> {
    BufReader::with_capacity(1 << 20, File::open(file).unwrap()).lines().map(Result::unwrap)
}

#[derive(Deserialize)]
pub struct Transfer<'a> {
    pub id: &'a str,
    pub book: &'a str,
    pub from: &'a str,
    pub to: &'a str,
    pub cents: i64,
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
