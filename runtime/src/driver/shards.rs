//! A job's shards, the threads that work on them, and the memory that they share.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use semel_client::Offsets;
use semel_operators::engine::{Alarms, Times};
use tokio::time::Instant;

use crate::Error;
use crate::job::Deployment;
use crate::pool::Pool;
use crate::shard::{LocalState, Setback, Shard};

/// How often local copies are synced and snapshots considered, while state changes. It bounds the work of a restart.
const FLUSH_INTERVAL: Duration = Duration::from_secs(2);
/// Without threads the input is still divided, so that tests take the same path as production.
const INLINE_LANES: usize = 3;

pub(crate) struct Shards {
    job: Arc<Deployment>,
    pool: Pool,
    /// A worker thread owns a shard while it runs its task; between tasks all of ours are here.
    shards: Vec<Option<Box<Shard>>>,
    local: Option<Arc<LocalState>>,
    flushed_at: Instant,
    /// Set to cut a restore short, whose result is then of no use.
    pub unwanted: Arc<AtomicBool>,
}

impl Shards {
    pub fn new(job: Arc<Deployment>) -> Result<Self, Error> {
        let settings = &job.settings;
        let local = (settings.state_dir.as_ref())
            .map(|dir| Arc::new(LocalState::new(dir.join(&job.id), settings.state_memory / 8)));
        Self::with_local(job, local)
    }

    /// Holds all its state in memory, and leaves the local copies alone.
    pub fn detached(job: Arc<Deployment>) -> Result<Self, Error> {
        Self::with_local(job, None)
    }

    /// A place to restore other shards in, with threads of its own.
    pub fn sibling(&self) -> Result<Self, Error> {
        Self::with_local(self.job.clone(), self.local())
    }

    fn with_local(job: Arc<Deployment>, local: Option<Arc<LocalState>>) -> Result<Self, Error> {
        let pool = Pool::new(job.settings.threads.min(job.shards as usize))?;
        let shards = (0..job.shards).map(|_| None).collect();
        Ok(Self { job, pool, shards, local, flushed_at: Instant::now(), unwanted: Arc::default() })
    }

    pub fn is_unwanted(&self) -> bool {
        self.unwanted.load(Ordering::Relaxed)
    }

    pub fn job(&self) -> &Deployment {
        &self.job
    }

    pub fn local(&self) -> Option<Arc<LocalState>> {
        self.local.clone()
    }

    /// How many shards can take input at once.
    pub fn lanes(&self) -> usize {
        let threads = self.job.settings.threads;
        if threads == 0 { INLINE_LANES } else { threads }.min(self.job.shards as usize)
    }

    /// Replaces the shards with these, empty.
    pub fn reset(&mut self, wanted: &BTreeSet<u32>) {
        let new =
            |index| wanted.contains(&index).then(|| Box::new(Shard::new(self.job.clone(), index)));
        self.shards = (0..self.job.shards).map(new).collect();
    }

    pub fn remove(&mut self, shard: u32) {
        self.shards[shard as usize] = None;
    }

    pub fn take_from(&mut self, mut other: Self, wanted: &BTreeSet<u32>) {
        for &shard in wanted {
            self.shards[shard as usize] = other.shards[shard as usize].take();
        }
    }

    /// Each of the job's shards, if it is here.
    pub fn places(&self) -> impl Iterator<Item = Option<&Shard>> {
        self.shards.iter().map(Option::as_deref)
    }

    pub fn iter(&self) -> impl Iterator<Item = &Shard> {
        self.shards.iter().flatten().map(|shard| &**shard)
    }

    pub fn dirty_bytes(&self) -> usize {
        self.iter().map(Shard::dirty_bytes).sum()
    }

    /// What each of the plan's waiting steps waits for, on any shard.
    pub fn alarms(&self) -> Vec<Alarms> {
        let mut all = vec![Alarms::NONE; self.job.plan.waiting_steps().len()];
        for shard in self.iter() {
            all.iter_mut().zip(shard.alarms()).for_each(|(all, one)| *all = all.earliest(one));
        }
        all
    }

    pub fn any_due(&self, times: &Times) -> bool {
        self.iter().any(|shard| shard.has_due(times))
    }

    /// Runs `work` on each shard that has a task, and returns the results in shard order.
    pub async fn run<T: Send + 'static, R: Send + 'static>(
        &mut self,
        tasks: Vec<Option<T>>,
        work: impl Fn(&mut Shard, T) -> Result<R, Setback> + Send + Sync + 'static,
    ) -> Result<Vec<R>, Setback> {
        let tasks = (tasks.into_iter().zip(&mut self.shards).enumerate())
            .filter_map(|(index, (task, shard))| Some((index, task?, shard.take()?)))
            .collect();
        let finished = self.pool.run(tasks, move |(index, task, mut shard): (_, _, Box<Shard>)| {
            (index, work(&mut shard, task), shard)
        });
        let (mut results, mut setback) = (Vec::new(), None::<Setback>);
        for (index, result, shard) in finished.await? {
            self.shards[index] = Some(shard);
            match result {
                Ok(result) => results.push(result),
                Err(next) => setback = Some(Setback::graver_of(setback, next)),
            }
        }
        setback.map_or(Ok(results), Err)
    }

    /// Runs `work` on the shards that `choose` picks.
    pub async fn run_on<R: Send + 'static>(
        &mut self,
        choose: impl Fn(&Shard) -> bool,
        work: impl Fn(&mut Shard) -> Result<R, Setback> + Send + Sync + 'static,
    ) -> Result<Vec<R>, Setback> {
        let tasks = self.places().map(|shard| shard.is_some_and(&choose).then_some(())).collect();
        self.run(tasks, move |shard, ()| work(shard)).await
    }

    pub async fn undo(&mut self) -> Result<(), Setback> {
        let undo = |shard: &mut Shard| {
            shard.undo();
            Ok(())
        };
        self.run_on(|_| true, undo).await.map(drop)
    }

    /// Takes the sealed round as committed, with the offsets at which its writes ended.
    pub async fn confirm(&mut self, ends: Offsets) -> Result<(), Setback> {
        self.run_on(Shard::has_sealed, move |shard| shard.confirm(&ends)).await?;
        self.fit_memory().await?;
        if self.flushed_at.elapsed() >= FLUSH_INTERVAL {
            self.flush_local().await?;
        }
        Ok(())
    }

    /// Shrinks the largest slices if all together are over the budget. No round may be sealed.
    pub async fn fit_memory(&mut self) -> Result<(), Setback> {
        let Some(local) = self.local() else { return Ok(()) };
        let mut budget = self.job.settings.state_memory;
        if local.is_open() {
            budget -= local.cache_bytes;
        }
        let sizes: Vec<_> =
            self.shards.iter_mut().flatten().flat_map(|s| s.memory_bytes()).collect();
        if sizes.iter().sum::<usize>() > budget {
            // An eviction visits every entry of a slice, so it makes room for many rounds at once.
            let cap = cap_for(sizes, budget / 4 * 3);
            self.run_on(|_| true, move |shard| shard.shrink_slices_to(cap, &local)).await?;
        }
        Ok(())
    }

    /// Shortens what the next start has to read. No round may be sealed.
    pub async fn flush_local(&mut self) -> Result<(), Setback> {
        if let Some(local) = self.local() {
            let write = move |shard: &mut Shard| {
                shard.write_snapshots(&local);
                Ok(())
            };
            self.run_on(Shard::wants_snapshots, write).await?;
        }
        self.flush_copies().await
    }

    pub async fn flush_copies(&mut self) -> Result<(), Setback> {
        self.flushed_at = Instant::now();
        let open = self.local().into_iter().filter(|local| local.is_open()).collect();
        self.pool.run(open, |local| local.flush()).await?.into_iter().collect()
    }

    /// Drops the shards and deletes their local copies.
    pub async fn discard_local(&mut self) -> Result<(), Error> {
        self.reset(&BTreeSet::new());
        let local = self.local().into_iter().collect();
        self.pool.run(local, |local| local.discard()).await?.into_iter().collect()
    }
}

/// The largest size that slices can be cut down to with their total within `budget`.
fn cap_for(mut sizes: Vec<usize>, mut budget: usize) -> usize {
    sizes.sort_unstable();
    for (index, &size) in sizes.iter().enumerate() {
        let share = budget / (sizes.len() - index);
        if size > share {
            return share;
        }
        budget -= size;
    }
    usize::MAX
}

#[test]
fn small_slices_stay_whole_and_large_ones_share_the_rest() {
    assert_eq!(cap_for(vec![500, 10, 900, 30], 240), 100);
    assert_eq!(cap_for(vec![10, 30], 240), usize::MAX);
}
