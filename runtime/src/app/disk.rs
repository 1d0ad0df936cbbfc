//! The calls on a job's handle that concern its disk.

use super::App;
use crate::Error;

impl App {
    /// As [`while_running`](Self::while_running), and fails the next time that the job finds the disk full.
    pub(super) async fn while_room<T>(
        &self,
        call: impl Future<Output = Result<T, Error>>,
    ) -> Result<T, Error> {
        let mut progress = self.0.control.progress.clone();
        let earlier = progress.borrow().disk_full.as_ref().map(|(times, _)| *times);
        let full = async {
            let found =
                progress.wait_for(|it| it.disk_full.as_ref().map(|it| it.0) > earlier).await;
            let error = found.ok().and_then(|it| it.disk_full.clone());
            Err(error.map_or_else(Error::stopped, |(_, error)| error))
        };
        self.while_running(async {
            tokio::select! { biased; done = call => done, full = full => full }
        })
        .await
    }
}
