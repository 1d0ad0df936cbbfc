//! A module for each subcommand: its flags, its work and its report.

pub mod acl;
pub mod backup;
pub mod check;
pub mod completions;
pub mod consume;
pub mod dead_letters;
pub mod group;
pub mod job;
pub mod produce;
mod replica;
mod savepoints;
pub mod serve;
pub mod state;
pub mod topic;
pub mod txn;

use std::time::{SystemTime, UNIX_EPOCH};

fn key_and_value(text: &str) -> Result<(String, String), &'static str> {
    let pair = text.split_once('=').filter(|(key, _)| !key.is_empty());
    pair.map(|(key, value)| (key.into(), value.into())).ok_or("use KEY=VALUE")
}

fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}
