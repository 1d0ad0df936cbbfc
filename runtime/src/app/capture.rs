//! Runs a PostgreSQL source beside a job.

use super::App;
use crate::source::{Postgres, Until};
use crate::{Error, Loaded};

impl App {
    /// Copies the source's tables to their topics, and then follows their changes until the job stops or
    /// this future is dropped. Another call goes on from the last commit.
    ///
    /// It waits while the database is down, and while another instance of the job runs this source.
    pub async fn capture(&self, source: &Postgres) -> Result<(), Error> {
        self.run_capture(source, Until::Stopped).await.map(drop)
    }

    /// As [`capture`](Self::capture), until the topics have all that the database had committed at the call.
    pub async fn catch_up(&self, source: &Postgres) -> Result<Loaded, Error> {
        self.run_capture(source, Until::CaughtUp).await
    }

    /// Drops the source's slot, so that the database keeps no more of its log for this job, and forgets the
    /// position. If the source runs again, it compares its tables with their topics and writes what differs.
    pub async fn drop_slot(&self, source: &Postgres) -> Result<(), Error> {
        self.while_running(source.drop_slot((&self.0.control.job, &self.0.positions))).await
    }

    async fn run_capture(&self, source: &Postgres, until: Until) -> Result<Loaded, Error> {
        let job = (&*self.0.control.job, &self.0.positions);
        self.while_running(Box::pin(source.run(job, self.monitor(), until))).await
    }
}
