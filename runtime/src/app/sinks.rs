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
