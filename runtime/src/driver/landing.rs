//! Follows the commits that were made ahead of the replica until the broker has confirmed them.

use futures::FutureExt;
use futures::future::BoxFuture;

use super::Driver;

/// Its error is how a job that has nothing more to commit learns that the disk is full.
#[derive(Default)]
pub(super) struct Landing(Option<BoxFuture<'static, Result<(), semel_client::Error>>>);

impl Landing {
    /// Cancel-safe. It never ends if all is confirmed already.
    pub async fn ended(&mut self) -> Result<(), semel_client::Error> {
        let Some(confirmed) = &mut self.0 else { return std::future::pending().await };
        let outcome = confirmed.await;
        self.0 = None;
        outcome
    }
}

impl Driver {
    /// The state has taken in a commit, or has been read from the log. No query may have seen it yet.
    pub(super) fn expect_landing(&mut self) {
        if self.job.client.is_ahead() {
            let client = self.job.client.clone();
            self.landing = Landing(Some(async move { client.confirmed().await }.boxed()));
            self.inbox.publish_ahead(true);
        }
    }
}
