use std::borrow::Cow;
use std::error::Error as StdError;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use semel_operators::engine::TopicSpec;
use semel_operators::{Job, Topic};
use tracing::level_filters::LevelFilter;

use crate::{App, Error, ErrorKind, FileSource, Runtime};

type Failure = Box<dyn StdError>;

const WRONG_USAGE: u8 = 2;

/// Runs a job as a whole program. Get one from [`JobArgs::program`](super::JobArgs::program).
///
/// With files, `--drain` or `--finish` it processes all input and exits; otherwise it runs until SIGINT
/// or SIGTERM. The exit status is 0 then, 2 for a setting that is not valid, and 1 for any other error.
/// Logs go to standard error, at the level in `SEMEL_LOG`; the default is `warn`.
#[derive(Debug)]
#[must_use = "a program does nothing until it is run"]
pub struct Program {
    runtime: Runtime,
    job: Job,
    drains: bool,
    files: Vec<(TopicSpec, FileSource)>,
}

impl Program {
    pub(super) fn new(runtime: Runtime, job: Job, drains: bool) -> Self {
        Self { runtime, job, drains, files: Vec::new() }
    }

    /// Loads files into a topic, one after the other, once the job has started.
    pub fn load<K: 'static, V: 'static>(
        mut self,
        topic: &Topic<K, V>,
        files: impl IntoIterator<Item = FileSource>,
    ) -> Self {
        self.files
            .extend(files.into_iter().map(|file| (topic.spec().clone(), file.show_progress())));
        self
    }

    /// Runs the job on a tokio runtime of its own.
    pub fn run(self) -> ExitCode {
        self.run_and_report(async |_, _| Ok(()))
    }

    /// As [`run`](Self::run), and once the input is drained lets `report` write to standard output.
    pub fn run_and_report(
        self,
        report: impl AsyncFnOnce(&App, &mut dyn Write) -> Result<(), Box<dyn StdError>>,
    ) -> ExitCode {
        let level = std::env::var("SEMEL_LOG").ok().and_then(|level| level.parse().ok());
        let logs = tracing_subscriber::fmt().with_writer(io::stderr).with_target(false);
        // The program may have a subscriber of its own.
        let _ = logs
            .log_internal_errors(false)
            .with_max_level(level.unwrap_or(LevelFilter::WARN))
            .try_init();

        let tokio = tokio::runtime::Builder::new_current_thread().enable_all().build();
        let outcome = tokio.map_err(Failure::from).and_then(|tokio| {
            let outcome = tokio.block_on(self.run_until_signal(report));
            // Opening a named pipe may still be blocking one of its threads.
            tokio.shutdown_background();
            outcome
        });
        let Err(error) = outcome else { return ExitCode::SUCCESS };
        if error.downcast_ref::<io::Error>().is_some_and(|e| e.kind() == io::ErrorKind::BrokenPipe)
        {
            return ExitCode::SUCCESS;
        }
        say(&format!("error: {error}"));
        match error.downcast_ref::<Error>().map(Error::kind) {
            Some(ErrorKind::Invalid) => ExitCode::from(WRONG_USAGE),
            _ => ExitCode::FAILURE,
        }
    }

    async fn run_until_signal(
        self,
        report: impl AsyncFnOnce(&App, &mut dyn Write) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.files.iter().try_for_each(|(_, file)| file.check())?;
        let mut signal = std::pin::pin!(stop_signal()?);
        let app = tokio::select! {
            app = self.runtime.clone().start(&self.job) => app?,
            () = &mut signal => return Ok(()),
        };
        let worked = tokio::select! {
            biased;
            () = signal => Ok(()),
            worked = self.work(&app, report) => worked,
            stopped = app.stopped() => stopped.map_err(Failure::from),
        };
        app.shutdown().await?;
        worked
    }

    async fn work(
        &self,
        app: &App,
        report: impl AsyncFnOnce(&App, &mut dyn Write) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if !self.drains && self.files.is_empty() {
            return std::future::pending().await;
        }
        for (topic, file) in &self.files {
            app.load_into(topic, file.clone()).await?;
        }
        app.drain().await?;
        let topic = format!("topic {}-dead-letters", app.job_id());
        match app.count_dead_letters().await? {
            0 => {}
            1 => say(&format!("1 record could not be processed; it is in {topic}")),
            count => say(&format!("{count} records could not be processed; they are in {topic}")),
        }
        let mut out = BufWriter::new(io::stdout());
        report(app, &mut out).await?;
        Ok(out.flush()?)
    }
}

/// Writes a line that may quote input to standard error, which may be closed.
fn say(line: &str) {
    let _ = writeln!(io::stderr(), "{}", escape_where(line, char::is_control));
}

/// Text for one field of a line of output: tabs, line ends, other control characters and backslashes
/// are written as escapes, so that data cannot forge a field or a line, or drive the terminal.
///
/// ```
/// assert_eq!(semel::cli::escaped("a\tb\\"), r"a\tb\\");
/// ```
pub fn escaped(text: &str) -> Cow<'_, str> {
    escape_where(text, |c| c.is_control() || c == '\\')
}

fn escape_where(text: &str, special: fn(char) -> bool) -> Cow<'_, str> {
    if !text.contains(special) {
        return text.into();
    }
    text.chars()
        .map(|c| if special(c) { c.escape_default().to_string() } else { c.into() })
        .collect()
}

/// Starts listening at once, so that no signal is missed before the future is first polled.
#[cfg(unix)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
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

#[cfg(windows)]
fn stop_signal() -> io::Result<impl Future<Output = ()>> {
    let mut interrupt = tokio::signal::windows::ctrl_c()?;
    Ok(async move {
        interrupt.recv().await;
    })
}
