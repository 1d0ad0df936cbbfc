pub(super) mod service;

use std::error::Error as StdError;
use std::io::{self, BufWriter, Write};
use std::process::ExitCode;

use semel_operators::{Job, Topic};

use super::JobArgs;
use super::disk::until_room;
use super::kafka::KafkaArgs;
use super::process::{self, Failure, Verbosity, say, stop_signal};
use super::sources::Sources;
use crate::sink::{Planned, Sink};
use crate::source::files::Load;
use crate::{App, FileSource, Runtime, Setup};

/// Runs a job as a whole program. Get one from [`JobArgs::program`](super::JobArgs::program).
///
/// With files, `--drain` or `--finish` it processes all input and exits; otherwise it runs until SIGINT
/// or SIGTERM. The exit status is 0 then, 2 for a setting that is not valid, and 1 for any other error.
/// Logs go to standard error, at the level in `SEMEL_LOG`; the default is `info` while it runs
/// until stopped, and else `warn`.
#[derive(Debug)]
#[must_use = "a program does nothing until it is run"]
pub struct Program {
    runtime: Runtime,
    job: Job,
    drains: bool,
    finishes: bool,
    sinks: Vec<Planned>,
    files: Vec<Load>,
    sources: Sources,
    kafka: KafkaArgs,
}

impl Program {
    pub(super) fn new(runtime: Runtime, job: Job, args: &JobArgs) -> Self {
        Self {
            runtime,
            job,
            drains: args.drain || args.finish,
            finishes: args.finish,
            sources: Sources::new(args),
            kafka: args.kafka.clone(),
            sinks: Vec::new(),
            files: Vec::new(),
        }
    }

    /// Loads files into a topic, one after the other, once the job has started. Those that are
    /// followed come last, side by side, and keep the program running.
    pub fn load<K: 'static, V: 'static>(
        mut self,
        topic: &Topic<K, V>,
        files: impl IntoIterator<Item = FileSource<V>>,
    ) -> Self {
        self.files.extend(files.into_iter().map(|file| file.show_progress().bind(topic)));
        self
    }

    /// Follows tables of PostgreSQL while the job runs, as [`App::capture`] does. With `--drain` or
    /// `--finish` it reads what the database had committed at the start, as [`App::catch_up`] does.
    #[cfg(feature = "postgres")]
    pub fn source(mut self, source: crate::source::Postgres) -> Self {
        self.sources.all.push(source);
        self
    }

    /// Copies a topic to a sink while the job runs, as [`App::sink`] does.
    pub fn sink<K: Send + 'static, V: Send + 'static>(
        mut self,
        name: &str,
        topic: &Topic<K, V>,
        sink: impl Sink<K, V>,
    ) -> Self {
        self.sinks.push(Planned::new(name, topic, sink));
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
        self.kafka.exit_if_printing(|| Ok(vec![self.setup()?]));
        let has_end = self.drains || (!self.files.is_empty() && !self.follows());
        let verbosity = if has_end { Verbosity::Command } else { Verbosity::Service };
        let tokio = tokio::runtime::Builder::new_current_thread();
        process::run(tokio, verbosity, self.run_until_signal(report))
    }

    fn setup(&self) -> Result<Setup, crate::Error> {
        self.sources.complete(self.runtime.setup(&self.job)?)
    }

    fn follows(&self) -> bool {
        !self.sources.is_empty() || self.files.iter().any(Load::follows)
    }

    async fn run_until_signal(
        mut self,
        report: impl AsyncFnOnce(&App, &mut dyn Write) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        self.files.iter().try_for_each(Load::check)?;
        if self.drains && self.files.iter().any(Load::follows) {
            let cause = "--follow never ends, so it cannot go with --drain or --finish";
            return Err(process::WrongUsage(cause.into()).into());
        }
        Sources::check_flags([&self.sources])?;
        let mut signal = std::pin::pin!(stop_signal()?);
        let runs_on = !self.drains && self.files.iter().all(Load::follows);
        let app = tokio::select! {
            app = until_room(runs_on, async || self.runtime.clone().start(&self.job).await) => app?,
            () = &mut signal => return Ok(()),
        };
        #[cfg(feature = "listen")]
        if let Some(address) = app.listen_addr() {
            say(&format!("listening on {address}"));
        }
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
        &mut self,
        app: &App,
        report: impl AsyncFnOnce(&App, &mut dyn Write) -> Result<(), Failure>,
    ) -> Result<(), Failure> {
        if self.sources.drops_slots {
            return Ok(self.sources.run(app, false).await?);
        }
        app.start_sinks(std::mem::take(&mut self.sinks)).await?;
        tokio::try_join!(self.load_files(app), self.sources.run(app, self.drains))?;
        if !self.drains && self.files.is_empty() {
            return std::future::pending().await;
        }
        if self.finishes {
            app.finish().await?
        } else {
            app.drain().await?
        }
        for waiting in app.waiting() {
            say(&format!("{waiting}. If no more input is to come, run again with --finish"));
        }
        app.lateness().await?.inspect(|lateness| say(lateness));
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

    async fn load_files(&self, app: &App) -> Result<(), crate::Error> {
        for load in self.files.iter().filter(|load| !load.follows()) {
            app.run_load(load.clone()).await?;
        }
        let followed = self.files.iter().filter(|load| load.follows());
        let follow =
            async |load: &Load| until_room(true, async || app.run_load(load.clone()).await).await;
        futures::future::try_join_all(followed.map(follow)).await.map(drop)
    }
}
