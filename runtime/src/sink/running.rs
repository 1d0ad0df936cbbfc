//! The sinks of a running job: how they start, drain and stop.

use std::fmt;
use std::panic::AssertUnwindSafe;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{BoxFuture, join_all, select};
use parking_lot::Mutex;
use semel_operators::Topic;
use semel_operators::engine::TopicSpec;
use tokio::task::JoinHandle;
use tracing::Instrument;

use super::Sink;
use super::driver::{self, Link};
use super::position::covers;
use super::reader::by_partition;
use crate::job::topics::{JobTopic, acknowledged_ends};
use crate::job::{Deployment, hold_for_sink};
use crate::{Error, ErrorKind};

const MAX_NAME_BYTES: usize = 64;
/// How long a shutdown waits for a commit that is under way. Dropping one is safe, only wasteful.
const COMMIT_GRACE: Duration = Duration::from_secs(5);

/// A sink that has not started, without its types.
pub(crate) struct Planned {
    name: String,
    topic: TopicSpec,
    run: Box<dyn FnOnce(Arc<Link>) -> BoxFuture<'static, Error> + Send>,
}

impl Planned {
    pub fn new<K: Send + 'static, V: Send + 'static>(
        name: &str,
        topic: &Topic<K, V>,
        sink: impl Sink<K, V>,
    ) -> Self {
        let typed = topic.clone();
        Self {
            name: name.into(),
            topic: topic.spec().clone(),
            run: Box::new(move |link| driver::run(link, typed, sink).boxed()),
        }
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
    /// Each sink, and its topic.
    links: Vec<(Arc<Link>, Arc<str>)>,
    tasks: Vec<JoinHandle<()>>,
    failure: Option<Error>,
    is_closed: bool,
}

impl Sinks {
    /// Starts a sink on a task of its own, which calls `stop_job` if it fails.
    pub async fn start(
        &self,
        job: &Deployment,
        Planned { name, topic, run }: Planned,
        stop_job: impl FnOnce() + Send + 'static,
    ) -> Result<(), Error> {
        let invalid = |message: String| Err(Error::new(ErrorKind::Invalid, message));
        // Without dots, so that no other job and sink join to the same name.
        let is_allowed = |byte: u8| byte.is_ascii_alphanumeric() || b"_-".contains(&byte);
        if !(1..=MAX_NAME_BYTES).contains(&name.len()) || !name.bytes().all(is_allowed) {
            return invalid(format!(
                "a sink's name is 1 to {MAX_NAME_BYTES} ASCII letters, digits, `_` and `-`, \
                 not {name:?}"
            ));
        }
        JobTopic::ensure(&job.client, &topic).await?;
        let is_taken = |(link, _): &(Arc<Link>, _)| *link.name == format!("{}.{name}", job.id);
        let is_new = !self.0.lock().links.iter().any(is_taken);
        // A sink that is about to be refused must not move its namesake's hold.
        let group = match is_new {
            true => hold_for_sink(&job.client, (&job.id, &name), &topic.name).await?,
            false => None,
        };
        let link = Arc::new(Link {
            name: format!("{}.{name}", job.id).into(),
            client: job.outer_client.clone(),
            moves: job.settings.sink_moves.clone(),
            stored: Default::default(),
            wanted: Default::default(),
            committing: Default::default(),
            health: Default::default(),
        });
        let mut state = self.0.lock();
        if state.is_closed {
            return Err(Error::stopped());
        }
        if state.links.iter().any(|(other, _)| other.name == link.name) {
            return invalid(format!("the job has a sink named `{name}` already"));
        }
        job.meter.add_sink((&name, &topic.name), link.stored.subscribe(), &link.health);
        let span = tracing::warn_span!("sink", name = &*link.name);
        let reports = super::hold::report(link.clone(), topic.name.clone(), group).boxed();
        let running = select(run(link.clone()), reports).map(|ended| ended.factor_first().0);
        let (sinks, running) = (self.clone(), AssertUnwindSafe(running).catch_unwind());
        let task = async move {
            let error = running.await.unwrap_or_else(|_| {
                Error::new(ErrorKind::Sink, format!("sink `{name}` stopped: its code panicked"))
            });
            sinks.0.lock().failure.get_or_insert(error);
            stop_job();
        };
        state.tasks.push(tokio::spawn(task.instrument(span)));
        state.links.push((link, topic.name));
        Ok(())
    }

    /// Waits until each sink has stored what is committed to its topic now.
    pub async fn drain(&self) -> Result<(), Error> {
        let links = self.0.lock().links.clone();
        for (link, topic) in links {
            let client = &link.client;
            let partitions = client.admin().describe_topic(&topic).await?.topic_partitions();
            let ends = by_partition(&acknowledged_ends(client, &partitions).await?);
            link.wanted.send_replace(ends.clone());
            let mut stored = link.stored.subscribe();
            let reached = stored.wait_for(|at| at.as_ref().is_some_and(|at| covers(at, &ends)));
            reached.await.map(drop).map_err(|_| Error::stopped())?;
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
        for (link, _) in &links {
            between_commits.push(tokio::time::timeout(grace, link.committing.lock()));
        }
        let _held = join_all(between_commits).await;
        tasks.iter().for_each(JoinHandle::abort);
        join_all(tasks).await;
        self.0.lock().failure.clone().map_or(Ok(()), Err)
    }
}
