//! Asks the broker what a job cannot know by itself: how much input waits, and what hides it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use semel_client::{Client, Histogram, TopicPartition, TransactionInfo};
use semel_operators::engine::Topology;
use tokio::time::{Instant, timeout};

use super::lag::{self, Extent, Extents, Place};
use crate::Error;
use crate::job::Deployment;
use crate::job::letter::{Resent, first_waiting};
use crate::job::topics::{JobTopic, true_ends};
use crate::monitor::meter::{Measured, Seconds};

const PATIENCE: Duration = Duration::from_secs(3);
/// On a remote broker each count of dead letters needs a new connection.
const REMOTE_RECOUNT: Duration = Duration::from_secs(5);
/// Between looks that are further apart, a broker's rate is left unknown.
const MAX_RATE_GAP_SECONDS: i64 = 60;
/// Only so many holds are traced to their transactions.
const MAX_TRACED_HOLDS: usize = 64;

#[derive(Default)]
pub(super) struct Probed {
    pub extents: Extents,
    /// The oldest first.
    pub holds: Vec<Hold>,
    /// Every open transaction, the oldest first, if the broker lists them.
    pub open: Option<Vec<TransactionInfo>>,
    /// Those that have been neither sent back nor dismissed.
    pub dead_letters: Option<u64>,
    /// Only for a broker alone.
    pub groups: Vec<(String, Vec<Place>)>,
    /// For how long input has been seen to wait without a commit.
    pub stalled_for: Duration,
}

/// A partition that cannot be read to its end.
pub(super) struct Hold {
    pub partition: TopicPartition,
    pub extent: Extent,
    /// The transaction's age; or, without one, for how long the hold has been seen.
    pub age: Duration,
    pub transaction: Option<TransactionInfo>,
}

/// What one look leaves for the next.
#[derive(Default)]
pub(super) struct Prober {
    run: u64,
    last: Option<(Instant, Result<Arc<Probed>, String>)>,
    /// Each held partition's stable offset, and when it was first seen there.
    held: BTreeMap<TopicPartition, (i64, Instant)>,
    /// The rounds that had committed when input was first seen to wait.
    lagging: Option<(u64, Instant)>,
    /// The ends of the two topics behind the count, when it was made, and the count.
    dead_letters: Option<((Extent, Option<i64>), Instant, u64)>,
    /// A lone broker's second, offsets and syncs at the last look.
    totals: Option<(i64, u64, Histogram)>,
    pub trend: Seconds,
}

impl Prober {
    /// Someone who has waited for another's look gets that one.
    pub async fn look(
        &mut self,
        run: u64,
        client: &Client,
        job: Option<&JobFacts>,
        asked_at: Instant,
    ) -> Result<Arc<Probed>, String> {
        if self.run != run {
            *self = Self { run, ..Self::default() };
        }
        if let Some((_, outcome)) = self.last.as_ref().filter(|(ended, _)| *ended > asked_at) {
            return outcome.clone();
        }
        let ask = async {
            match self.ask(client, job).await {
                // A topic may have been deleted between two questions.
                Err(_) => self.ask(client, job).await,
                answered => answered,
            }
        };
        let outcome = match timeout(PATIENCE, ask).await {
            Ok(outcome) => outcome.map(Arc::new).map_err(|error| error.to_string()),
            Err(_) => Err(format!("it gave no answer within {} s", PATIENCE.as_secs())),
        };
        self.last = Some((Instant::now(), outcome.clone()));
        outcome
    }

    async fn ask(&mut self, client: &Client, job: Option<&JobFacts>) -> Result<Probed, Error> {
        let partitions = match job {
            Some(job) => partitions_of(job).await?,
            None => lag::all_partitions(client).await?,
        };
        let mut probed =
            Probed { extents: lag::extents(client, &partitions).await?, ..Probed::default() };
        // A remote broker has no such list, and one whose disk has failed refuses it.
        probed.open = client.admin().list_transactions().await.ok().map(|mut all| {
            all.retain(|transaction| transaction.age.is_some());
            all.sort_by_key(|transaction| std::cmp::Reverse(transaction.age));
            all
        });
        probed.holds = self.holds(client, &probed).await;
        match job {
            Some(job) => self.ask_of_job(job, &mut probed).await,
            None => self.ask_of_broker(client, &mut probed).await,
        }
        Ok(probed)
    }

    async fn holds(&mut self, client: &Client, probed: &Probed) -> Vec<Hold> {
        let (earlier, mut holds) = (std::mem::take(&mut self.held), Vec::new());
        for (at, &extent) in probed.extents.iter().filter(|(_, extent)| extent.held() > 0) {
            let seen = earlier.get(at).filter(|(stable, _)| *stable == extent.stable);
            let since = seen.map_or_else(Instant::now, |(_, since)| *since);
            self.held.insert(at.clone(), (extent.stable, since));
            let mut transaction = None;
            if let Some(open) = probed.open.as_ref().filter(|_| holds.len() < MAX_TRACED_HOLDS) {
                let producers = client.admin().describe_producers(at).await.unwrap_or_default();
                let first = producers.iter().find(|it| it.transaction_start == Some(extent.stable));
                let is_its = |it: &&TransactionInfo| Some(it.producer_id) == first.map(|it| it.id);
                transaction = open.iter().find(is_its).cloned();
            }
            let age = transaction.as_ref().and_then(|it| it.age).unwrap_or_else(|| since.elapsed());
            holds.push(Hold { partition: at.clone(), extent, age, transaction });
        }
        holds.sort_by_key(|hold| std::cmp::Reverse(hold.age));
        holds
    }

    async fn ask_of_job(&mut self, job: &JobFacts, probed: &mut Probed) {
        let (client, measured) = (&job.deployment.client, &job.measured);
        let lag_at = |(at, offset)| probed.extents.get(at).map(|it: &Extent| it.lag(offset));
        let lag: u64 = measured.positions.iter().filter_map(lag_at).sum();
        if !measured.positions.is_empty() && !measured.is_rebuilding {
            self.trend.at(client.now_ms()).lag = Some(lag);
        }
        let rounds = measured.stats.rounds_committed;
        let earlier = self.lagging.filter(|(then, _)| *then == rounds);
        self.lagging = (lag > 0).then(|| earlier.unwrap_or((rounds, Instant::now())));
        probed.stalled_for = self.lagging.map(|(_, since)| since.elapsed()).unwrap_or_default();
        // The rest is worth having even if this takes too long, or a record in those topics is not ours.
        let counted = timeout(PATIENCE / 2, self.count_dead_letters(job, &probed.extents)).await;
        let last = self.dead_letters.map(|(.., count)| count);
        probed.dead_letters = counted.map_or(last, |counted| counted.ok().flatten());
    }

    async fn count_dead_letters(
        &mut self,
        JobFacts { deployment: job, .. }: &JobFacts,
        extents: &Extents,
    ) -> Result<Option<u64>, Error> {
        let at = job.dead_letters.as_ref().map(|topic| &topic.partitions[0]);
        let Some((at, &extent)) = at.and_then(|at| extents.get_key_value(at)) else {
            return Ok(None);
        };
        if extent.lag(0) == 0 {
            return Ok(Some(0));
        }
        let resent_end = match JobTopic::find(&job.client, &Resent::topic(&job.id)).await? {
            Some(topic) => {
                true_ends(&job.client, &topic.partitions).await?.get(&topic.partitions[0])
            }
            None => None,
        };
        if let Some((ends, counted_at, count)) = self.dead_letters
            && (ends == (extent, resent_end)
                || (job.client.is_remote() && counted_at.elapsed() < REMOTE_RECOUNT))
        {
            return Ok(Some(count));
        }
        let first = first_waiting(&job.client, &job.id).await?.max(extent.start);
        let count = lag::count_records(&job.client, &[(at.clone(), first..extent.stable)]).await[0];
        self.dead_letters = Some(((extent, resent_end), Instant::now(), count));
        Ok(Some(count))
    }

    async fn ask_of_broker(&mut self, client: &Client, probed: &mut Probed) {
        // One whose disk has failed knows no groups.
        let groups = lag::group_offsets(client).await.unwrap_or_default();
        probed.groups = lag::places(client, groups, &probed.extents).await;
        let now = client.now_ms().div_euclid(1000);
        let offsets = probed.extents.values().map(|extent| extent.end as u64).sum();
        let syncs = client.broker_readings().unwrap_or_default().syncs;
        if let Some((then, earlier, earlier_syncs)) =
            self.totals.replace((now, offsets, syncs.clone()))
            && (0..=MAX_RATE_GAP_SECONDS).contains(&(now - then))
        {
            let seconds = (then + 1).min(now)..=now;
            let (count, records) = ((now - then).max(1) as u64, offsets.saturating_sub(earlier));
            for (index, second) in (0..).zip(seconds) {
                let share = records / count + u64::from(index < records % count);
                self.trend.at(second * 1000).records += share;
            }
            let count = syncs.count().saturating_sub(earlier_syncs.count());
            let time = syncs.sum.saturating_sub(earlier_syncs.sum);
            self.trend.at(now * 1000).add_commits(count, time, Duration::ZERO);
        }
        let places = probed.groups.iter().flat_map(|(_, places)| places);
        self.trend.at(now * 1000).lag = Some(places.map(|place| place.lag).sum());
    }
}

/// Those that the job or its sinks read, and those that it writes for others.
async fn partitions_of(job: &JobFacts) -> Result<Vec<TopicPartition>, Error> {
    let (deployment, measured) = (&job.deployment, &job.measured);
    let mut all = BTreeSet::from_iter(measured.positions.iter().map(|(at, _)| at.clone()));
    all.extend(measured.waiting.iter().map(|(waiting, _)| waiting.partition.clone()));
    let changelogs = deployment.changelogs.iter().filter(|_| measured.restore.is_some());
    let topics = deployment.outputs.iter().chain(deployment.set_aside()).chain(changelogs);
    all.extend(topics.flat_map(|topic| topic.partitions.iter().cloned()));
    for sink in &measured.sinks {
        let topic = JobTopic::find(&deployment.client, &sink.topic).await?;
        all.extend(topic.into_iter().flat_map(|topic| topic.partitions));
    }
    Ok(all.into_iter().collect())
}

pub(super) struct JobFacts {
    pub deployment: Arc<Deployment>,
    pub topology: Arc<Topology>,
    pub measured: Measured,
}

impl JobFacts {
    pub fn state_dir(&self) -> Option<PathBuf> {
        Some(self.deployment.settings.state_dir.as_ref()?.join(&self.deployment.id))
    }
}
