//! Keeps blocking work off the job's thread.

use std::sync::Arc;

use semel_operators::StepError;
use tokio::sync::Mutex;

#[cfg(feature = "testing")]
tokio::task_local! {
    /// Within its scope the work is done in place, since a thread's timing would not follow a seed.
    pub(crate) static IN_PLACE: ();
}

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
        #[cfg(feature = "testing")]
        if IN_PLACE.try_get().is_ok() {
            return work(&mut value);
        }
        tokio::task::spawn_blocking(move || work(&mut value)).await?
    }
}
