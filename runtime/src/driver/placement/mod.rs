//! Which shards are here, and what other instances must hear of them.

mod alone;
mod group;
mod moves;
mod standby;
mod warm;

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use semel_client::Offsets;
use semel_operators::engine::Alarms;
use tokio::time::Instant;

use super::intake::Intake;
use super::round::commit::{Commit, Committer};
use super::shards::Shards;
use crate::Error;
use crate::job::Deployment;
use crate::monitor::meter::Standing;
use crate::shard::Setback;

/// What the waiting steps wait for, and whether the instance has more to do than read its input.
pub(super) type Activity<'a> = (&'a [Alarms], bool);

pub(super) async fn of(job: Arc<Deployment>) -> Result<Box<dyn Placement>, Error> {
    Ok(match job.cluster {
        Some(_) => Box::new(group::Group::join(job).await?),
        None => Box::new(alone::Alone::new(job)),
    })
}

/// The defaults are those of a job that has every shard for good.
#[async_trait]
pub(super) trait Placement: Send {
    /// The shards that are running.
    fn running(&self) -> &BTreeSet<u32>;

    /// The shards that are ours and not running yet.
    fn coming(&self) -> BTreeSet<u32> {
        BTreeSet::new()
    }

    fn standing(&self) -> Standing {
        Standing { running: self.running().len(), ..Standing::default() }
    }

    /// Forgets what memory holds of every shard, and stops all use of the local copies.
    async fn forget(&mut self, _: &mut Shards) {}

    /// Sees to it that the shards are restored from the log. Gives the positions of those that are by then.
    /// The committer must have fenced the earlier one.
    async fn restore(
        &mut self,
        shards: &mut Shards,
        committer: &mut Committer,
    ) -> Result<Offsets, Setback>;

    /// Whether [`apply`](Self::apply) has something to do. No restore begins before `not_before`.
    fn has_change(&mut self, _: &Shards, _not_before: Instant) -> Result<bool, Setback> {
        Ok(false)
    }

    /// Waits until there may be a change, or it may have retired. Cancel-safe.
    async fn changed(&mut self) {
        std::future::pending().await
    }

    /// Lets shards go and takes restored ones in, whose positions it gives. No round may be under way.
    async fn apply(&mut self, _: &mut Shards) -> Result<Offsets, Setback> {
        Ok(Offsets::new())
    }

    /// Learns what other instances have done.
    async fn look(&mut self, _: &mut Intake, _: &[Alarms]) -> Result<(), Error> {
        Ok(())
    }

    /// Whether other instances would learn something from a round, even one without work.
    fn has_news(&mut self, _: &mut Intake, _: Activity<'_>) -> bool {
        false
    }

    /// Adds to a closed round's commit what other instances need, and the proof that its shards are ours.
    fn vouch(&mut self, _: &mut Commit, _: &Intake, _: Activity<'_>) -> Result<(), Error> {
        Ok(())
    }

    /// Whether the instance goes on after it has been fenced. Otherwise another has replaced it.
    fn survives_fencing(&self) -> bool {
        false
    }

    /// Where a restart would take up the running shards.
    async fn stored_positions(&mut self) -> Result<Offsets, Error>;

    /// Whether it has handed the job over to another version, and so must stop.
    fn has_retired(&mut self) -> Result<bool, Error> {
        Ok(false)
    }

    /// Ends its part in the job. `shards` gets all whose state is worth saving. An error says why it ends.
    async fn leave(&mut self, _: &mut Shards) -> Result<(), Error> {
        Ok(())
    }
}
