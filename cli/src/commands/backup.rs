//! `semel backup` and `semel restore`: verified copies of a data directory.

use std::path::{Path, PathBuf};

use clap::Args;
use semel::cli::escaped;
use semel::cli::process::Failure;
use semel_broker::maintenance::Directory;
use serde::Serialize;

use super::replica;
use crate::output::{Format, Report, counted};
use crate::target::usage;

#[derive(Args)]
pub struct Backup {
    /// A new or empty directory for the copy
    to: PathBuf,

    /// The directory to copy, whose program may go on running
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,

    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Restore {
    /// A backup, or a replica's URL; it is verified and stays as it is
    from: PathBuf,

    /// Leave out a replica's commits after this time, such as 2026-03-31T22:30:00Z
    #[arg(long, value_name = "TIME", value_parser = replica::time)]
    at: Option<i64>,

    /// A new or empty directory for the data
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,

    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Copied {
    from: String,
    to: String,
    bytes: u64,
}

impl Backup {
    pub fn run(self) -> Result<(), Failure> {
        self.format.print(&copy(&self.data_dir, &self.to)?)
    }
}

impl Restore {
    pub fn run(self) -> Result<(), Failure> {
        match (self.from.to_str().filter(|from| from.contains("://")), self.at) {
            (Some(url), at_ms) => self.format.print(&replica::restore(url, &self.data_dir, at_ms)?),
            (None, Some(_)) => Err(usage("--at needs a replica's URL: a backup holds one instant")),
            (None, None) => self.format.print(&copy(&self.from, &self.data_dir)?),
        }
    }
}

fn copy(from: &Path, to: &Path) -> Result<Copied, Failure> {
    let bytes = Directory::find(from)?.copy_to(&Directory::create(to)?)?;
    Ok(Copied { from: from.display().to_string(), to: to.display().to_string(), bytes })
}

impl Report for Copied {
    fn text(&self) -> String {
        let (from, to) = (escaped(&self.from), escaped(&self.to));
        format!("verified and copied {} of logs from {from} to {to}\n", counted(self.bytes, "byte"))
    }
}
