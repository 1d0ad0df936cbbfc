//! The console, metrics, health and state, over HTTP. Nothing here writes to the broker.

mod access;
mod browse;
mod config;
mod connection;
mod files;
mod instances;
mod overview;
mod record;
mod records;
mod request;
mod response;
mod routes;
mod schemas;
mod service;
mod shown;
mod state;

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::{TcpListener, lookup_host};
use tokio::sync::Semaphore;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::sleep;

pub use config::HttpConfig;

use super::Monitor;
use super::counter::Counter;
use crate::{Error, ErrorKind};
use access::Access;

/// Further connections wait to be accepted.
const MAX_CONNECTIONS: usize = 64;
/// How many requests read topics or groups at once.
const MAX_BROWSERS: usize = 2;
/// So that the plots have a past when someone opens them, and holds on Kafka an age.
const SAMPLE_INTERVAL: Duration = Duration::from_secs(5);
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// It serves until it is closed or dropped.
#[derive(Debug)]
pub struct HttpServer {
    address: SocketAddr,
    task: JoinHandle<()>,
}

/// What the connections share.
struct Site {
    monitor: Monitor,
    access: Arc<Access>,
    browsers: Arc<Semaphore>,
    /// For the lags in the list of groups.
    counter: Mutex<Counter>,
    /// If it is a service's, each job's id and site. Its own monitor then watches nothing.
    jobs: Vec<(String, Site)>,
}

impl Monitor {
    /// Serves what it watches.
    #[doc(hidden)]
    pub async fn serve(&self, config: HttpConfig) -> Result<HttpServer, Error> {
        self.serve_with(config, Vec::new()).await
    }

    /// The same, or if there are any, serves these jobs of a service.
    pub(crate) async fn serve_with(
        &self,
        config: HttpConfig,
        jobs: Vec<(String, Self)>,
    ) -> Result<HttpServer, Error> {
        let named = &config.address;
        let failed =
            |kind, cause| Error::new(kind, format!("cannot serve HTTP on {named}: {cause}"));
        let found = lookup_host(named).await.map_err(|cause| failed(ErrorKind::Invalid, cause))?;
        let addresses: Vec<_> = found.collect();
        let access = Arc::new(Access::new(&config, &addresses)?);
        let bound = TcpListener::bind(&addresses[..]).await;
        let bound = bound.and_then(|listener| Ok((listener.local_addr()?, listener)));
        let (address, listener) = bound.map_err(|cause| failed(ErrorKind::Listen, cause))?;
        config.announce.inspect(|announce| announce(address));
        let browsers = Arc::new(Semaphore::new(MAX_BROWSERS));
        let site = |monitor, jobs| Site {
            monitor,
            access: access.clone(),
            browsers: browsers.clone(),
            counter: Mutex::default(),
            jobs,
        };
        let jobs = jobs.into_iter().map(|(id, monitor)| (id, site(monitor, Vec::new()))).collect();
        let site = site(self.clone(), jobs);
        Ok(HttpServer { address, task: tokio::spawn(accept(listener, Arc::new(site))) })
    }
}

async fn accept(listener: TcpListener, site: Arc<Site>) {
    // Dropping these ends their tasks.
    let (mut connections, mut sampler) = (JoinSet::new(), JoinSet::new());
    for site in site.jobs.iter().map(|(_, job)| job).chain([&*site]) {
        sampler.spawn(sample(site.monitor.clone()));
    }
    loop {
        while connections.try_join_next().is_some() {}
        if connections.len() >= MAX_CONNECTIONS {
            connections.join_next().await;
        }
        match listener.accept().await {
            Ok((stream, _)) => {
                let site = site.clone();
                connections.spawn(async move { connection::converse(stream, &site).await });
            }
            // The process is out of files, or the client has gone already.
            Err(_) => sleep(ACCEPT_PAUSE).await,
        }
    }
}

async fn sample(monitor: Monitor) {
    loop {
        sleep(SAMPLE_INTERVAL).await;
        monitor.facts().await;
    }
}

impl HttpServer {
    /// Where it listens.
    pub fn local_addr(&self) -> SocketAddr {
        self.address
    }

    /// Returns once the port is free.
    pub async fn close(mut self) {
        self.task.abort();
        let _ = (&mut self.task).await;
    }
}

impl Drop for HttpServer {
    fn drop(&mut self) {
        self.task.abort();
    }
}
