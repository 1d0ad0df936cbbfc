//! Tells the built-in broker how far a job has read, so that retention can follow it.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use semel_client::Offsets;
use tokio::sync::watch;

use crate::driver::{Control, Progress};
use crate::job::routing::Match;
use crate::job::{Deployment, input_group};

/// Each report costs a sync, and a late one only delays retention.
const REPORT_INTERVAL: Duration = Duration::from_secs(5);

pub(super) struct Reporter {
    job: Arc<Deployment>,
    progress: watch::Receiver<Progress>,
    reported: Option<Offsets>,
    /// What the patterns matched at the last report. Offsets go with their topic.
    matches: Arc<[Match]>,
}

impl Reporter {
    pub fn new(control: &Control) -> Self {
        let (job, progress) = (control.job.clone(), control.progress.clone());
        Self { matches: job.matches(), job, progress, reported: None }
    }

    /// Never ends.
    pub async fn keep_reporting<T>(&mut self) -> T {
        while !self.job.client.is_remote() {
            tokio::time::sleep(REPORT_INTERVAL).await;
            self.report().await;
        }
        pending().await
    }

    /// Gives up after an interval, so that it cannot hold up a stop for long.
    pub async fn report(&mut self) {
        if !self.job.client.is_remote()
            && let Ok(Err(error)) = tokio::time::timeout(REPORT_INTERVAL, self.try_report()).await
        {
            tracing::debug!(%error, "retention will wait for the job's next report");
        }
    }

    async fn try_report(&mut self) -> Result<(), semel_client::Error> {
        let (admin, group) = (self.job.client.admin(), input_group(&self.job.id));
        let matches = self.job.matches();
        if *std::mem::replace(&mut self.matches, matches.clone()) != *matches {
            self.reported = None;
        }
        let reported = match &mut self.reported {
            Some(reported) => reported,
            unknown => unknown.insert(admin.group_offsets(&group).await?),
        };
        let news: Offsets = (self.progress.borrow().committed.iter())
            .filter(|(at, offset)| reported.get(at) != Some(**offset))
            .filter(|(at, _)| self.job.input_index(at.topic()).is_some())
            .map(|(at, offset)| (at.clone(), *offset))
            .collect();
        // An offset in a topic that has been deleted says nothing of a new one with its name.
        if !news.is_empty() && self.job.check_inputs(&news).await.is_ok() {
            admin.set_group_offsets(&group, news.clone()).await?;
            reported.merge(news);
        }
        Ok(())
    }
}
