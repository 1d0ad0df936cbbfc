//! `semel check` and `semel salvage`: finding damage, and dropping what it has destroyed.

use std::fmt::Write;
use std::path::PathBuf;

use clap::Args;
use semel::cli::escaped;
use semel::cli::process::Failure;
use semel_broker::maintenance::{Checked, Directory, Finding, Loss};
use serde::Serialize;

use crate::output::{Format, Report, counted};

#[derive(Args)]
pub struct Check {
    /// The directory to read, whose program may go on running
    #[arg(long, value_name = "DIR", required_unless_present = "replica")]
    data_dir: Option<PathBuf>,

    /// Read this replica instead, and verify that a restore of its last commit would work
    #[arg(long, value_name = "URL", conflicts_with = "data_dir")]
    replica: Option<String>,

    #[command(flatten)]
    format: Format,
}

#[derive(Args)]
pub struct Salvage {
    /// The damaged directory, which no running program may hold
    #[arg(long, value_name = "DIR")]
    data_dir: PathBuf,

    /// Drop it. Without this nothing is changed
    #[arg(long)]
    force: bool,

    #[command(flatten)]
    format: Format,
}

#[derive(Serialize)]
struct Verdict {
    segments: u64,
    bytes: u64,
    damage: Vec<Place>,
    is_salvaged: bool,
    /// Where a salvage has put the damaged files.
    set_aside_in: Option<String>,
}

#[derive(Serialize)]
struct Place {
    file: String,
    position: u64,
    reason: String,
    loss: String,
    records: Option<Records>,
}

#[derive(Serialize)]
struct Records {
    topic: String,
    partition: i32,
    start: i64,
    end: i64,
}

impl Check {
    pub fn run(self) -> Result<(), Failure> {
        if let Some(url) = &self.replica {
            return self.format.print(&super::replica::check(url)?);
        }
        let checked = Directory::find(self.data_dir.unwrap_or_default())?.check()?;
        self.format.print(&Verdict::of(&checked))?;
        let Some(first) = checked.findings.iter().min_by_key(|it| it.loss == Loss::Cache) else {
            return Ok(());
        };
        let advice = match first.loss {
            Loss::Cache => "Nothing is lost, but unless the power was cut, suspect the disk",
            _ => "Restore a backup, or see `semel salvage`",
        };
        Err(format!("{}. {advice}", first.damage).into())
    }
}

impl Salvage {
    pub fn run(self) -> Result<(), Failure> {
        let directory = Directory::find(&self.data_dir)?;
        if self.force {
            let (checked, aside) = directory.salvage()?;
            let set_aside_in = aside.map(|name| self.data_dir.join(name).display().to_string());
            let is_salvaged = !checked.findings.is_empty();
            return self.format.print(&Verdict {
                is_salvaged,
                set_aside_in,
                ..Verdict::of(&checked)
            });
        }
        let checked = directory.check()?;
        self.format.print(&Verdict::of(&checked))?;
        match checked.findings.is_empty() {
            true => Ok(()),
            false => Err("nothing was changed; to drop what is listed, add --force".into()),
        }
    }
}

impl Verdict {
    fn of(&Checked { segments, bytes, ref findings, .. }: &Checked) -> Self {
        let damage = findings.iter().map(Place::of).collect();
        Self { segments, bytes, damage, is_salvaged: false, set_aside_in: None }
    }
}

impl Place {
    fn of(Finding { damage, loss, .. }: &Finding) -> Self {
        let records = match loss {
            Loss::Records { partition, offsets, .. } => Some(Records {
                topic: partition.topic.to_string(),
                partition: partition.partition,
                start: offsets.start,
                end: offsets.end,
            }),
            _ => None,
        };
        let (file, reason) = (damage.path.display().to_string(), damage.reason.clone());
        Self { file, position: damage.position, reason, loss: in_words(loss), records }
    }
}

fn in_words(loss: &Loss) -> String {
    const GOES_BACK: &str = "every topic goes back to one earlier instant";
    match loss {
        Loss::Cache => "nothing: the file is a cache, and is rebuilt".into(),
        Loss::Spared => "nothing: the file has a copy".into(),
        Loss::Commits { at_least: 0 } => format!("all since the last checkpoint: {GOES_BACK}"),
        Loss::Commits { at_least } => {
            format!("the last {} or more, whole: {GOES_BACK}", counted(*at_least as u64, "commit"))
        }
        Loss::Records { partition, offsets, and_open_transactions } => {
            let mut words =
                format!("offsets {} to {} of {partition}", offsets.start, offsets.end - 1);
            if *and_open_transactions {
                words += ", and the transactions that were open there";
            }
            if let Some((job, _)) = partition.topic.split_once("-changelog.") {
                let _ = write!(words, ": the state of job `{job}` is wrong until the job is reset");
            }
            words
        }
    }
}

impl Report for Verdict {
    fn text(&self) -> String {
        let verb = if self.is_salvaged { "dropped" } else { "a salvage would drop" };
        let mut text = String::new();
        for Place { file, position, reason, loss, .. } in &self.damage {
            let (file, reason, loss) = (escaped(file), escaped(reason), escaped(loss));
            let _ =
                writeln!(text, "{file} is damaged at byte {position}: {reason}\n  {verb} {loss}");
        }
        let (segments, bytes) = (counted(self.segments, "segment"), counted(self.bytes, "byte"));
        let _ = match self.damage.len() as u64 {
            0 => writeln!(text, "read {segments} of {bytes}, and found no damage"),
            count => {
                writeln!(text, "read {segments} of {bytes}, and found {}", counted(count, "fault"))
            }
        };
        if let Some(dir) = &self.set_aside_in {
            let _ = writeln!(text, "the damaged files are kept in {}", escaped(dir));
        }
        text
    }
}
