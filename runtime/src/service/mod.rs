//! Several jobs in one process, with one broker, one set of threads, one memory budget and one console.

mod flow;
pub(crate) mod memory;

use std::fmt;
use std::sync::Arc;

use futures::future::join_all;
use semel_client::Client;
use tokio::sync::watch;

pub(crate) use flow::Flow;

use crate::app::hosted::Hosted;
use crate::shard::Threads;
use crate::{App, Error, ErrorKind, Metrics};

/// What one job of a service has of all that they share.
#[derive(Clone, Debug)]
pub(crate) struct Shared {
    pub threads: Arc<Threads>,
    pub memory: memory::Share,
}

/// Running jobs that [`Runtime::start_all`](crate::Runtime::start_all) has started. Clones are cheap.
///
/// A job that fails stops, and the others go on. The broker and the console close when the last job has
/// stopped. A job stops when this and every clone of its [`App`] have been dropped.
#[derive(Clone)]
pub struct Service(Arc<Running>);

struct Running {
    apps: Vec<App>,
    flow: Flow,
    client: Client,
    /// How closing the broker went, once every job has stopped.
    closed: watch::Receiver<Option<Result<(), Error>>>,
    #[cfg(feature = "http")]
    http_addr: Option<std::net::SocketAddr>,
    #[cfg(feature = "listen")]
    listen_addr: Option<std::net::SocketAddr>,
}

impl Service {
    pub(crate) fn supervise(apps: Vec<App>, flow: Flow, client: Client, hosted: Hosted) -> Self {
        let (ends, (close, closed)) =
            (Vec::from_iter(apps.iter().map(App::outcome)), watch::channel(None));
        let running = Running {
            apps,
            flow,
            client,
            closed,
            #[cfg(feature = "http")]
            http_addr: hosted.http_addr(),
            #[cfg(feature = "listen")]
            listen_addr: hosted.listen_addr(),
        };
        tokio::spawn(async move {
            join_all(ends).await;
            close.send_replace(Some(hosted.close().await));
        });
        Self(Arc::new(running))
    }

    /// Each job's handle, in the order in which the jobs were given.
    pub fn apps(&self) -> &[App] {
        &self.0.apps
    }

    /// The handle of the job with this name.
    pub fn app(&self, job: &str) -> Option<&App> {
        self.apps().iter().find(|app| app.job_id() == job)
    }

    /// A client of the broker that the jobs run on.
    pub fn client(&self) -> &Client {
        &self.0.client
    }

    /// Where the console is, if [`Runtime::http`](crate::Runtime::http) was used.
    #[cfg(feature = "http")]
    pub fn http_addr(&self) -> Option<std::net::SocketAddr> {
        self.0.http_addr
    }

    /// Where Kafka clients can connect, if [`Runtime::listen`](crate::Runtime::listen) was used.
    #[cfg(feature = "listen")]
    pub fn listen_addr(&self) -> Option<std::net::SocketAddr> {
        self.0.listen_addr
    }

    /// The metrics of all jobs. Each sample has the label `job_id`.
    pub async fn metrics(&self) -> Metrics {
        join_all(self.apps().iter().map(|app| app.monitor().metrics())).await.into_iter().collect()
    }

    /// [Drains](App::drain) every job, each after those that write its input. If one has failed, it drains
    /// the others and then returns that error.
    pub async fn drain(&self) -> Result<(), Error> {
        self.drain_or_finish(false).await
    }

    /// As [`drain`](Self::drain), and [finishes](App::finish) each job. One that reads from a job that has
    /// failed is only drained, since its input is not complete.
    pub async fn finish(&self) -> Result<(), Error> {
        if self.0.flow.has_loop() {
            self.drain().await?;
        }
        self.drain_or_finish(true).await
    }

    async fn drain_or_finish(&self, finishes: bool) -> Result<(), Error> {
        let (apps, flow) = (self.apps(), &self.0.flow);
        let read = || apps.iter().map(|app| app.stats().records_read).sum::<u64>();
        loop {
            let (before, mut failed, mut first_error) = (read(), Vec::new(), None);
            for &job in flow.order() {
                let app = &apps[job];
                let outcome = match finishes && !flow.follows_any(job, &failed) {
                    true => app.finish().await,
                    false => app.drain().await,
                };
                if let Err(error) = outcome {
                    failed.push(job);
                    first_error.get_or_insert(error.of_job(app.job_id()));
                }
            }
            if first_error.is_some() || !flow.has_loop() || read() == before {
                return first_error.map_or(Ok(()), Err);
            }
        }
    }

    #[cfg(feature = "cli")]
    pub(crate) fn flow(&self) -> &Flow {
        &self.0.flow
    }

    /// Waits until every job has stopped, and returns the error of the first in order that has failed. To
    /// hear of one job's end at once, use [`App::stopped`].
    pub async fn stopped(&self) -> Result<(), Error> {
        let mut closed = self.0.closed.clone();
        let closed = closed.wait_for(Option::is_some).await.ok().and_then(|it| it.clone());
        for app in self.apps() {
            app.stopped().await.map_err(|error| error.of_job(app.job_id()))?;
        }
        closed.unwrap_or_else(|| {
            Err(Error::new(ErrorKind::Internal, "the service's task ended early"))
        })
    }

    /// [Shuts down](App::shutdown) all jobs side by side, and returns what [`stopped`](Self::stopped) does.
    pub async fn shutdown(&self) -> Result<(), Error> {
        join_all(self.apps().iter().map(App::shutdown)).await;
        self.stopped().await
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Service").field(&self.apps()).finish()
    }
}
