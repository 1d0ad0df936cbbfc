//! Decides when a standby works.
//!
//! Each standby is a member of the job's group that asks only for the manifest's one partition. The one that
//! gets it is first in line, and works whenever no other instance does. That member also keeps the group from
//! emptying, after which Kafka would wait for some seconds before it gave anyone a shard.

use std::sync::Arc;
use std::time::Duration;

use semel_client::{Member, MemberChange};
use tokio::sync::watch;

use super::moves::{member_config, member_failure};
use crate::Error;
use crate::job::{Deployment, manifest};
use crate::shard::Setback;
use crate::support::task::Task;

/// How often a standby looks at the group, and so how soon it learns that the worker has gone.
const LOOK_INTERVAL: Duration = Duration::from_millis(200);

pub(super) struct Standby {
    member: Member,
    is_on_duty: watch::Receiver<bool>,
    watcher: Task<Error>,
}

impl Standby {
    pub async fn join(job: Arc<Deployment>) -> Result<Self, Error> {
        let name = job.cluster().instance.standby_id();
        let config = member_config(&job).instance_id(&name).heartbeat_interval(LOOK_INTERVAL);
        let member = job.client.join(config, &manifest::topic(&job.id).name).await?;
        let (duty, is_on_duty) = watch::channel(false);
        Ok(Self {
            watcher: Task::spawn(watch_group(job, member.clone(), duty)),
            member,
            is_on_duty,
        })
    }

    pub fn is_on_duty(&self) -> bool {
        *self.is_on_duty.borrow()
    }

    /// Fails if the group has refused it for good.
    pub fn check(&mut self) -> Result<(), Setback> {
        match self.watcher.has_ended() {
            true => Err(Setback::Fatal(self.watcher.outcome()?)),
            false => Ok(()),
        }
    }

    /// Cancel-safe.
    pub async fn changed(&mut self) {
        if self.is_on_duty.changed().await.is_err() {
            self.watcher.ended().await;
        }
    }

    pub async fn leave(self) {
        drop(self.watcher);
        if let Err(error) = self.member.leave().await {
            tracing::warn!(%error, "the other standbys will wait for this one's session to end");
        }
    }
}

async fn watch_group(job: Arc<Deployment>, member: Member, duty: watch::Sender<bool>) -> Error {
    let (instance, mut is_first) = (&job.cluster().instance, false);
    loop {
        match member.take_change() {
            Err(error) => return member_failure(error),
            Ok(Some(MemberChange::Assigned(partitions))) => is_first |= !partitions.is_empty(),
            Ok(Some(MemberChange::Revoked(partitions, _))) => is_first &= partitions.is_empty(),
            Ok(Some(MemberChange::Lost)) => is_first = false,
            Ok(None) => {
                let mut is_on_duty = is_first && *duty.borrow();
                if is_first && let Ok(group) = job.client.admin().describe_group(&job.id).await {
                    let mut names =
                        group.members.iter().map(|member| member.instance_id.as_deref());
                    is_on_duty = !names.any(|name| instance.is_other_worker(name));
                }
                if duty.send_if_modified(|was| std::mem::replace(was, is_on_duty) != is_on_duty) {
                    let what = if is_on_duty {
                        "no other instance works; taking over"
                    } else {
                        "standing by"
                    };
                    tracing::info!("{what}");
                }
                // Running out of time is the usual way to look again.
                let _ = tokio::time::timeout(LOOK_INTERVAL, member.changed()).await;
            }
        }
    }
}
