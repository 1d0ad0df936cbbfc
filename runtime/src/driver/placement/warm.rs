//! A standby's copy of every shard, which follows the changelogs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use tokio::sync::watch;

use crate::driver::shards::Shards;
use crate::driver::state::restore::Restore;
use crate::monitor::meter::Restoring;
use crate::shard::Setback;
use crate::support::task::Task;

/// The longest wait for records, and so for a stop to be noticed.
const FOLLOW_WAIT: Duration = Duration::from_millis(100);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);

pub(super) struct WarmCopy {
    task: Task<Result<Option<(Shards, Restore)>, Setback>>,
    must_stop: Arc<AtomicBool>,
    is_warm: watch::Receiver<bool>,
}

impl WarmCopy {
    pub fn start(shards: Shards) -> Self {
        let (must_stop, (warmth, is_warm)) = (shards.unwanted.clone(), watch::channel(false));
        Self { task: Task::spawn(keep_warm(shards, warmth)), must_stop, is_warm }
    }

    /// Whether it has caught up with the changelogs since it began.
    pub fn is_warm(&self) -> bool {
        *self.is_warm.borrow()
    }

    /// Fails if it has met state that this version cannot read, or a disk that it cannot use.
    pub fn check(&mut self) -> Result<(), Setback> {
        match self.task.has_ended() {
            true => self.task.outcome()?.map(drop),
            false => Ok(()),
        }
    }

    /// Cancel-safe.
    pub async fn changed(&mut self) {
        if self.is_warm.changed().await.is_err() {
            self.task.ended().await;
        }
    }

    /// Gives the shards as far as they have come, with the means to bring them up to date.
    pub async fn stop(self) -> Option<(Shards, Restore)> {
        self.must_stop.store(true, Ordering::Relaxed);
        self.task.join().await.ok()?.ok()?
    }
}

async fn keep_warm(
    mut shards: Shards,
    warmth: watch::Sender<bool>,
) -> Result<Option<(Shards, Restore)>, Setback> {
    while !shards.is_unwanted() {
        let setback = match follow(&mut shards, &warmth).await {
            Ok(restore) => return Ok(restore.map(|restore| (shards, restore))),
            Err(setback) => setback,
        };
        warmth.send_replace(false);
        tracing::warn!(error = %setback.error(), "the standby starts its copy of the state again");
        match setback {
            Setback::Replay(_) | Setback::Rebuild(_) => {
                tokio::time::sleep(PAUSE_AFTER_FAILURE).await
            }
            Setback::LocalCopy(_) if shards.may_discard_local() => shards.discard_local().await?,
            Setback::LocalCopy(error) | Setback::Fatal(error) => return Err(Setback::Fatal(error)),
        }
    }
    Ok(None)
}

/// Returns when it is told to stop.
async fn follow(
    shards: &mut Shards,
    warmth: &watch::Sender<bool>,
) -> Result<Option<Restore>, Setback> {
    let job = shards.job().clone();
    let all = (0..job.shards).collect();
    let Some(mut restore) = Restore::begin(shards, (&job.changelogs, &all)).await? else {
        warmth.send_replace(true);
        while !shards.is_unwanted() {
            tokio::time::sleep(FOLLOW_WAIT).await;
        }
        return Ok(None);
    };
    let mut progress = Some(job.meter.restoring());
    while !shards.is_unwanted() {
        if progress
            .take_if(|progress: &mut Restoring<'_>| restore.has_caught_up(progress))
            .is_some()
        {
            tracing::info!("the standby's copy of the state has caught up");
            warmth.send_replace(true);
        }
        restore.follow(shards, FOLLOW_WAIT).await?;
    }
    Ok(Some(restore))
}
