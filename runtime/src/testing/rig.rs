//! A job and its broker in memory, which can lose power together.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use semel_client::testing::{in_memory, power_cut};
use semel_client::{Client, FetchedBatch, Offsets};
use semel_operators::{Job, StepError, engine};

use crate::job::topics::{committed_from_start, read_batches};
use crate::support::POLL_INTERVAL;
use crate::{App, Error, ErrorKind, Runtime};

/// On the test's clock, which jumps ahead whenever everything waits.
const PATIENCE: Duration = Duration::from_secs(24 * 3600);
const MAX_RANDOM_CRASHES: u32 = 3;

pub(super) type Configure = Box<dyn Fn(Runtime) -> Runtime>;

/// Waits for a codec's schema registry, on the real clock so that the test's stands still.
pub(super) fn answered<T>(attempt: impl Fn() -> Result<T, StepError>) -> Result<T, StepError> {
    loop {
        match attempt() {
            Err(error) if engine::is_waiting(&error) => std::thread::sleep(POLL_INTERVAL),
            outcome => return outcome,
        }
    }
}

/// A registry that is down fails the test, where a job would wait for it without end.
pub(super) fn prepare(
    topic: &str,
    attempt: impl Fn() -> Result<(), StepError>,
) -> Result<(), Error> {
    let failure = |error| Error::new(ErrorKind::Step, format!("cannot write to {topic}: {error}"));
    answered(attempt).map_err(failure)
}

pub(super) struct Rig {
    pub job: Job,
    configure: Configure,
    pub client: Client,
    app: Option<App>,
    /// Picks the moments of crashes, if the test wants any.
    pub crashes: Option<fastrand::Rng>,
    /// What the job has written and the test has not read, by topic, in the order of its committing.
    pub unread: BTreeMap<String, Vec<FetchedBatch>>,
    /// Those of the routes that it has had.
    pub prefixes: BTreeSet<String>,
    collected: Offsets,
}

impl Rig {
    pub fn new(job: Job, configure: Configure) -> Self {
        let (unread, prefixes, collected) = Default::default();
        Self {
            job,
            configure,
            client: in_memory(0),
            app: None,
            crashes: None,
            unread,
            prefixes,
            collected,
        }
    }

    pub fn app(&self) -> Result<&App, Error> {
        let down = || Error::new(ErrorKind::Stopped, "the job has crashed: call `restart` first");
        self.app.as_ref().ok_or_else(down)
    }

    pub async fn crash(&mut self) -> Result<(), Error> {
        self.client = power_cut(&self.client)?;
        if let Some(app) = self.app.take() {
            app.abandon().await;
        }
        Ok(())
    }

    pub async fn start(&mut self) -> Result<(), Error> {
        // The start reports a job that has no plan.
        if let Ok(plan) = engine::Plan::new(&self.job) {
            plan.preparations().iter().try_for_each(|(topic, it)| prepare(topic, &**it))?;
        }
        let runtime = (self.configure)(Runtime::on(&self.client)).threads(0);
        let app = self.app.insert(runtime.start(&self.job).await?);
        let job = app.deployment();
        for topic in job.outputs.iter().chain(job.set_aside()) {
            self.unread.entry(topic.name().into()).or_default();
        }
        self.prefixes.extend(job.plan.routes().iter().map(|route| route.prefix().to_string()));
        Ok(())
    }

    pub async fn stored_entries(&self) -> Result<usize, Error> {
        let mut entries = 0;
        for changelog in &self.app()?.deployment().changelogs {
            let mut live = BTreeSet::new();
            read_batches(&self.client, changelog, |batch| {
                for record in batch.records_from(batch.start()).flatten() {
                    let key = (batch.partition().partition(), record.key.map(Vec::from));
                    _ = if record.value.is_some() { live.insert(key) } else { live.remove(&key) };
                }
                Ok(())
            })
            .await?;
            entries += live.len();
        }
        Ok(entries)
    }

    /// Lets the job, if it is up, do all that it can.
    pub async fn settle(&mut self, finish: bool) -> Result<(), Error> {
        let mut crashes = self.crashes.as_mut().map_or(0, |rng| rng.u32(..=MAX_RANDOM_CRASHES));
        while let Some(app) = self.app.clone() {
            let work = async { if finish { app.finish().await } else { app.drain().await } };
            // Spread over orders of magnitude, so that short work is hit as often as long work.
            let turns = self.crashes.as_mut().filter(|_| crashes > 0).map(|rng| {
                let most = 1 << rng.u32(1..=10);
                rng.u32(..most)
            });
            let crash = async {
                for _ in 0..turns? {
                    tokio::task::yield_now().await;
                }
                Some(())
            };
            tokio::select! {
                biased;
                Some(()) = crash => crashes -= 1,
                settled = tokio::time::timeout(PATIENCE, work) => {
                    let stuck = "the job is still busy after a day of its time: a step or a call keeps retrying";
                    settled.map_err(|_| Error::new(ErrorKind::TimedOut, stuck))??;
                    return self.collect(&app).await;
                }
            }
            self.crash().await?;
            self.start().await?;
        }
        Ok(())
    }

    async fn collect(&mut self, app: &App) -> Result<(), Error> {
        let job = app.deployment();
        let outputs = job.outputs_now();
        let topics = outputs.iter().chain(job.set_aside());
        let partitions: Vec<_> = topics.flat_map(|topic| topic.partitions.clone()).collect();
        if partitions.is_empty() {
            return Ok(());
        }
        let mut consumer = self.client.consumer(committed_from_start()).await?;
        consumer.assign(&partitions).await?;
        for (partition, offset) in self.collected.iter().filter(|(at, _)| partitions.contains(at)) {
            consumer.seek(partition, offset)?;
        }
        loop {
            for batch in consumer.poll_batches(Duration::ZERO).await? {
                self.unread.entry(batch.partition().topic().into()).or_default().push(batch);
            }
            if !consumer.has_backlog() {
                break;
            }
        }
        self.collected.extend(consumer.positions().iter().map(|(at, offset)| (at.clone(), offset)));
        Ok(())
    }
}
