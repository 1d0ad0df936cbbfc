//! `semel completions`.

use clap::{Args, Command};
use clap_complete::Shell;
use semel::cli::process::Failure;

use crate::output::print;

#[derive(Args)]
pub struct Completions {
    /// The shell
    shell: Shell,
}

impl Completions {
    pub fn run(self, mut semel: Command) -> Result<(), Failure> {
        // The generator panics if it cannot write, so it is kept from standard output.
        let mut script = Vec::new();
        clap_complete::generate(self.shell, &mut semel, "semel", &mut script);
        Ok(print(&script)?)
    }
}
