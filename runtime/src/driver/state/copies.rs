//! What the shards do between rounds for their memory and their local copies. No round may be sealed.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;

use super::budget;
use crate::Error;
use crate::driver::shards::{Shards, Upkeep};
use crate::shard::{LocalState, Setback, Shard, SliceUse};

/// No copy stays behind for longer, so none misses a tombstone that its changelog is about to drop.
const SAVE_INTERVAL: Duration = Duration::from_secs(60);
/// The least that is read of the copies that would fit in memory, after a commit and at rest.
const LOAD_STEP_BYTES: usize = 256 << 10;
/// At rest, the time between those steps in which to notice input.
const LOAD_PAUSE: Duration = Duration::from_millis(1);
/// Local state that fails more often than this within the window is on a bad disk.
const MAX_DISCARDS: usize = 3;
const DISCARD_WINDOW: Duration = Duration::from_secs(3600);

impl Shards {
    /// The figures of each slice that is here, by shard and then in the order of the plan's stores.
    pub fn slice_uses(&self) -> Vec<SliceUse> {
        let now = Instant::now();
        self.iter().flat_map(|shard| shard.slice_uses(now)).collect()
    }

    /// Turns something for each of those slices into a task for each shard.
    fn by_shard<T: Clone>(&self, for_slices: &[T]) -> Vec<Option<Vec<T>>> {
        let mut rest = for_slices.chunks(self.job().changelogs.len().max(1));
        self.places().map(|shard| shard.and_then(|_| rest.next()).map(<[T]>::to_vec)).collect()
    }

    /// The memory for the entries of the shards that are here.
    fn budget(&mut self, local: &LocalState) -> usize {
        let here = self.iter().count();
        let Upkeep { share, shares, .. } = &mut self.upkeep;
        shares.resize_with(here, || share.clone());
        // Each sibling has one more, so this errs on the small side while there are any.
        let all = (Arc::strong_count(share) - 1).max(1);
        (self.job().settings.allowed_memory() - local.memory_bytes()) / all * here
    }

    /// Shrinks the largest slices if all together are over the budget.
    pub async fn fit_memory(&mut self) -> Result<(), Setback> {
        let Some(local) = self.local() else { return Ok(()) };
        self.claim_memory(&local);
        let budget = self.budget(&local);
        let Some(sizes) = budget::evictions(&self.slice_uses(), budget) else { return Ok(()) };
        self.await_confirmation().await?;
        // Every save is under way before any is waited for, so that their syncs overlap.
        let copies = local.clone();
        let spill = move |shard: &mut Shard, sizes: Vec<_>| shard.spill_slices(&sizes, &copies);
        self.run(self.by_shard(&sizes), spill).await?;
        self.run(self.by_shard(&sizes), |shard, sizes| shard.shrink_slices(&sizes)).await?;
        self.claim_memory(&local);
        Ok(())
    }

    /// Tells a service's other jobs how much these shards use.
    fn claim_memory(&mut self, local: &LocalState) {
        if let Some(mut claim) = self.claim.take() {
            let entries: usize = self.slice_uses().iter().map(|it| it.memory.memory_bytes).sum();
            claim.set(entries + local.memory_bytes());
            self.claim = Some(claim);
        }
    }

    /// Reads about `bytes` more of the copies that would fit in memory, which then need no more lookups.
    pub async fn load_copies(&mut self, bytes: usize) -> Result<(), Setback> {
        self.upkeep.load_at = None;
        let (Some(local), slices) = (self.local(), self.slice_uses()) else { return Ok(()) };
        if !slices.iter().any(|slice| slice.memory.is_loading) {
            return Ok(());
        }
        let budget = self.budget(&local);
        let chosen = budget::loadable(&slices, budget);
        let count = chosen.iter().filter(|&&chosen| chosen).count();
        let Some(each) = bytes.min(budget / 4).checked_div(count) else { return Ok(()) };
        let load = move |shard: &mut Shard, chosen: Vec<_>| shard.load_slices(&chosen, each.max(1));
        self.run(self.by_shard(&chosen), load).await?;
        self.upkeep.load_at = Some(Instant::now() + LOAD_PAUSE);
        Ok(())
    }

    /// When a job at rest has to [`tend`](Self::tend) its state.
    pub fn tend_at(&self) -> Option<Instant> {
        self.upkeep.load_at.into_iter().chain(self.upkeep.save_at).min()
    }

    /// Loads, evicts and saves what is due.
    pub async fn tend(&mut self) -> Result<(), Setback> {
        if self.local().is_none() {
            self.upkeep.load_at = None;
            return Ok(());
        }
        // A busy job has long rounds, so it can do more between them.
        self.load_copies(LOAD_STEP_BYTES + 2 * self.dirty_bytes()).await?;
        self.fit_memory().await?;
        let (now, slices) = (Instant::now(), self.slice_uses());
        if self.upkeep.save_at.take_if(|at| *at <= now).is_some() {
            return self.save(slices.iter().map(budget::is_behind).collect(), false).await;
        }
        if slices.iter().any(budget::is_behind) {
            self.upkeep.save_at.get_or_insert(now + SAVE_INTERVAL);
        }
        match budget::longest_tails(&slices) {
            Some(chosen) => self.save(chosen, false).await,
            None => Ok(()),
        }
    }

    /// Brings the local copies up to date, before a stop.
    pub async fn flush_local(&mut self) -> Result<(), Setback> {
        let behind: Vec<_> = self.slice_uses().iter().map(budget::is_behind).collect();
        let none = vec![false; behind.len()];
        self.save(behind, false).await?;
        self.save(none, true).await
    }

    async fn save(&mut self, chosen: Vec<bool>, is_last: bool) -> Result<(), Setback> {
        let (Some(local), now) = (self.local(), Instant::now()) else { return Ok(()) };
        if chosen.contains(&true) {
            self.await_confirmation().await?;
        }
        let save = move |shard: &mut Shard, chosen: Vec<_>| {
            shard.save_slices(&chosen, &local, (now, is_last))
        };
        self.run(self.by_shard(&chosen), save).await.map(drop)
    }

    /// A copy of rounds that a failover then loses would look right once the changelog had grown again.
    async fn await_confirmation(&mut self) -> Result<(), Setback> {
        let client = self.job().client.clone();
        Ok(client.confirmed().await?)
    }

    /// Whether local state has failed seldom enough to be worth rebuilding.
    pub fn may_discard_local(&self) -> bool {
        self.upkeep.discards.len() < MAX_DISCARDS
            || self.upkeep.discards[0].elapsed() > DISCARD_WINDOW
    }

    /// Drops the shards and deletes their local copies.
    pub async fn discard_local(&mut self) -> Result<(), Error> {
        let discards = &mut self.upkeep.discards;
        discards.push(Instant::now());
        discards.drain(..discards.len().saturating_sub(MAX_DISCARDS));
        self.reset(&BTreeSet::new());
        let local = self.local().into_iter().collect();
        self.pool.run(local, |local| local.discard()).await?.into_iter().collect()
    }
}
