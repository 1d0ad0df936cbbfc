//! `semel group`.

mod describe;
mod reset;

use clap::{Args, Subcommand};
use semel::cli::escaped;
use semel::cli::process::{Failure, say};
use serde::Serialize;

use crate::kafka::{self, Cluster, Result, groups, topics};
use crate::output::{Cell, Format, Report, Table, counted};
use crate::target::{IfMissing, Target};

#[derive(Args)]
pub struct Group {
    #[command(subcommand)]
    action: Action,
    #[command(flatten)]
    format: Format,
    #[command(flatten)]
    target: Target,
}

#[derive(Subcommand)]
enum Action {
    /// List the groups
    List,
    /// Show a group's members, offsets and lag
    Describe(describe::Describe),
    /// Move the offsets of a group that has no members
    Reset(reset::Reset),
    /// Delete a group that has no members, and its offsets
    Delete {
        /// The group
        group: String,
        /// Delete it even if it belongs to a job
        #[arg(long)]
        force: bool,
    },
}

impl Group {
    pub async fn run(self) -> Result<(), Failure> {
        let Self { action, format, target } = self;
        let target = target.unchanged_if(matches!(
            action,
            Action::List | Action::Describe(_) | Action::Reset(reset::Reset { dry_run: true, .. })
        ));
        let work = async |cluster: &Cluster| match action {
            Action::List => format.print(&list(cluster).await?),
            Action::Describe(describe) => format.print(&describe.run(cluster).await?),
            Action::Reset(reset) => format.print(&reset.run(cluster).await?),
            Action::Delete { group, force } => format.print(&delete(cluster, group, force).await?),
        };
        target.with(IfMissing::Fail, work).await
    }
}

#[derive(Serialize)]
struct Summary {
    group: String,
    state: String,
    /// Absent if this user may not describe the group.
    members: Option<usize>,
    topics: Vec<String>,
}

impl Report for Vec<Summary> {
    fn text(&self) -> String {
        let rows = self.iter().map(|Summary { group, state, members, topics }| {
            [
                Cell::text(group),
                Cell::text(state),
                Cell::number_if_any(*members),
                Cell::list(topics),
            ]
        });
        Table::new(["GROUP", "STATE", "MEMBERS", "TOPICS"], rows).to_string()
    }
}

async fn list(cluster: &Cluster) -> Result<Vec<Summary>> {
    let groups = groups::list(cluster).await?;
    if let hidden @ 1.. = groups.iter().filter(|it| it.is_hidden).count() {
        say(&format!(
            "note: the members of {} are not shown; that needs Describe on the group and on each topic that it reads",
            counted(hidden as u64, "group")
        ));
    }
    Ok(Vec::from_iter(groups.into_iter().map(|it| Summary {
        topics: it.topics().into_iter().map(String::from).collect(),
        members: (!it.is_hidden).then_some(it.members.len()),
        group: it.name,
        state: it.state,
    })))
}

#[derive(Serialize)]
struct Deleted {
    group: String,
    outcome: &'static str,
}

impl Report for Deleted {
    fn text(&self) -> String {
        format!("{}: {}\n", escaped(&self.group), self.outcome)
    }
}

async fn delete(cluster: &Cluster, group: String, force: bool) -> Result<Deleted> {
    if !force {
        refuse_job(cluster, &group).await?;
    }
    groups::delete(cluster, &group).await?;
    // A job holds its input through a second group.
    let hold = semel::internal::input_group(&group);
    if force && groups::list(cluster).await?.iter().any(|it| it.name == hold) {
        groups::delete(cluster, &hold).await?;
    }
    Ok(Deleted { group, outcome: "deleted" })
}

/// A job's offsets and its state are only right together.
async fn refuse_job(cluster: &Cluster, group: &str) -> Result<()> {
    let manifest = format!("{group}-manifest");
    match topics::list(cluster).await?.iter().any(|it| it.name == manifest) {
        true => Err(kafka::Error::new(format!(
            "{group} belongs to a job, which would apply records twice or never if its offsets \
             changed without its state; add --force to accept that"
        ))),
        false => Ok(()),
    }
}

fn no_such_group(name: &str) -> kafka::Error {
    kafka::Error::new(format!("there is no group {name}; `semel group list` shows them"))
}
