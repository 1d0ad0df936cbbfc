//! One process of the job.

use std::any::Any;
use std::cell::{Cell, OnceCell};
use std::future::pending;
use std::pin::pin;
use std::time::Duration;

use futures::FutureExt;
use semel_client::Client;
use tokio::time::timeout;

use super::history::Event;
use super::world::{Handles, JobTopics, World};
use crate::{App, Error, ErrorKind, Runtime};

/// What others can see of the process, and ask of it.
#[derive(Default)]
pub(super) struct Instance {
    app: OnceCell<App>,
    pub is_stopping: Cell<bool>,
}

/// A job that stops as in a crash when this is dropped.
pub(super) struct Mortal(pub App);

impl Drop for Mortal {
    fn drop(&mut self) {
        self.0.abandon().now_or_never();
    }
}

/// Builds the job anew, as a new process would, and starts it.
pub(super) async fn start(
    world: &World<'_>,
    client: &Client,
    version: usize,
) -> Result<(App, Handles), Error> {
    let (job, handles) = world.scenario.versions[version]();
    let runtime = Runtime::on(client).shards(world.place.get().shards);
    let runtime = (world.scenario.configure)(world.conditions.apply(runtime));
    let app = runtime.threads(0).start(&job).await?;
    if world.job_topics.get().is_none() {
        let topics = describe(world, &app)?;
        world.job_topics.get_or_init(|| topics);
        world.announce();
    }
    Ok((app, handles))
}

impl Instance {
    pub async fn run(&self, world: &World<'_>, client: &Client) -> Result<(), Error> {
        let (app, handles) = start(world, client, world.place.get().version).await?;
        let Mortal(app) = &Mortal(app);
        self.app.get_or_init(|| app.clone());
        // All in one task: tokio wakes the tasks that wait on one `watch` channel in a random order.
        tokio::select! {
            biased;
            stopped = app.stopped() => stopped.and_then(|()| {
                Err(Error::new(ErrorKind::Internal, "nobody asked for that, and it gave no error"))
            }),
            () = world.until(|| self.is_stopping.get().then_some(())) => stop(world, app).await,
            result = pursue_goals(world, app) => result,
            result = query(world, app, &*handles) => result,
        }
    }

    /// How many shards it runs, unless it waits for its group or for a restore.
    pub fn shards(&self) -> Option<usize> {
        let meter = &self.app.get()?.deployment().meter;
        meter.unready_phase().is_none().then(|| meter.read().standing.running)
    }
}

async fn stop(world: &World<'_>, app: &App) -> Result<(), Error> {
    let meets_faults = !world.is_calm.get();
    match app.shutdown().await {
        Err(error) if error.kind() == ErrorKind::TimedOut && meets_faults => Ok(()),
        stopped => stopped,
    }
}

async fn pursue_goals(world: &World<'_>, app: &App) -> Result<(), Error> {
    loop {
        let goal = world.until(|| world.goal.get()).await;
        let work = async { if goal.finishes { app.finish().await } else { app.drain().await } };
        if world.conditions.is_cluster() {
            sparingly(world, work).await?
        } else {
            work.await?
        }
        if world.goal.get() == Some(goal) {
            world.set(&world.goal, None);
        }
    }
}

/// Holds up a wait that polls the broker while nothing is written. Its polls would be most of a run's cost.
async fn sparingly<T>(world: &World<'_>, work: impl Future<Output = T>) -> T {
    let mut work = pin!(work);
    loop {
        if let Ok(result) = timeout(Duration::from_millis(10), &mut work).await {
            return result;
        }
        _ = timeout(Duration::from_millis(400), world.machine.activity()).await;
    }
}

/// Reads the mirrored store just when something is being written.
async fn query(world: &World<'_>, app: &App, handles: &dyn Any) -> Result<(), Error> {
    let Some((_, read)) = &world.scenario.mirror else { return pending().await };
    // A cluster reads a whole changelog for each.
    let odds = if world.conditions.is_cluster() { 40 } else { 4 };
    loop {
        world.machine.activity().await;
        if world.mischief(odds) {
            let entries = read(app, handles).await?;
            entries.into_iter().for_each(|entry| world.record(Event::Queried(entry)));
        }
    }
}

fn describe(world: &World<'_>, app: &App) -> Result<JobTopics, Error> {
    let job = app.deployment();
    if job.has_changing_topics() {
        let message = "a simulation cannot check a job with routes or patterns: test it with \
                       `TestDriver::crash_at_random`";
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    let is_read = |topic: &str| job.input_index(topic).is_some();
    if let Some(stray) = world.scenario.script.records.iter().find(|it| !is_read(&it.topic)) {
        let message = format!("the job does not read topic {}", stray.topic);
        return Err(Error::new(ErrorKind::Invalid, message));
    }
    let outputs = job.outputs.iter().chain(job.set_aside());
    let passing = job.outputs.iter().enumerate().filter(|(at, _)| job.plan.has_passing_values(*at));
    Ok(JobTopics {
        job: job.id.clone(),
        outputs: outputs.flat_map(|topic| topic.partitions.clone()).collect(),
        with_passing_values: passing.map(|(_, topic)| topic.name().into()).collect(),
    })
}
