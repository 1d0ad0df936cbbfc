//! Shards that come and go, as the group decides.
//!
//! Shards that arrive are restored on a task of their own, so the others keep committing.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use futures::future::OptionFuture;
use semel_client::{
    ConsumerConfig, ErrorKind as ClientErrorKind, GroupMetadata, Member, MemberChange, Offsets,
};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::warm::WarmCopy;
use crate::driver::shards::Shards;
use crate::driver::state::restore::restore;
use crate::job::cluster::Status;
use crate::job::topics::committed_from_start;
use crate::job::{Deployment, group_offsets, positions};
use crate::monitor::meter::Standing;
use crate::shard::Setback;
use crate::support::task::Task;
use crate::{Error, ErrorKind};

/// How long the shards of an instance that has died stand still, unless it is restarted first.
const SESSION_TIMEOUT: Duration = Duration::from_secs(10);
/// Offsets that are pending for longer than this may be those of an instance that has died.
const PENDING_PATIENCE: Duration = Duration::from_millis(200);

/// Restored shards, and each one's place in its partitions.
type Arrival = (Shards, Vec<(u32, Offsets)>);

pub(super) struct Moves {
    job: Arc<Deployment>,
    /// A standby is no member while it stands by.
    member: Option<Member>,
    /// The state that a standby keeps meanwhile.
    warm: Option<WarmCopy>,
    /// The shards that are running.
    pub running: BTreeSet<u32>,
    /// Those that are ours and that no restore has taken up.
    queued: BTreeSet<u32>,
    /// Those of the present restore that have been ours since it began.
    arriving: BTreeSet<u32>,
    restore: Option<Task<Result<Arrival, Setback>>>,
    unwanted: Arc<AtomicBool>,
    /// Running shards that have to go, and what keeps the group waiting for them.
    leaving: BTreeSet<u32>,
    releases: Vec<oneshot::Sender<()>>,
    /// Whether the group has yet to say which shards are ours.
    is_joining: bool,
    /// Whether that is because it has dropped this instance, whose shards others have by now.
    was_dropped: bool,
}

pub(super) fn member_config(job: &Deployment) -> ConsumerConfig {
    committed_from_start().group(&job.id).session_timeout(SESSION_TIMEOUT)
}

/// Explains why a member has failed.
pub(super) fn member_failure(error: semel_client::Error) -> Error {
    match error.kind() {
        ClientErrorKind::Fenced | ClientErrorKind::Rebalanced => {
            let way_out = "is its data directory a copy of another instance's?";
            Error::new(ErrorKind::Fenced, format!("{error}; {way_out}"))
        }
        _ => error.into(),
    }
}

impl Moves {
    pub fn new(job: Arc<Deployment>) -> Self {
        let (running, queued, arriving, leaving, releases, unwanted, was_dropped) =
            Default::default();
        let (member, warm, restore, is_joining) = (None, None, None, false);
        Self {
            job,
            member,
            warm,
            running,
            queued,
            arriving,
            restore,
            unwanted,
            leaving,
            releases,
            is_joining,
            was_dropped,
        }
    }

    pub fn is_member(&self) -> bool {
        self.member.is_some()
    }

    pub async fn join(&mut self) -> Result<(), Error> {
        let (cluster, mut config) = (self.job.cluster(), member_config(&self.job));
        if let Some(id) = cluster.instance.static_id() {
            config = config.instance_id(id);
        }
        self.member = Some(self.job.client.join(config, cluster.shards.name()).await?);
        (self.is_joining, self.was_dropped) = (true, false);
        Ok(())
    }

    /// Gives up every shard, and leaves the group.
    pub async fn leave(&mut self, shards: &mut Shards) {
        self.restore_all(shards).await;
        self.queued.clear();
        self.leave_group().await;
    }

    /// Leaves the group for good. `shards` gets the warm copy, if there is one.
    pub async fn stop(&mut self, shards: &mut Shards) {
        self.leave_group().await;
        if let Some(Some((warm, _))) =
            OptionFuture::from(self.warm.take().map(WarmCopy::stop)).await
        {
            shards.take_from(warm, &(0..self.job.shards).collect());
        }
    }

    async fn leave_group(&mut self) {
        self.releases.clear();
        self.is_joining = false;
        if let Some(Err(error)) =
            OptionFuture::from(self.member.take().as_ref().map(Member::leave)).await
        {
            tracing::warn!(%error, "the other instances will wait for this one's session to end");
        }
    }

    pub fn proof(&self) -> Result<GroupMetadata, Error> {
        let no_member = || Error::new(ErrorKind::Internal, "a standby has run a round");
        Ok(self.member.as_ref().ok_or_else(no_member)?.proof()?)
    }

    /// Takes in the group's decisions. If it has dropped this instance, the open round is lost.
    pub fn follow(
        &mut self,
        shards: &Shards,
        not_before: Instant,
        is_on_duty: bool,
    ) -> Result<(), Setback> {
        let take_change =
            |member: &Option<Member>| member.as_ref().map_or(Ok(None), Member::take_change);
        while let Some(change) =
            take_change(&self.member).map_err(|it| Setback::Fatal(member_failure(it)))?
        {
            match change {
                MemberChange::Assigned(shards) => {
                    self.note_move(&shards, "taking over shards");
                    self.is_joining = false;
                    self.queued.extend(shards.into_iter().filter(|&shard| shard < self.job.shards));
                }
                MemberChange::Revoked(shards, release) => {
                    self.note_move(&shards, "handing over shards");
                    self.give_up(&shards);
                    self.releases.push(release);
                }
                MemberChange::Lost => {
                    (self.is_joining, self.was_dropped) = (true, true);
                    self.give_up(&Vec::from_iter(0..self.job.shards));
                    let cause =
                        "the group has dropped this instance, which was silent for too long";
                    return Err(Setback::Replay(Error::new(ErrorKind::Fenced, cause)));
                }
            }
        }
        if self.leaving.is_empty() {
            self.releases.clear();
        }
        if let Some(warm) = &mut self.warm {
            warm.check()?;
        } else if !is_on_duty && !self.is_member() {
            self.warm = Some(WarmCopy::start(shards.sibling()?));
        }
        if self.restore.is_none() && !self.queued.is_empty() {
            self.arriving = mem::take(&mut self.queued);
            let place = shards.sibling()?;
            self.unwanted = place.unwanted.clone();
            self.restore = Some(Task::spawn(bring(
                place,
                self.warm.take(),
                self.arriving.clone(),
                not_before,
            )));
        }
        self.job.meter.standing(self.standing());
        Ok(())
    }

    /// Most rebalances leave most instances as they were.
    fn note_move(&self, shards: &[u32], what: &str) {
        if !shards.is_empty() {
            tracing::info!(?shards, "{what}");
            self.job.meter.rebalanced();
        }
    }

    fn give_up(&mut self, shards: &[u32]) {
        self.queued.retain(|shard| !shards.contains(shard));
        self.arriving.retain(|shard| !shards.contains(shard));
        self.unwanted.fetch_or(self.arriving.is_empty(), Ordering::Relaxed);
        self.leaving.extend(shards.iter().filter(|shard| self.running.contains(shard)));
    }

    pub fn standing(&self) -> Standing {
        let coming = match &self.warm {
            Some(warm) if !warm.is_warm() => self.job.shards as usize,
            _ => self.queued.len() + self.arriving.len(),
        };
        Standing { running: self.running.len(), coming, is_joining: self.is_joining }
    }

    /// The shards that are ours and not running yet, or that may be about to be.
    pub fn coming(&self) -> BTreeSet<u32> {
        match self.is_joining && !self.was_dropped {
            true => (0..self.job.shards).collect(),
            false => &self.queued | &self.arriving,
        }
    }

    /// Whether [`apply`](Self::apply) has something to do.
    pub fn has_change(&mut self) -> bool {
        !self.leaving.is_empty() || self.restore.as_mut().is_some_and(Task::has_ended)
    }

    /// Waits until there may be something to follow or apply. Cancel-safe.
    pub async fn changed(&mut self) {
        let restore =
            self.restore.as_mut().and_then(|task| (!task.has_ended()).then(|| task.ended()));
        tokio::select! {
            biased;
            Some(()) = OptionFuture::from(restore) => {}
            Some(()) = OptionFuture::from(self.member.as_ref().map(Member::changed)) => {}
            Some(()) = OptionFuture::from(self.warm.as_mut().map(WarmCopy::changed)) => {}
            else => std::future::pending().await,
        }
    }

    /// Lets shards go and takes restored ones in, whose positions it returns. No round may be under way.
    pub fn apply(&mut self, shards: &mut Shards) -> Result<Offsets, Setback> {
        for shard in mem::take(&mut self.leaving) {
            self.running.remove(&shard);
            shards.remove(shard);
        }
        self.releases.clear();
        let mut positions = Offsets::new();
        let Some(mut task) = self.restore.take_if(Task::has_ended) else { return Ok(positions) };
        let arrived = mem::take(&mut self.arriving);
        let (restored, by_shard) = task.outcome()?.inspect_err(|_| self.queued.extend(&arrived))?;
        shards.take_from(restored, &arrived);
        self.running.extend(&arrived);
        by_shard
            .into_iter()
            .filter(|it| arrived.contains(&it.0))
            .for_each(|it| positions.merge(it.1));
        Ok(positions)
    }

    /// Forgets what memory holds of every shard, to restore it from the log.
    pub async fn restore_all(&mut self, shards: &mut Shards) {
        // Its threads must be done with the local copies before another restore uses them.
        if let Some(mut task) = self.restore.take() {
            self.unwanted.store(true, Ordering::Relaxed);
            task.ended().await;
        }
        self.running.iter().for_each(|&shard| shards.remove(shard));
        self.queued.extend(mem::take(&mut self.running).difference(&mem::take(&mut self.leaving)));
        self.queued.append(&mut self.arriving);
    }
}

async fn bring(
    mut shards: Shards,
    warm: Option<WarmCopy>,
    wanted: BTreeSet<u32>,
    not_before: Instant,
) -> Result<Arrival, Setback> {
    let job = &*shards.job().clone();
    sleep_until(not_before).await;
    let (warm, ended) = tokio::join!(biased; OptionFuture::from(warm.map(WarmCopy::stop)), end_last_owners(job, &wanted));
    ended?;
    let restored = async {
        let Some((warm, following)) = warm.flatten() else {
            return restore(&mut shards, (&job.changelogs, &wanted), job.meter.restoring()).await;
        };
        shards.take_from(warm, &wanted);
        following.finish(&mut shards, job.meter.restoring()).await
    };
    let (positions, restored) =
        tokio::join!(biased; positions::of_shards(job, job.cluster(), &wanted), restored);
    restored?;
    // Another version may have started while this instance was out of the group.
    job.check_manifest().await?;
    Ok((shards, positions?))
}

/// The last owners can no longer send offsets, so once none are pending they can commit nothing more.
async fn end_last_owners(job: &Deployment, shards: &BTreeSet<u32>) -> Result<(), Error> {
    let partitions =
        shards.iter().map(|&shard| job.cluster().shards.partitions[shard as usize].clone());
    let (partitions, consumer) = (Vec::from_iter(partitions), job.group_consumer().await?);
    let abort = async {
        sleep(PENDING_PATIENCE).await;
        if let Err(error) = fence_absent_owners(job, shards).await {
            tracing::warn!(%error, "waiting for the last owner's transaction to time out");
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        committed = consumer.committed(&partitions) => Ok(committed.map(drop)?),
        never = abort => never,
    }
}

/// Aborts the open transactions of those last owners that the group has dropped. One that is alive after all
/// starts again from its last commit.
async fn fence_absent_owners(job: &Deployment, shards: &BTreeSet<u32>) -> Result<(), Error> {
    let (cluster, members) =
        (job.cluster(), job.client.admin().describe_group(&job.id).await?.members);
    // A member without a name could be any of them.
    let nameless = members.iter().filter(|member| member.instance_id.is_none()).count();
    if nameless > usize::from(cluster.instance.static_id().is_none()) {
        return Ok(());
    }
    let statuses = Status::of_shards(cluster, &group_offsets(job).await?);
    let owners = shards.iter().filter_map(|&shard| Some(&statuses[shard as usize].as_ref()?.id));
    let is_absent = |id: &&String| {
        **id != cluster.instance.id && members.iter().all(|it| it.instance_id.as_ref() != Some(id))
    };
    for id in BTreeSet::from_iter(owners.filter(is_absent)) {
        job.rounds_producer_of(id).await?;
    }
    Ok(())
}
