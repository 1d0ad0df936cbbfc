//! What `semel restore` and `semel check` do with a replica.

use std::path::Path;
use std::time::{Duration, UNIX_EPOCH};

use semel::cli::escaped;
use semel::cli::process::Failure;
use semel_broker::maintenance::Directory;
use semel_broker::replica::{ReplicaConfig, Restorable};
use serde::Serialize;

use crate::output::{Report, counted};
use crate::target::usage;

#[derive(Serialize)]
pub struct Restored {
    from: String,
    to: String,
    last_commit: String,
}

#[derive(Serialize)]
pub struct Proven {
    earliest: String,
    last_commit: String,
    base_bytes: u64,
    commits: u64,
}

pub fn restore(url: &str, to: &Path, at_ms: Option<i64>) -> Result<Restored, Failure> {
    let replica = open(url)?;
    let last_ms = Directory::create(to)?.restore_from(&replica, at_ms)?;
    Ok(Restored { from: url.into(), to: to.display().to_string(), last_commit: moment(last_ms) })
}

pub fn check(url: &str) -> Result<Proven, Failure> {
    let Restorable { from_ms, until_ms, base_bytes, commits, .. } = open(url)?.check()?;
    Ok(Proven { earliest: moment(from_ms), last_commit: moment(until_ms), base_bytes, commits })
}

fn open(url: &str) -> Result<ReplicaConfig, Failure> {
    ReplicaConfig::new(url).map_err(|error| usage(error.to_string()))
}

/// Parses `--at` into milliseconds since the Unix epoch.
pub fn time(text: &str) -> Result<i64, &'static str> {
    let since_epoch = || humantime::parse_rfc3339(text).ok()?.duration_since(UNIX_EPOCH).ok();
    let ms = since_epoch().and_then(|it| i64::try_from(it.as_millis()).ok());
    ms.ok_or("use a time in UTC, such as 2026-03-31T22:30:00Z or 2026-03-31T22:30:00.250Z")
}

/// RFC 3339 ends with the year 9999.
fn moment(ms: i64) -> String {
    let since_epoch = Duration::from_millis(ms.clamp(0, 253_402_300_799_999) as u64);
    humantime::format_rfc3339_millis(UNIX_EPOCH + since_epoch).to_string()
}

impl Report for Restored {
    fn text(&self) -> String {
        let (from, to) = (escaped(&self.from), escaped(&self.to));
        format!("restored {from} to {to}, up to its commit of {}\n", self.last_commit)
    }
}

impl Report for Proven {
    fn text(&self) -> String {
        let (base, commits) = (counted(self.base_bytes, "byte"), counted(self.commits, "commit"));
        format!(
            "read a base of {base} and {commits} after it, and found no damage\n\
             the history goes from {} to {}\n",
            self.earliest, self.last_commit
        )
    }
}
