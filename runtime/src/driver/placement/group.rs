//! One of several instances, which a consumer group gives their shards.

use std::collections::BTreeSet;
use std::mem;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::OptionFuture;
use semel_client::Offsets;
use semel_operators::engine::{Alarms, Exchange};
use tokio::time::Instant;

use super::moves::Moves;
use super::standby::Standby;
use super::{Activity, Placement};
use crate::driver::intake::Intake;
use crate::driver::intake::clock::{first_wall_ms, next_look};
use crate::driver::intake::ticks::UPKEEP_INTERVAL;
use crate::driver::round::commit::{Commit, Committer};
use crate::driver::shards::Shards;
use crate::job::cluster::Status;
use crate::job::{Deployment, Finish, positions, progress};
use crate::monitor::meter::Standing;
use crate::shard::Setback;
use crate::support::task::Task;
use crate::{Error, ErrorKind};

/// Kafka expires the offset of a quiet partition, by default after a week, and other instances go by it.
const RETELL_INTERVAL: Duration = Duration::from_secs(3600);
/// How often an instance of a job with event time looks at the others.
const PEERS_INTERVAL: Duration = Duration::from_millis(500);

pub(super) struct Group {
    job: Arc<Deployment>,
    moves: Moves,
    /// Set if it works only while no other instance does.
    standby: Option<Standby>,
    /// What the others have last been told, and when they were last told every position.
    told: Option<(Status, Instant)>,
    finish: Finish,
    /// When to look at the manifest next.
    check_at: Instant,
    /// Set while another version waits for the job. It ends when every instance may stop.
    retirement: Option<Task<Result<(), Error>>>,
    has_retired: bool,
}

impl Group {
    pub async fn join(job: Arc<Deployment>) -> Result<Self, Error> {
        // Before joining, so that a member is never taken for one of another version.
        job.record_manifest().await?;
        let (mut moves, mut standby) = (Moves::new(job.clone()), None);
        match job.settings.is_standby {
            true => standby = Some(Standby::join(job.clone()).await?),
            false => moves.join().await?,
        }
        let (finish, check_at) = (Finish::default(), Instant::now() + UPKEEP_INTERVAL);
        Ok(Self {
            job,
            moves,
            standby,
            told: None,
            finish,
            check_at,
            retirement: None,
            has_retired: false,
        })
    }

    fn status(&self, (alarms, is_busy): Activity<'_>) -> Status {
        let (instance, is_retiring) = (&self.job.cluster().instance, self.retirement.is_some());
        Status {
            is_busy: is_busy || is_retiring,
            is_retiring,
            wall_ms: first_wall_ms(alarms),
            timers_ms: alarms.iter().map(|alarms| alarms.event_ms).collect(),
            id: instance.id.clone(),
            name: instance.name.clone(),
        }
    }

    /// Whether it should be a member that gets shards.
    fn is_on_duty(&self) -> bool {
        self.standby.as_ref().is_none_or(Standby::is_on_duty)
    }

    async fn check_manifest(&mut self) -> Result<(), Error> {
        let began = Instant::now();
        self.job.check_manifest().await?;
        if !self.job.is_wanted_by_successor().await {
            self.retirement = None;
        } else if self.retirement.is_none() {
            tracing::info!("another version of the job has started; handing over to it");
            let job = self.job.clone();
            self.retirement =
                Some(Task::spawn(async move { progress::retired(&job, job.cluster()).await }));
        }
        self.check_at = next_look(began, UPKEEP_INTERVAL);
        Ok(())
    }
}

#[async_trait]
impl Placement for Group {
    fn running(&self) -> &BTreeSet<u32> {
        &self.moves.running
    }

    fn coming(&self) -> BTreeSet<u32> {
        self.moves.coming()
    }

    fn standing(&self) -> Standing {
        self.moves.standing()
    }

    async fn forget(&mut self, shards: &mut Shards) {
        self.moves.restore_all(shards).await;
    }

    async fn restore(
        &mut self,
        shards: &mut Shards,
        _: &mut Committer,
    ) -> Result<Offsets, Setback> {
        self.moves.restore_all(shards).await;
        Ok(Offsets::new())
    }

    fn has_change(&mut self, shards: &Shards, not_before: Instant) -> Result<bool, Setback> {
        self.standby.iter_mut().try_for_each(Standby::check)?;
        let is_on_duty = self.is_on_duty();
        self.moves.follow(shards, not_before, is_on_duty)?;
        Ok(self.moves.has_change() || is_on_duty != self.moves.is_member())
    }

    async fn changed(&mut self) {
        let duty = OptionFuture::from(self.standby.as_mut().map(Standby::changed));
        let retirement = self.retirement.as_mut().filter(|_| !self.has_retired);
        tokio::select! {
            biased;
            () = self.moves.changed() => {}
            Some(()) = duty => {}
            Some(()) = OptionFuture::from(retirement.map(Task::ended)) => {}
        }
    }

    async fn apply(&mut self, shards: &mut Shards) -> Result<Offsets, Setback> {
        self.told = None;
        match (self.is_on_duty(), self.moves.is_member()) {
            (true, false) => self.moves.join().await?,
            (false, true) => self.moves.leave(shards).await,
            _ => {}
        }
        self.moves.apply(shards)
    }

    async fn look(&mut self, intake: &mut Intake, alarms: &[Alarms]) -> Result<(), Error> {
        let (job, now) = (self.job.clone(), Instant::now());
        if now >= self.check_at {
            self.check_manifest().await?;
        }
        intake.ticks.wake_at(self.check_at);
        intake.shuffles.is_retiring = self.retirement.is_some();
        if intake.shuffles.is_draining() || (0..job.inputs.len()).all(|it| !job.plan.is_timed(it)) {
            return Ok(());
        }
        if now >= intake.ticks.peers_at {
            self.finish.refresh(&job, job.cluster()).await?;
            if intake.shuffles.exchange() == Exchange::Topics {
                intake.tick_peers(job.cluster(), alarms).await?;
            }
            intake.ticks.peers_at = next_look(now, PEERS_INTERVAL);
        }
        intake.finish(self.finish.stages);
        intake.ticks.wake_at(intake.ticks.peers_at);
        Ok(())
    }

    fn has_news(&mut self, intake: &mut Intake, activity: Activity<'_>) -> bool {
        if self.moves.running.is_empty() {
            return false;
        }
        self.told.take_if(|(_, since)| since.elapsed() >= RETELL_INTERVAL);
        let Some((told, _)) = &self.told else {
            intake.moved.extend(intake.layout.own_indexes());
            return true;
        };
        *told != self.status(activity)
    }

    fn vouch(
        &mut self,
        commit: &mut Commit,
        intake: &Intake,
        activity: Activity<'_>,
    ) -> Result<(), Error> {
        let (job, status) = (&*self.job, self.status(activity));
        let cluster = job.cluster();
        commit.group = self.moves.proof()?;
        let places = [&commit.offsets, intake.committed()];
        commit.changes.extend(positions::encode(job, cluster, &intake.layout, places)?);

        // The watermarks that have come through a partition can be too long for an offset's metadata.
        let mut offsets: Offsets = mem::take(&mut commit.offsets);
        for partition in cluster.repartitions.iter().flat_map(|topic| &topic.partitions) {
            let offset = offsets.get(partition);
            offsets.extend(offset.map(|offset| (partition.clone(), offset)));
        }
        // These fence a round that read nothing, and make a shard's next owner wait for its outcome.
        let metadata = status.encode();
        for &shard in &self.moves.running {
            offsets.insert_with_metadata(
                cluster.shards.partitions[shard as usize].clone(),
                0,
                &metadata,
            );
        }
        commit.offsets = offsets;
        self.told = Some((status, self.told.as_ref().map_or_else(Instant::now, |it| it.1)));
        Ok(())
    }

    fn survives_fencing(&self) -> bool {
        true
    }

    async fn stored_positions(&mut self) -> Result<Offsets, Error> {
        let (job, mut stored) = (&*self.job, Offsets::new());
        for (_, positions) in positions::of_shards(job, job.cluster(), &self.moves.running).await? {
            stored.merge(positions);
        }
        Ok(stored)
    }

    fn has_retired(&mut self) -> Result<bool, Error> {
        if !self.has_retired && self.retirement.as_mut().is_some_and(Task::has_ended) {
            let outcome = self.retirement.as_mut().map_or(Ok(Ok(())), Task::outcome);
            // After a failure the next look at the manifest tries again.
            outcome
                .flatten()
                .inspect_err(|_| (self.retirement, self.check_at) = (None, Instant::now()))?;
            self.has_retired = true;
        }
        Ok(self.has_retired)
    }

    async fn leave(&mut self, shards: &mut Shards) -> Result<(), Error> {
        tokio::join!(biased; self.moves.stop(shards), OptionFuture::from(self.standby.take().map(Standby::leave)));
        let message =
            format!("job `{}` has been handed over to another version of it", self.job.id);
        if self.has_retired { Err(Error::new(ErrorKind::Fenced, message)) } else { Ok(()) }
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        self.job.cluster().instance.release();
    }
}
