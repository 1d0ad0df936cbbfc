use std::process::ExitCode;

use futures::future::join_all;
use semel_operators::Job;

use super::Program;
use crate::cli::JobArgs;
use crate::cli::disk::until_room;
use crate::cli::process::{self, Failure, Verbosity, WrongUsage, say, stop_signal};
use crate::cli::sources::Sources;
use crate::source::files::Load;
use crate::{App, Service};

/// Runs several jobs as one program. Get one from [`JobArgs::service`].
///
/// It behaves as a [`Program`] does. A job that fails is reported at once and the others go on; the exit
/// status is then 1 when the program ends. It ends by itself when no job is left.
#[derive(Debug)]
#[must_use = "a program does nothing until it is run"]
pub struct ServiceProgram {
    args: JobArgs,
    name: String,
    programs: Vec<Program>,
}

impl ServiceProgram {
    pub(in crate::cli) fn new(args: JobArgs, name: &str) -> Self {
        Self { args, name: name.into(), programs: Vec::new() }
    }

    /// Adds a job.
    pub fn job(self, job: &Job) -> Self {
        self.job_with(job, |program| program)
    }

    /// Adds a job, and lets `add` give it files to load and sinks.
    pub fn job_with(mut self, job: &Job, add: impl FnOnce(Program) -> Program) -> Self {
        self.programs.push(add(self.args.part_of_service(&self.name, job)));
        self
    }

    /// Runs the jobs on a tokio runtime of their own.
    pub fn run(self) -> ExitCode {
        let verbosity = if self.has_end() { Verbosity::Command } else { Verbosity::Service };
        let tokio = tokio::runtime::Builder::new_current_thread();
        process::run(tokio, verbosity, self.run_until_signal())
    }

    fn files(&self) -> impl Iterator<Item = &Load> {
        self.programs.iter().flat_map(|program| &program.files)
    }

    fn has_end(&self) -> bool {
        self.programs.iter().any(|program| program.drains || program.sources.drops_slots)
            || (self.files().next().is_some() && !self.programs.iter().any(Program::follows))
    }

    async fn run_until_signal(mut self) -> Result<(), Failure> {
        let jobs = Vec::from_iter(self.programs.iter().map(|program| program.job.clone()));
        let jobs = Vec::from_iter(&jobs);
        let runtime = self.args.service_runtime(&self.name, &jobs)?;
        if let Some(first) = self.programs.first() {
            first.kafka.exit_if_printing(|| self.programs.iter().map(Program::setup).collect());
            Sources::check_flags(self.programs.iter().map(|program| &program.sources))?;
        }
        self.files().try_for_each(Load::check)?;
        let has_end = self.has_end();
        if has_end && self.files().any(Load::follows) {
            let cause = "--follow never ends, so it cannot go with --drain or --finish";
            return Err(WrongUsage(cause.into()).into());
        }
        let mut signal = std::pin::pin!(stop_signal()?);
        let service = tokio::select! {
            service = until_room(!has_end, async || runtime.clone().start_all(&jobs).await) => service?,
            () = &mut signal => return Ok(()),
        };
        #[cfg(feature = "listen")]
        if let Some(address) = service.listen_addr() {
            say(&format!("listening on {address}"));
        }
        let failed = Failed::default();
        let work = async {
            if has_end {
                return self.work_in_turn(&service, &failed).await;
            }
            let each = self.programs.iter_mut().zip(service.apps());
            join_all(each.map(|(program, app)| keep_working(program, app, &failed))).await;
            Ok(())
        };
        let worked = tokio::select! { biased; () = signal => Ok(()), worked = work => worked };
        let stopped = service.shutdown().await;
        match &failed.take()[..] {
            [] => Ok(worked.and(stopped)?),
            [job] => Err(format!("job `{job}` has failed").into()),
            jobs => Err(format!("jobs `{}` have failed", jobs.join("`, `")).into()),
        }
    }

    /// Each job has all its input by its turn, so `--finish` closes no window early.
    async fn work_in_turn(
        &mut self,
        service: &Service,
        failed: &Failed,
    ) -> Result<(), crate::Error> {
        let (flow, mut incomplete) = (service.flow(), Vec::new());
        // Jobs that feed each other have no turn, and are finished once all have their files.
        let finishes_last = flow.has_loop() && self.programs.iter().any(|it| it.finishes);
        for &job in flow.order() {
            let (program, app) = (&mut self.programs[job], &service.apps()[job]);
            program.drains = true;
            program.finishes &= !finishes_last && !flow.follows_any(job, &incomplete);
            if let Err(error) = work(program, app).await {
                give_up(app, &error, failed).await;
                incomplete.push(job);
            }
        }
        match flow.has_loop() && incomplete.is_empty() {
            true if finishes_last => service.finish().await,
            true => service.drain().await,
            false => Ok(()),
        }
    }
}

/// The ids of the jobs whose failure has been reported.
type Failed = std::cell::RefCell<Vec<String>>;

async fn work(program: &mut Program, app: &App) -> Result<(), Failure> {
    tokio::select! {
        biased;
        worked = program.work(app, async |_, _| Ok(())) => worked,
        stopped = app.stopped() => Ok(stopped?),
    }
}

/// Ends when the job has stopped.
async fn keep_working(program: &mut Program, app: &App, failed: &Failed) {
    let ended = async {
        work(program, app).await?;
        Ok::<_, Failure>(app.stopped().await?)
    };
    if let Err(error) = ended.await {
        give_up(app, &error, failed).await;
    }
}

/// A job whose files or sinks have failed stops too, so that the console shows it.
async fn give_up(app: &App, error: &Failure, failed: &Failed) {
    say(&format!("error: job `{}`: {error}", app.job_id()));
    failed.borrow_mut().push(app.job_id().into());
    if app.shutdown().await.is_ok() {
        app.monitor().failed(error.to_string());
    }
}
