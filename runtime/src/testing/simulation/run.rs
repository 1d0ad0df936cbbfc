//! One run: work under faults, work without them, a last power cut, and the judging of what is left.

use std::cell::{Cell, OnceCell};
use std::panic::AssertUnwindSafe;
use std::time::Duration;

use fastrand::Rng;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use semel_client::NewTopic;
use semel_client::testing::machine::{Stop, Trace};
use tokio::time::timeout;

use super::backup::Saved;
use super::conditions::Conditions;
use super::history::Mirrored;
use super::nemesis::Nemesis;
use super::outcome::{Outcome, Remains};
use super::report::panic_text;
use super::roles::Role;
use super::script::FEEDER;
use super::world::{Scenario, World};
use super::{checker, instance, readers, scaler, writers};
use crate::Error;

/// How long the work may take once the faults have stopped, on the simulated clock. A user's calls may
/// sleep; Semel's own longest timeouts are a few minutes.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);
const THOROUGH_PATIENCE: Duration = Duration::from_secs(15 * 60);

pub(super) struct Run {
    pub trace: Trace,
    pub result: Result<Outcome, String>,
}

/// Has the thread's random numbers follow a seed for a while. Instances of a cluster draw their ids there.
struct SeededThread(u64);

impl SeededThread {
    fn new(seed: u64) -> Self {
        let earlier = Self(fastrand::get_seed());
        fastrand::seed(seed);
        earlier
    }
}

impl Drop for SeededThread {
    fn drop(&mut self) {
        fastrand::seed(self.0);
    }
}

impl Run {
    pub fn with_faults(scenario: &Scenario, seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        let conditions = Conditions::choose(&mut rng, scenario);
        Self::under(scenario, conditions, rng)
    }

    /// `number` seeds all that is random in a run that has no faults.
    pub fn clean(scenario: &Scenario, number: u64) -> Self {
        // The log of a replay should show the seed's run alone.
        let _silence = tracing::subscriber::set_default(tracing::subscriber::NoSubscriber::new());
        Self::under(scenario, Conditions::clean(), Rng::with_seed(number))
    }

    fn under(scenario: &Scenario, conditions: Conditions, mut rng: Rng) -> Self {
        let _thread = SeededThread::new(rng.u64(..));
        let tokio =
            tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
        let tokio = tokio.expect("a runtime without I/O or threads asks nothing of the system");
        let (trace, result) = tokio.block_on(async {
            let world = World::new(scenario, conditions, rng);
            let result = tokio::select! {
                biased;
                problem = world.until(|| world.problem.get()) => Err(problem.clone()),
                result = AssertUnwindSafe(live(&world)).catch_unwind() => {
                    result.unwrap_or_else(|panic| Err(format!("a panic: {}", panic_text(&*panic))))
                }
            };
            let trace = world.machine.report();
            let result = trace.breakage.clone().map_or(result, Err);
            (trace, result)
        });
        Self { trace, result: result.map(|remains| Outcome::new(remains, tokio)) }
    }
}

async fn live(world: &World<'_>) -> Result<Remains, String> {
    if world.conditions.is_cluster() {
        world.count(match world.conditions.has_standbys {
            true => "run as a cluster with standbys",
            false => "run as a cluster",
        });
    }
    boot(world)?;
    create_topics(world).await.map_err(|error| format!("no topic can be created: {error}"))?;
    if world.conditions.loses_disk {
        let saved = OnceCell::new();
        tokio::select! { biased; result = Box::pin(work(world)) => result?, () = Saved::keep(world, &saved) => {} }
        match saved.into_inner() {
            Some(saved) => saved.restore(world),
            None => Saved::take(world).await.restore(world),
        }
        boot(world)?;
    }
    Box::pin(work(world)).await?;

    world.machine.disown_processes();
    if !world.conditions.is_clean() {
        world.machine.stop(Stop::PowerCut);
        world.machine.clean_only_at_starts();
        boot(world)?;
    }
    let last = patiently(world, "the last start and reading", Duration::ZERO, recover(world));
    let (remains, mirrored) = last.await?.map_err(|error| format!("after the faults: {error}"))?;
    checker::check(&world.history.borrow(), &remains.logs, mirrored.as_ref())
        .map_err(|violation| violation.to_string())?;
    Ok(remains)
}

fn boot(world: &World<'_>) -> Result<(), String> {
    Nemesis { world, roles: &[] }.boot();
    world.problem.get().cloned().map_or(Ok(()), Err)
}

async fn create_topics(world: &World<'_>) -> Result<(), Error> {
    let process = world.machine.process();
    let of_writers = writers::topics().into_iter().filter(|_| world.conditions.has_bystanders);
    for topic in of_writers.chain([NewTopic::new(FEEDER)]) {
        process.client().admin().create_topic(topic).await?;
    }
    Ok(())
}

/// Goes through the script, and lets the other producers get through their tasks.
async fn work(world: &World<'_>) -> Result<(), String> {
    let nemesis = Nemesis { world, roles: &Role::cast(world) };
    let (script, is_done) = (&world.scenario.script, Cell::new(false));
    let progress = async {
        tokio::join!(biased; scaler::resize(world, nemesis.roles), script.direct(world));
        let are_done = || nemesis.roles.iter().all(|role| role.tasks_left.get() == 0);
        world.until(|| are_done().then_some(())).await;
        world.set(&is_done, true);
    };
    let supervisors: FuturesUnordered<_> =
        nemesis.roles.iter().map(|role| role.supervise(world)).collect();
    let done = || world.until(|| is_done.get().then_some(()));
    let faults_then_calm = async {
        tokio::select! { biased; () = done() => {}, () = nemesis.haunt() => {} }
        nemesis.relent();
        patiently(world, "the work", script.duration, done()).await
    };
    tokio::select! {
        biased;
        _ = async { tokio::join!(biased; progress, supervisors.count()) } => unreachable!("a supervisor never ends"),
        result = faults_then_calm => result,
    }
}

async fn recover(world: &World<'_>) -> Result<(Remains, Option<Mirrored>), Error> {
    let process = world.machine.process();
    let (app, handles) =
        instance::start(world, process.client(), world.place.get().version).await?;
    // If offsets were lost, this writes their output again. A cluster would first wait out its dead members.
    if !world.conditions.is_cluster() {
        app.drain().await?;
    }
    let logs = readers::read_logs(world, process.client()).await?;
    let mut mirrored = None;
    if let Some((topic, read)) = &world.scenario.mirror {
        mirrored = Some(Mirrored { topic: topic.clone(), entries: read(&app, &*handles).await? });
    }
    let topics = world.until(|| world.job_topics.get()).await;
    let with_passing_values = topics.with_passing_values.clone();
    Ok((Remains { app, handles, logs, with_passing_values, _process: process }, mirrored))
}

async fn patiently<T>(
    world: &World<'_>,
    what: &str,
    extra: Duration,
    work: impl Future<Output = T>,
) -> Result<T, String> {
    let patience = if world.scenario.is_thorough { THOROUGH_PATIENCE } else { PATIENCE };
    timeout(patience + extra, work).await.map_err(|_| {
        let minutes = patience.as_secs() / 60;
        let hint = world.last_error.take().map(|error| format!("; last, {error}"));
        format!(
            "no progress: {what} did not end in {minutes} simulated minutes without faults{}",
            hint.unwrap_or_default()
        )
    })
}
