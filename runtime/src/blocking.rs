//! Keeps blocking work off the job's thread.

use std::sync::Arc;

use semel_operators::StepError;
use tokio::sync::Mutex;

/// A value that is used on tokio's blocking threads, by one call at a time.
pub(crate) struct Blocking<T>(Arc<Mutex<T>>);

impl<T: Send + 'static> Blocking<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    /// Work whose call is dropped runs to its end, and the next call waits for that.
    pub async fn run<R: Send + 'static>(
        &self,
        work: impl FnOnce(&mut T) -> Result<R, StepError> + Send + 'static,
    ) -> Result<R, StepError> {
        let mut value = self.0.clone().lock_owned().await;
        tokio::task::spawn_blocking(move || work(&mut value)).await?
    }
}
