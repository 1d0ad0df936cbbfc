//! Starts several jobs as one service.

use std::sync::Arc;

use futures::StreamExt;
use futures::future::join_all;
use futures::stream::FuturesUnordered;
use semel_client::Client;
use semel_operators::engine::{Plan, agree_on_topics};

use super::hosted::Hosted;
use super::runtime::Broker;
use crate::service::memory::Share;
use crate::service::{Flow, Shared};
use crate::settings::{MIN_STATE_MEMORY, Settings};
use crate::shard::Threads;
use crate::{App, Error, ErrorKind, Job, Monitor, Runtime, Service};

/// One job of a service that is starting.
struct Member<'a> {
    job: &'a Job,
    id: String,
    plan: Arc<Plan>,
    settings: Settings,
    monitor: Monitor,
}

impl Runtime {
    /// Starts several jobs that share the broker, the [threads](Self::threads), the
    /// [memory for state](Self::state_memory) and the console. The other settings apply to each.
    ///
    /// If one cannot start, those that have are shut down, and the error names it.
    ///
    /// A job that finds every thread busy works on a spare thread of its own. A job gives borrowed memory back by
    /// spilling to disk, which it cannot do while one of its steps is blocked. Finishing the service only drains a
    /// job that reads from a failed one, since its input is not complete.
    pub async fn start_all(mut self, jobs: &[&Job]) -> Result<Service, Error> {
        self.check_service(jobs)?;
        agree_on_topics(jobs);
        let plans = jobs.iter().map(|job| self.plan(job)).collect::<Result<Vec<_>, _>>()?;
        let (flow, (broker, stands_by)) = (Flow::of(&plans)?, self.checked_broker()?);
        let members = self.members(jobs, plans)?;
        let _starting = Vec::from_iter(members.iter().map(|it| it.monitor.starting(&it.id)));
        let (mut hosted, mut apps) = (Hosted::default(), Vec::new());
        let started = async {
            #[cfg(feature = "http")]
            if let Some(config) = self.http {
                let monitors = members.iter().map(|it| (it.id.clone(), it.monitor.clone()));
                hosted.http = Some(Monitor::new().serve_with(config, monitors.collect()).await?);
            }
            if let (true, Broker::Directory(directory)) = (stands_by, &broker) {
                let jobs = Vec::from_iter(
                    members.iter().map(|it| (&*it.id, &it.plan, &it.settings, &it.monitor)),
                );
                Box::pin(super::standby::stand_by(directory, &jobs)).await?;
            }
            let (client, owns_broker) = broker.reach().await?;
            hosted.broker = owns_broker.then(|| client.clone());
            // Side by side, so that no job waits for another's restore.
            let mut starts =
                FuturesUnordered::from_iter(members.iter().map(|it| it.start(&client)));
            while let Some(app) = starts.next().await {
                apps.push(app?);
            }
            drop(starts);
            // Not earlier, or a client could create the jobs' topics with other settings.
            #[cfg(feature = "listen")]
            if let Some(config) = self.listen {
                hosted.listen(&client, config).await?;
            }
            Ok(client)
        };
        match started.await {
            Ok(client) => {
                apps.sort_by_key(|app| members.iter().position(|it| it.id == app.job_id()));
                Ok(Service::supervise(apps, flow, client, hosted))
            }
            Err(error) => {
                // The first error is the one that explains the failure.
                join_all(apps.iter().map(App::shutdown)).await;
                let _ = hosted.close().await;
                Err(error)
            }
        }
    }

    fn check_service(&self, jobs: &[&Job]) -> Result<(), Error> {
        let names = Vec::from_iter(jobs.iter().map(|job| job.name()));
        let twice = names.iter().enumerate().find(|(index, name)| names[..*index].contains(name));
        let problem = if jobs.is_empty() {
            "a service needs at least one job".into()
        } else if let Some((_, name)) = twice {
            format!("two jobs are named `{name}`: give each its own name")
        } else if self.settings.job_id.is_some() {
            "several jobs cannot have one job id: leave it out, and name each in `Job::new`".into()
        } else if self.monitor.is_some() {
            "a monitor watches one job: leave it out, and use `App::monitor` of each".into()
        } else if self.settings.state_memory / jobs.len() < MIN_STATE_MEMORY {
            format!("the state memory must be at least 64 KiB for each of the {} jobs", jobs.len())
        } else {
            return Ok(());
        };
        Err(Error::new(ErrorKind::Invalid, problem))
    }

    fn members<'a>(
        &self,
        jobs: &[&'a Job],
        plans: Vec<(String, Plan)>,
    ) -> Result<Vec<Member<'a>>, Error> {
        let threads = Arc::new(Threads::new(self.settings.threads)?);
        let shares = Share::of(self.settings.state_memory, jobs.len());
        let members = jobs.iter().zip(plans).zip(shares).map(|((job, (id, plan)), memory)| {
            let settings = Settings {
                state_memory: memory.own_bytes(),
                shared: Some(Shared { threads: threads.clone(), memory }),
                ..self.settings.clone()
            };
            Member { job, id, plan: Arc::new(plan), settings, monitor: Monitor::new() }
        });
        Ok(members.collect())
    }
}

impl Member<'_> {
    async fn start(&self, client: &Client) -> Result<App, Error> {
        let runtime = Runtime { settings: self.settings.clone(), ..Runtime::on(client) };
        let started = runtime.monitor(&self.monitor).start(self.job).await;
        started.map_err(|error| error.of_job(&self.id))
    }
}
