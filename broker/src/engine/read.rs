//! Running reads: waiting for data, and keeping the disk off the caller's thread.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::Notify;
use tokio::time::{Instant, timeout_at};

use super::{Engine, closed};
use crate::Driver;
use crate::api::{BrokerError, FetchRequest, ListOffsetsRequest, Response};
use crate::reply::Outcome;
use crate::view::{Fetch, Lookups, Sight};

impl Engine {
    /// As far as they are durable.
    #[cfg(feature = "listen")]
    pub fn acls(&self) -> crate::state::Acls {
        self.view.acls()
    }

    pub(super) async fn fetch(self: Arc<Self>, request: FetchRequest, sight: Sight) -> Outcome {
        let deadline = Instant::now().checked_add(request.max_wait);
        loop {
            let next_timeout = self.tick_if_inline();
            let may_wait = deadline.is_none_or(|deadline| Instant::now() < deadline);
            let news = may_wait.then(|| Arc::new(Notify::new()));
            let mut fetch = Fetch::plan(&self.view, &request, sight, news.as_ref())?;
            if !fetch.read_memory() {
                fetch = self.with_disk(|| fetch.read_disk()).await?;
            }
            let Some(news) = news.filter(|_| !fetch.has_enough(request.min_bytes)) else {
                match fetch.into_response(&self.view) {
                    Some(response) => return Ok(Response::Fetch(response)),
                    None => continue,
                }
            };
            // What it found is read again after the wait, and must not take up memory meanwhile.
            drop(fetch);
            match deadline.into_iter().chain(next_timeout).min() {
                Some(wake_at) => drop(timeout_at(wake_at, news.notified()).await),
                None => news.notified().await,
            }
        }
    }

    pub(super) async fn list_offsets(
        self: Arc<Self>,
        request: ListOffsetsRequest,
        sight: Sight,
    ) -> Outcome {
        self.tick_if_inline();
        let mut lookups = Lookups::plan(&self.view, &request, sight)?;
        if sight == Sight::Ahead && lookups.needs_disk() {
            self.landed().await?;
            lookups = Lookups::plan(&self.view, &request, Sight::Durable)?;
        }
        let response = match lookups.needs_disk() {
            true => self.with_disk(|| lookups.run()).await?,
            false => lookups.run(),
        };
        Ok(Response::ListOffsets(response))
    }

    /// Without a thread, whoever waits on a transaction or a group has to time it out.
    pub(super) fn tick_if_inline(&self) -> Option<Instant> {
        let deadline_ms = (self.driver == Driver::Inline).then(|| self.tick())??;
        let left_ms = deadline_ms.saturating_sub(self.clock.now_ms()).max(1);
        Instant::now().checked_add(Duration::from_millis(left_ms as u64))
    }

    async fn with_disk<T: Send + 'static>(
        &self,
        read: impl FnOnce() -> T + Send + 'static,
    ) -> Result<T, BrokerError> {
        match tokio::runtime::Handle::try_current() {
            Ok(runtime) if self.driver == Driver::Thread => {
                runtime.spawn_blocking(read).await.map_err(|error| match error.try_into_panic() {
                    Ok(panic) => std::panic::resume_unwind(panic),
                    Err(_) => closed(),
                })
            }
            _ => Ok(read()),
        }
    }
}
