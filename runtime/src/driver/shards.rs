//! A job's shards and the threads that work on them.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use semel_client::Offsets;
use semel_operators::engine::Alarms;
use tokio::time::Instant;

use crate::Error;
use crate::job::Deployment;
use crate::service::memory::Claim;
use crate::shard::pool::Pool;
use crate::shard::{LocalState, Setback, Shard};

/// Without threads the input is still divided, so that tests take the same path as production.
const INLINE_LANES: usize = 3;

pub(crate) struct Shards {
    job: Arc<Deployment>,
    pub(super) pool: Pool,
    /// A worker thread owns a shard while it runs its task; between tasks all of ours are here.
    shards: Vec<Option<Box<Shard>>>,
    local: Option<Arc<LocalState>>,
    /// What these shards use of a service's memory.
    pub(super) claim: Option<Claim>,
    pub(super) upkeep: Upkeep,
    /// The number of the segment that passes belong to.
    segment: u64,
    /// Set to cut a restore short, whose result is then of no use.
    pub unwanted: Arc<AtomicBool>,
}

impl Shards {
    pub fn new(job: Arc<Deployment>) -> Result<Self, Error> {
        let local = LocalState::of(&job).map(Arc::new);
        Self::with_local(job, local)
    }

    /// Shards that spill to a folder of their own, which must be [discarded](Self::discard_local) before and
    /// after. They share the memory of `beside`.
    pub fn scratch(
        job: &Arc<Deployment>,
        name: &str,
        beside: Option<&Self>,
    ) -> Result<Self, Error> {
        let shards = Self::with_local(job.clone(), LocalState::scratch(job, name).map(Arc::new))?;
        Ok(Self { upkeep: beside.map(|it| it.upkeep.sibling()).unwrap_or_default(), ..shards })
    }

    /// A place to restore other shards in, with threads of its own.
    pub fn sibling(&self) -> Result<Self, Error> {
        Ok(Self {
            upkeep: self.upkeep.sibling(),
            ..Self::with_local(self.job.clone(), self.local())?
        })
    }

    fn with_local(job: Arc<Deployment>, local: Option<Arc<LocalState>>) -> Result<Self, Error> {
        let (threads, shared) = (job.settings.threads, job.settings.shared.as_ref());
        let pool =
            Pool::new(threads.min(job.shards as usize), shared.map(|it| it.threads.clone()))?;
        let claim = shared.map(|it| it.memory.claim());
        let shards = (0..job.shards).map(|_| None).collect();
        Ok(Self {
            job,
            pool,
            shards,
            local,
            claim,
            upkeep: Upkeep::default(),
            segment: 1,
            unwanted: Arc::default(),
        })
    }

    pub fn is_unwanted(&self) -> bool {
        self.unwanted.load(Ordering::Relaxed)
    }

    pub fn job(&self) -> &Arc<Deployment> {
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
        self.upkeep.look_again();
    }

    pub fn remove(&mut self, shard: u32) {
        self.shards[shard as usize] = None;
        if self.claim.is_some() {
            self.upkeep.look_again();
        }
    }

    pub fn take_from(&mut self, mut other: Self, wanted: &BTreeSet<u32>) {
        for &shard in wanted {
            self.shards[shard as usize] = other.shards[shard as usize].take();
        }
        self.upkeep.look_again();
    }

    /// Each of the job's shards, if it is here.
    pub fn places(&self) -> impl Iterator<Item = Option<&Shard>> {
        self.shards.iter().map(Option::as_deref)
    }

    /// The same, for a pass that hands them to its tasks and puts them back.
    pub fn lend(&mut self) -> &mut Vec<Option<Box<Shard>>> {
        &mut self.shards
    }

    pub fn iter(&self) -> impl Iterator<Item = &Shard> {
        self.shards.iter().flatten().map(|shard| &**shard)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut Shard> {
        self.shards.iter_mut().flatten().map(|shard| &mut **shard)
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

    pub fn segment(&self) -> u64 {
        self.segment
    }

    /// Ends the present segment, which must have been closed.
    pub fn keep_segment(&mut self) {
        self.segment += 1;
    }

    pub async fn undo_segment(&mut self) -> Result<(), Setback> {
        let segment = self.segment;
        self.segment += 1;
        self.run_on(|shard| shard.has_worked_in(segment), Shard::undo_segment).await.map(drop)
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
        self.segment += 1;
        let undo = |shard: &mut Shard| {
            shard.undo();
            Ok(())
        };
        self.run_on(|_| true, undo).await.map(drop)
    }

    /// Takes the sealed round as committed, with the offsets at which its writes ended.
    pub async fn confirm(&mut self, ends: Offsets) -> Result<(), Setback> {
        let confirm = move |shard: &mut Shard| {
            shard.confirm(&ends);
            Ok(())
        };
        self.run_on(Shard::has_sealed, confirm).await?;
        self.tend().await
    }
}

#[derive(Default)]
pub(super) struct Upkeep {
    /// Held once for each shard that is here or in a sibling, since all have one budget.
    pub share: Arc<()>,
    pub shares: Vec<Arc<()>>,
    pub save_at: Option<Instant>,
    pub load_at: Option<Instant>,
    pub discards: Vec<Instant>,
}

impl Upkeep {
    pub fn sibling(&self) -> Self {
        Self { share: self.share.clone(), ..Self::default() }
    }

    /// Makes the next rest look for work, after shards have come.
    pub fn look_again(&mut self) {
        self.load_at = Some(Instant::now());
    }
}
