//! Starts sinks beside a job.

use std::sync::Arc;

use semel_operators::Topic;

use super::App;
use crate::Error;
use crate::sink::{Planned, Sink};

impl App {
    /// Starts to copy the committed records of a topic to a [sink](crate::sink), exactly once.
    ///
    /// The sink keeps its position under the name `JOB.NAME`, and runs until the job stops.
    /// [`drain`](Self::drain) waits for it. While it is out of reach it lags and the job goes on. A record
    /// that it refuses follows the job's [`OnError`](crate::OnError), and any other failure stops the job.
    ///
    /// A database sink waits up to 2 seconds for the job's other sinks that have a position in its database. One
    /// that starts later catches up in one transaction, and then moves with the rest.
    ///
    /// A sink that has fallen behind catches up in several transactions. After a restart it takes its whole backlog
    /// in one. Its memory does not grow with a transaction's size. If the job has only a part of a source's
    /// transaction, the sinks hold that part back, and `drain` stops waiting for it after 2 seconds.
    ///
    /// An idle database sink reads its position every 2 seconds, to notice a failover. After a failure, its pauses
    /// grow from 50 ms to 5 seconds.
    pub async fn sink<K: Send + 'static, V: Send + 'static>(
        &self,
        name: &str,
        topic: &Topic<K, V>,
        sink: impl Sink<K, V>,
    ) -> Result<(), Error> {
        self.start_sinks(vec![Planned::new(name, topic, sink)]).await
    }

    pub(crate) async fn start_sinks(&self, sinks: Vec<Planned>) -> Result<(), Error> {
        // Weak, so that the job still stops when its last handle is dropped.
        let app = Arc::downgrade(&self.0);
        let stop_job = move || {
            if let Some(app) = app.upgrade() {
                app.control.stop.send_replace(true);
            }
        };
        self.while_running(self.0.sinks.start(&self.0.control.job, sinks, stop_job)).await
    }
}
