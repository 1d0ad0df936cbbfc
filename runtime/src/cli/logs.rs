//! Logs on standard error, a line for each event.

use std::io::{self, Write};

use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::layer::SubscriberExt;
use tracing_subscriber::util::SubscriberInitExt;

use super::escape::escape_where;
use crate::monitor::meter::PROGRESS;
use crate::support::hidden::is_hidden;

/// What a program logs unless `SEMEL_LOG` names a level.
#[derive(Clone, Copy, Debug)]
pub enum Verbosity {
    /// One that ends by itself: warnings, and the progress of long work.
    Command,
    /// One that runs until it is stopped: also each restore, rebalance and fence.
    Service,
}

pub(super) fn start(verbosity: Verbosity) {
    let chosen = std::env::var("SEMEL_LOG").ok().and_then(|level| level.parse().ok());
    let level = chosen.unwrap_or(match verbosity {
        Verbosity::Command => LevelFilter::WARN,
        Verbosity::Service => LevelFilter::INFO,
    });
    let progress = chosen.unwrap_or(LevelFilter::INFO);
    // The libraries below are heard only when they warn, or when someone asks for a level.
    let others = chosen.unwrap_or(LevelFilter::WARN);
    let filter = Targets::new().with_default(others).with_target("semel", level);
    let lines = tracing_subscriber::fmt::layer().with_writer(|| Lines).with_target(false);
    let logs = tracing_subscriber::registry().with(lines.log_internal_errors(false));
    // The program may have a subscriber of its own.
    let _ = logs.with(filter.with_target(PROGRESS, progress)).try_init();
}

/// Gets each event in one write. An error in it may quote a record, which must not forge a line.
struct Lines;

impl Write for Lines {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        say(&String::from_utf8_lossy(event.strip_suffix(b"\n").unwrap_or(event)));
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Writes a line that may quote input to standard error, which may be closed.
pub fn say(line: &str) {
    // One write, so that a script never reads half of the line.
    let _ = io::stderr().write_all(format!("{}\n", escape_where(line, is_hidden)).as_bytes());
}
