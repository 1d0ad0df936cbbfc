//! Results on standard output: text for people, JSON for scripts.

mod json;
mod table;

use std::io::{self, Write};

use clap::Args;
use semel::cli::process::Failure;
use serde::Serialize;

pub use json::write_json_line;
pub use table::{Cell, Table};

/// A command's result.
pub trait Report: Serialize {
    /// Whole lines, in which whatever came from outside is escaped.
    fn text(&self) -> String;
}

#[derive(Args)]
#[command(about = None, long_about = None, next_help_heading = None)]
pub struct Format {
    /// Print the result as JSON, on one line
    #[arg(long, global = true)]
    json: bool,
}

impl Format {
    pub fn print(&self, report: &impl Report) -> Result<(), Failure> {
        let mut out = Vec::new();
        match self.json {
            true => write_json_line(&mut out, report),
            false => out = report.text().into(),
        }
        Ok(print(&out)?)
    }
}

/// A closed pipe keeps its kind of error, by which it ends the command quietly.
pub fn print(bytes: &[u8]) -> io::Result<()> {
    let mut out = io::stdout().lock();
    out.write_all(bytes).and_then(|()| out.flush()).map_err(|cause| {
        io::Error::new(cause.kind(), format!("cannot write to standard output: {cause}"))
    })
}

/// "1 record", "2 records".
pub fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
