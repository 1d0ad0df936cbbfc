//! Waits for a job whose input topics may come and go meanwhile.

use std::time::Duration;

use super::App;
use crate::Error;
use crate::job::routing::is_unknown_topic;

const LOOK_INTERVAL: Duration = Duration::from_secs(1);

impl App {
    /// Begins a wait again whenever the patterns match other topics. It could be waiting for an offset of a
    /// topic that is gone, or know nothing of a new one.
    pub(super) async fn over_same_topics<F: Future<Output = Result<(), Error>>>(
        &self,
        wait: impl Fn() -> F,
    ) -> Result<(), Error> {
        let job = &self.0.control.job;
        if !job.has_patterns() {
            return wait().await;
        }
        loop {
            let before = job.find_matches().await?;
            let attempt = async {
                // The driver looks for topics before it answers.
                self.settle(0).await?;
                wait().await
            };
            let changed = async {
                loop {
                    tokio::time::sleep(LOOK_INTERVAL).await;
                    if job.find_matches().await? != before {
                        return Ok::<_, Error>(());
                    }
                }
            };
            tokio::select! {
                biased;
                waited = attempt => match waited {
                    Ok(()) if job.find_matches().await? == before => return Ok(()),
                    Ok(()) => {}
                    Err(error) if is_unknown_topic(&error) => tokio::time::sleep(LOOK_INTERVAL).await,
                    Err(error) => return Err(error),
                },
                changed = changed => changed?,
            }
        }
    }
}
