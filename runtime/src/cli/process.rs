//! Logging, signals and the exit status, which jobs share with the `semel` command.

use std::error::Error as StdError;
use std::fmt;
use std::io::{self, Write};
use std::process::ExitCode;

use tokio::runtime::Builder;

pub use super::logs::{Verbosity, say};
use crate::{Error, ErrorKind};

/// Why a program failed.
pub type Failure = Box<dyn StdError>;

pub(super) const WRONG_USAGE: u8 = 2;

/// A mistake in the arguments that their parser cannot see.
#[derive(Debug)]
pub struct WrongUsage(pub String);

impl fmt::Display for WrongUsage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl StdError for WrongUsage {}

/// Runs `main` with logs on standard error, and reports how it ended. A bare [`io::Error`] for a broken
/// pipe is taken to come from standard output, and is no failure.
pub fn run(
    mut tokio: Builder,
    verbosity: Verbosity,
    main: impl Future<Output = Result<(), Failure>>,
) -> ExitCode {
    super::logs::start(verbosity);
    let outcome = tokio.enable_all().build().map_err(Failure::from).and_then(|tokio| {
        let outcome = tokio.block_on(async {
            survive_file_size_limit();
            main.await
        });
        // Opening a named pipe may still be blocking one of its threads.
        tokio.shutdown_background();
        outcome
    });
    let Err(error) = outcome else { return ExitCode::SUCCESS };
    if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe) {
        return ExitCode::SUCCESS;
    }
    say(&format!("error: {error}"));
    let invalid = error.downcast_ref::<Error>().is_some_and(|e| e.kind() == ErrorKind::Invalid);
    if invalid || error.is::<WrongUsage>() {
        ExitCode::from(WRONG_USAGE)
    } else {
        ExitCode::FAILURE
    }
}

/// Past `ulimit -f` a write then fails as on a full disk, where the signal would kill the process.
fn survive_file_size_limit() {
    #[cfg(unix)]
    drop(tokio::signal::unix::signal(tokio::signal::unix::SignalKind::from_raw(libc::SIGXFSZ)));
}

/// Prints what a flag asks for in place of running, and exits.
pub(super) fn print_and_exit(what: &str, text: &str) -> ! {
    match io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            say(&format!("error: cannot print {what}: {error}"));
            std::process::exit(1)
        }
        _ => std::process::exit(0),
    }
}

/// Ends at SIGINT or SIGTERM. Starts listening at once, so that no signal is missed before the future
/// is first polled.
#[cfg(unix)]
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    use tokio::signal::unix::{SignalKind, signal};
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    Ok(async move {
        tokio::select! {
            _ = interrupt.recv() => {}
            _ = terminate.recv() => {}
        }
    })
}

/// As on Unix, for Ctrl-C.
#[cfg(windows)]
pub fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
