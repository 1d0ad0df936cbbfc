//! A job in one process, which has every shard.

use std::collections::BTreeSet;
use std::sync::Arc;

use async_trait::async_trait;
use semel_client::Offsets;

use super::Placement;
use crate::Error;
use crate::driver::round::commit::Committer;
use crate::driver::shards::Shards;
use crate::driver::state::restore::restore;
use crate::job::{Deployment, positions};
use crate::shard::Setback;

pub(super) struct Alone {
    job: Arc<Deployment>,
    all: BTreeSet<u32>,
}

impl Alone {
    pub fn new(job: Arc<Deployment>) -> Self {
        Self { all: (0..job.shards).collect(), job }
    }
}

#[async_trait]
impl Placement for Alone {
    fn running(&self) -> &BTreeSet<u32> {
        &self.all
    }

    async fn restore(
        &mut self,
        shards: &mut Shards,
        committer: &mut Committer,
    ) -> Result<Offsets, Setback> {
        let job = &*self.job;
        restore(shards, (&job.changelogs, &self.all), job.meter.restoring()).await?;
        let resumed = job.resume().await?;
        // Before the manifest, which ends the use of the group or of a cluster's topics for them.
        committer.record(resumed.unrecorded, job).await?;
        // Not before the restore, which is the last thing that can show a change to be unsafe.
        job.record_manifest().await?;
        Ok(resumed.positions)
    }

    async fn stored_positions(&mut self) -> Result<Offsets, Error> {
        let sources = Vec::from_iter(self.job.sources().cloned());
        positions::read_embedded(&self.job.client, &self.job.id, &sources).await
    }
}
