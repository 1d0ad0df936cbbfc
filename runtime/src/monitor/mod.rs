//! What a job or a broker is doing: a [`Status`] in words, and [`Metrics`].
//!
//! A job counts its work once for each round, in its [meter](crate::monitor::meter). Everything else is found out when
//! someone asks.

// Only the console shows some of what is known here.
#![cfg_attr(not(feature = "http"), allow(dead_code))]

mod catalog;
mod command;
mod counter;
mod diagnosis;
mod disk;
mod facts;
mod groups;
#[cfg(feature = "http")]
mod http;
mod lag;
pub(crate) mod meter;
mod metrics;
mod probe;
mod replica;
mod source;
mod status;

use std::any::Any;
use std::fmt;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use semel_client::Client;
use semel_operators::engine::Topology;
use tokio::time::Instant;

#[cfg(feature = "http")]
pub use http::{HttpConfig, HttpServer};
pub use metrics::{Metric, MetricKind, Metrics, Sample};
pub use status::Status;

use crate::Error;
use crate::job::Deployment;
use crate::monitor::meter::Phase;
use facts::Facts;
use probe::{JobFacts, Prober};

/// Watches one job. Clones share it, and it does not keep the job running.
///
/// [`App::monitor`](crate::App::monitor) gives one. To watch a job while it starts and restores, give a
/// new one to [`Runtime::monitor`](crate::Runtime::monitor).
///
/// ```
/// # use semel::{Job, Runtime, Text, Topic, client::Client};
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), semel::Error> {
/// # let job = Job::new("copy");
/// # job.read(&Topic::<(), Text>::text("in")).write(&Topic::text("out"));
/// let app = Runtime::on(&Client::in_memory()).start(&job).await?;
/// assert_eq!(app.monitor().status().await.to_string(), "Running and caught up");
/// print!("{}", app.monitor().metrics().await);
/// # Ok(()) }
/// ```
#[derive(Clone, Default)]
pub struct Monitor(Arc<Watch>);

#[derive(Default)]
struct Watch {
    watched: Mutex<Watched>,
    disk: disk::Gauge,
    /// The schema registry with which the console reads records.
    registry: Mutex<Option<Arc<dyn Any + Send + Sync>>>,
    /// Why a codec is not ready to write, for as long as its caller waits.
    unprepared: Mutex<Weak<String>>,
    /// Held while the broker is asked, so that many watchers share one look.
    prober: tokio::sync::Mutex<Prober>,
}

#[derive(Clone, Default)]
struct Watched {
    /// Counts the starts, so that nothing learnt of an earlier run is kept.
    run: u64,
    job_id: Option<String>,
    phase: Phase,
    standby: Option<replica::Following>,
    failure: Option<String>,
    since: Option<Instant>,
    client: Option<Client>,
    job: Option<(Arc<Deployment>, Arc<Topology>)>,
    read_state: Option<ReadState>,
}

/// Gives a handle to query the job by, unless it has stopped.
pub(crate) type ReadState = Arc<dyn Fn() -> Option<crate::App> + Send + Sync>;

impl Monitor {
    /// One that has nothing to watch yet, and so is not ready.
    pub fn new() -> Self {
        Self::default()
    }

    /// Watches a broker by itself from now on: its topics, groups and transactions.
    #[doc(hidden)]
    pub fn watch_broker(&self, client: &Client) {
        self.restart(Watched {
            phase: Phase::Running,
            client: Some(client.clone()),
            ..Watched::default()
        });
    }

    /// Notes whether it follows a replica that another process owns.
    #[doc(hidden)]
    pub fn stand_by(&self, standby: Option<&semel_client::Standby>) {
        self.0.watched.lock().standby = standby.map(replica::Following::of);
    }

    /// Notes why the standby could not run the job, if it could not.
    pub(crate) fn standby_fails(&self, failure: Option<String>) {
        if let Some(standby) = &mut self.0.watched.lock().standby {
            standby.failure = failure;
        }
    }

    /// Lets the console show a schema registry's records as JSON.
    #[doc(hidden)]
    pub fn use_registry(&self, registry: Arc<dyn Any + Send + Sync>) {
        *self.0.registry.lock() = Some(registry);
    }

    /// The status gives this cause until the result is dropped.
    pub(crate) fn show_unprepared(&self, cause: String) -> Arc<String> {
        let cause = Arc::new(cause);
        *self.0.unprepared.lock() = Arc::downgrade(&cause);
        cause
    }

    /// Where the job or broker is in its life. It asks no broker.
    fn phase(&self) -> Phase {
        let watched = self.0.watched.lock();
        let readings = || watched.client.as_ref()?.broker_readings();
        match (watched.phase, &watched.job) {
            (Phase::Running, _) if readings().is_some_and(|it| it.failure.is_some()) => {
                Phase::Failed
            }
            (phase @ (Phase::Starting | Phase::Running), Some((job, _))) => {
                job.meter.unready_phase().unwrap_or(phase)
            }
            (phase, _) => phase,
        }
    }

    /// Whether it is running, how far behind it is, and what holds it up. This waits up to 3 seconds
    /// for the broker.
    pub async fn status(&self) -> Status {
        diagnosis::status(&self.facts().await)
    }

    /// The present value of every metric. This waits up to 3 seconds for the broker.
    pub async fn metrics(&self) -> Metrics {
        catalog::metrics(&self.facts().await)
    }

    async fn facts(&self) -> Facts {
        let asked_at = Instant::now();
        let mut prober = self.0.prober.lock().await;
        let watched = self.0.watched.lock().clone();
        let job = watched.job.clone().map(|(deployment, topology)| JobFacts {
            measured: deployment.meter.read(),
            deployment,
            topology,
        });
        let has_ended = matches!(watched.phase, Phase::Stopped | Phase::Failed);
        let probed = match watched.client.as_ref().filter(|_| !has_ended) {
            Some(client) => Some(prober.look(watched.run, client, job.as_ref(), asked_at).await),
            None => None,
        };
        let client = watched.client.as_ref();
        let trend = prober.trend.clone();
        drop(prober);
        let state_dir = job.as_ref().and_then(JobFacts::state_dir);
        let unprepared = self.0.unprepared.lock().upgrade();
        // First, since measuring the disk tells the broker whether it is still full.
        let disk = self.0.disk.read(client, state_dir).await;
        let readings = client.and_then(Client::broker_readings);
        Facts {
            unprepared,
            disk,
            address: client.and_then(Client::address),
            now_ms: client.map_or_else(crate::job::topics::now_ms, Client::now_ms),
            uptime: watched.since.map(|since| since.elapsed()).unwrap_or_default(),
            phase: self.phase(),
            standby: watched.standby,
            failure: watched.failure.or(readings.as_ref().and_then(|it| it.failure.clone())),
            job_id: watched.job_id,
            trend,
            job,
            readings,
            probed,
        }
    }

    fn restart(&self, next: Watched) {
        let mut watched = self.0.watched.lock();
        *watched = Watched { run: watched.run + 1, since: Some(Instant::now()), ..next };
    }

    /// Notes that a job starts. If the guard is dropped before the job runs, the start was given up.
    pub(crate) fn starting(&self, job_id: &str) -> Starting {
        self.restart(Watched { job_id: Some(job_id.into()), ..Watched::default() });
        Starting(self.clone())
    }

    pub(crate) fn deployed(&self, job: &Arc<Deployment>) {
        let mut watched = self.0.watched.lock();
        watched.client = Some(job.outer_client.clone());
        watched.job = Some((job.clone(), Arc::new(job.plan.topology())));
    }

    pub(crate) fn running(&self, read_state: ReadState) {
        let mut watched = self.0.watched.lock();
        (watched.phase, watched.read_state) = (Phase::Running, Some(read_state));
    }

    pub(crate) fn stopping(&self) {
        self.move_on(Phase::Running, Phase::Stopping);
    }

    pub(crate) fn ended(&self, failure: Option<&Error>) {
        let mut watched = self.0.watched.lock();
        watched.phase = if failure.is_some() { Phase::Failed } else { Phase::Stopped };
        watched.failure = failure.map(Error::to_string);
    }

    /// Notes that the job was shut down because something that runs beside it failed.
    #[cfg(feature = "cli")]
    pub(crate) fn failed(&self, cause: String) {
        let mut watched = self.0.watched.lock();
        (watched.phase, watched.failure) = (Phase::Failed, Some(cause));
    }

    fn move_on(&self, from: Phase, to: Phase) {
        let mut watched = self.0.watched.lock();
        if watched.phase == from {
            watched.phase = to;
        }
    }
}

pub(crate) struct Starting(Monitor);

impl Drop for Starting {
    fn drop(&mut self) {
        self.0.move_on(Phase::Starting, Phase::Stopped);
    }
}

impl fmt::Debug for Monitor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Monitor").field(&self.phase()).finish()
    }
}
