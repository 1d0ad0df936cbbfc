//! The `semel` command.

mod commands;

use std::process::ExitCode;

use clap::Parser;
use semel::cli::process;
use tokio::runtime::Builder;

/// Serves Semel's built-in broker, and manages it or a Kafka cluster.
#[derive(Parser)]
#[command(name = "semel", version)]
enum Command {
    /// Run the built-in broker for Kafka clients
    Serve(commands::serve::Serve),
}

fn main() -> ExitCode {
    let Command::Serve(serve) = Command::parse();
    process::run(Builder::new_multi_thread(), serve.run())
}
