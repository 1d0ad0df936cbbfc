//! The sinks of a running job: how they start, drain and stop.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::join_all;
use parking_lot::Mutex;
use semel_client::Client;
use semel_operators::Topic;
use semel_operators::engine::TopicSpec;
use tokio::sync::mpsc;
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::Sink;
use super::driver::{self, Joiner};
use super::link::Link;
use super::outlet::Outlet;
use super::reader::by_partition;
use super::store::Place;
use crate::job::topics::{JobTopic, acknowledged_ends};
use crate::job::{Deployment, hold_for_sink};
use crate::monitor::meter::Health;
use crate::{Error, ErrorKind};

const MAX_NAME_BYTES: usize = 64;
/// How long a shutdown waits for a commit that is under way. Dropping one is safe, only wasteful.
const COMMIT_GRACE: Duration = Duration::from_secs(5);

/// A sink that has not started, without its types.
pub(crate) struct Planned {
    name: String,
    topic: TopicSpec,
    outlet: Result<Outlet, Error>,
}

impl Planned {
    pub fn new<K: Send + 'static, V: Send + 'static>(
        name: &str,
        topic: &Topic<K, V>,
        sink: impl Sink<K, V>,
    ) -> Self {
        Self { name: name.into(), topic: topic.spec().clone(), outlet: sink.into_outlet(topic) }
    }
}

impl fmt::Debug for Planned {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Sink").field(&self.name).finish()
    }
}

#[derive(Clone, Default)]
pub(crate) struct Sinks(Arc<Mutex<State>>);

#[derive(Default)]
struct State {
    links: Vec<Arc<Link>>,
    databases: Vec<Shared>,
    tasks: Vec<JoinHandle<()>>,
    failure: Option<Error>,
    is_closed: bool,
}

/// The way to the driver of a database, for further sinks.
struct Shared {
    place: Place,
    joiners: mpsc::UnboundedSender<Joiner>,
    health: Health,
}

impl Sinks {
    /// Starts sinks on tasks of their own, which call `stop_job` if they fail. Those of one database that
    /// are started by one call commit together from the first.
    pub async fn start(
        &self,
        job: &Arc<Deployment>,
        planned: Vec<Planned>,
        stop_job: impl FnOnce() + Clone + Send + 'static,
    ) -> Result<(), Error> {
        let mut ready = Vec::<(String, _)>::new();
        for Planned { name, topic, outlet } in planned {
            // A sink that is about to be refused must not move its namesake's hold.
            check_name(
                &name,
                ready.iter().any(|it| it.0 == name) || self.0.lock().has(job, &name),
            )?;
            let (outlet, topic) = (outlet?, JobTopic::ensure(&job.client, &topic).await?);
            let group = hold_for_sink(&job.client, (&job.id, &name), topic.name()).await?;
            ready.push((name, (outlet, topic, group)));
        }
        let mut state = self.0.lock();
        if state.is_closed {
            return Err(Error::stopped());
        }
        ready.iter().try_for_each(|(name, _)| check_name(name, state.has(job, name)))?;
        let mut drivers = Vec::new();
        for (name, (outlet, topic, group)) in ready {
            let place = outlet.store.place();
            let shared = state.databases.iter().position(|it| Some(&it.place) == place.as_ref());
            let link = Arc::new(Link {
                name: format!("{}.{name}", job.id).into(),
                topic: topic.name().into(),
                stored: Default::default(),
                wanted: Default::default(),
                excused: Default::default(),
                committing: Default::default(),
                health: shared.map(|at| state.databases[at].health.clone()).unwrap_or_default(),
            });
            job.meter.add_sink((&name, &link.topic), link.stored.subscribe(), &link.health);
            let reports =
                group.map(|it| super::hold::report(job.outer_client.clone(), link.clone(), it));
            state.tasks.extend(reports.map(tokio::spawn));
            state.links.push(link.clone());
            let joiner = Joiner { link, topic, outlet };
            match shared {
                // A driver that has failed is stopping the job.
                Some(at) => drop(state.databases[at].joiners.send(joiner)),
                None => drivers.push((state.share(place, &joiner.link), joiner)),
            }
        }
        for (joiners, first) in drivers {
            let (name, sinks, stop_job) = (first.link.name.clone(), self.clone(), stop_job.clone());
            let span = tracing::warn_span!("sink", name = &*name);
            let running = AssertUnwindSafe(driver::run(job.clone(), first, joiners)).catch_unwind();
            let task = async move {
                let Err(error) = running.await.unwrap_or_else(|_| {
                    Err(Error::new(
                        ErrorKind::Sink,
                        format!("sink `{name}` stopped: its code panicked"),
                    ))
                });
                sinks.0.lock().failure.get_or_insert(error);
                stop_job();
            };
            state.tasks.push(tokio::spawn(task.instrument(span)));
        }
        Ok(())
    }

    /// Waits until each sink has stored what is committed to its topic now.
    pub async fn drain(&self, client: &Client) -> Result<(), Error> {
        let links = self.0.lock().links.clone();
        for link in links {
            let partitions = client.admin().describe_topic(&link.topic).await?.topic_partitions();
            link.drain(by_partition(&acknowledged_ends(client, &partitions).await?)).await;
        }
        Ok(())
    }

    /// Ends every sink, and returns the error that one of them failed with. If `gently`, commits that are
    /// under way may finish.
    pub async fn close(&self, gently: bool) -> Result<(), Error> {
        let (links, tasks) = {
            let mut state = self.0.lock();
            state.is_closed = true;
            (state.links.clone(), std::mem::take(&mut state.tasks))
        };
        let grace = if gently { COMMIT_GRACE } else { Duration::ZERO };
        let mut between_commits = Vec::new();
        for link in &links {
            between_commits.push(tokio::time::timeout(grace, link.committing.lock()));
        }
        let _held = join_all(between_commits).await;
        tasks.iter().for_each(JoinHandle::abort);
        join_all(tasks).await;
        self.0.lock().failure.clone().map_or(Ok(()), Err)
    }
}

impl State {
    fn has(&self, job: &Deployment, name: &str) -> bool {
        self.links.iter().any(|link| *link.name == format!("{}.{name}", job.id))
    }

    /// Lets further sinks find the driver of the first one in a place.
    fn share(&mut self, place: Option<Place>, first: &Link) -> mpsc::UnboundedReceiver<Joiner> {
        let (joiners, joining) = mpsc::unbounded_channel();
        if let Some(place) = place {
            if self.databases.iter().any(|other| other.place.database == place.database) {
                tracing::warn!(
                    sink = &*first.name,
                    "it does not commit together with the other sinks of its database: for that, \
                     give them the same URL and the same SET statements"
                );
            }
            self.databases.push(Shared { place, joiners, health: first.health.clone() });
        }
        joining
    }
}

fn check_name(name: &str, is_taken: bool) -> Result<(), Error> {
    let invalid = |message: String| Err(Error::new(ErrorKind::Invalid, message));
    // Without dots, so that no other job and sink join to the same name.
    let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
    if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_allowed) {
        return invalid(format!(
            "a sink's name is 1 to {MAX_NAME_BYTES} ASCII letters, digits, `_` and `-`, not {name:?}"
        ));
    }
    if is_taken { invalid(format!("the job has a sink named `{name}` already")) } else { Ok(()) }
}
