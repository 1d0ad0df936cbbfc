//! The `semel` command.

mod commands;
mod kafka;
mod output;
mod registry;
mod target;

use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use semel::cli::process::{self, Failure, Verbosity};
use tokio::runtime::Builder;

/// Serves Semel's built-in broker, and manages it or a Kafka cluster.
#[derive(Parser)]
#[command(name = "semel", version)]
#[allow(clippy::large_enum_variant, reason = "a process has one")]
enum Command {
    /// Run the built-in broker for Kafka clients
    Serve(commands::serve::Serve),
    /// Create, list, describe, change and delete topics
    Topic(commands::topic::Topic),
    /// Write lines to a topic, a record for each
    Produce(commands::produce::Produce),
    /// Print a topic's committed records
    Consume(commands::consume::Consume),
    /// See and move the offsets of consumer groups
    Group(commands::group::Group),
    /// List, add and remove ACLs, which say what users may do
    Acl(commands::acl::Acl),
    /// See and abort open transactions
    Txn(commands::txn::Txn),
    /// See what a job has stored, save it, and take it back or start it afresh
    Job(commands::job::Job),
    /// Print a job's state as JSON, whether it runs or not
    State(commands::state::State),
    /// Verify every checksum in a data directory or a replica, which may be in use
    Check(commands::check::Check),
    /// Say what mending a damaged data directory would drop, and with --force mend it
    Salvage(commands::check::Salvage),
    /// Copy a data directory, which may be in use, as it is at one instant
    Backup(commands::backup::Backup),
    /// Make a data directory from a backup or a replica
    Restore(commands::backup::Restore),
    /// See a job's dead letters, and give them back to it
    DeadLetters(commands::dead_letters::DeadLetters),
    /// Print the script that completes this command in a shell
    Completions(commands::completions::Completions),
}

impl Command {
    async fn run(self) -> Result<(), Failure> {
        match self {
            Self::Serve(serve) => serve.run().await,
            Self::Topic(topic) => topic.run().await,
            Self::Produce(produce) => produce.run().await,
            Self::Consume(consume) => consume.run().await,
            Self::Group(group) => group.run().await,
            Self::Acl(acl) => acl.run().await,
            Self::Txn(txn) => txn.run().await,
            Self::Job(job) => job.run().await,
            Self::State(state) => state.run().await,
            Self::Check(check) => check.run(),
            Self::Salvage(salvage) => salvage.run(),
            Self::Backup(backup) => backup.run(),
            Self::Restore(restore) => restore.run(),
            Self::DeadLetters(letters) => letters.run().await,
            Self::Completions(completions) => completions.run(Self::command()),
        }
    }
}

fn main() -> ExitCode {
    let command = Command::parse();
    let (tokio, verbosity) = match command {
        Command::Serve(_) => (Builder::new_multi_thread(), Verbosity::Service),
        _ => (Builder::new_current_thread(), Verbosity::Command),
    };
    process::run(tokio, verbosity, command.run())
}
