//! Asks the broker what a job cannot know by itself: how much input waits, and what hides it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use semel_client::{Client, Histogram, TopicPartition, TransactionInfo};
use semel_operators::engine::Topology;
use tokio::time::{Instant, timeout, timeout_at};

use super::counter::{COUNTING_TIME, Count, Counter, Stretch};
use super::groups::{self, Group};
use super::lag::{self, Extent, Extents, MAX_PARTITIONS};
use crate::Error;
use crate::job::Deployment;
use crate::job::letter::{Resent, first_waiting};
use crate::job::topics::{JobTopic, true_ends};
use crate::monitor::meter::{Measured, Seconds};

const PATIENCE: Duration = Duration::from_secs(3);
/// What is worth having, but is not worth a failed look, must be done within this.
const EXTRAS_TIME: Duration = Duration::from_millis(2500);
/// On a remote broker each search for the first waiting dead letter needs new connections.
const REMOTE_SEARCH: Duration = Duration::from_secs(5);
/// Between looks that are further apart, a broker's rate is left unknown.
const MAX_RATE_GAP_SECONDS: i64 = 60;
/// Only so many holds are traced to their transactions.
const MAX_TRACED_HOLDS: usize = 64;
pub(super) const MAX_GROUPS: usize = 10_000;

#[derive(Default)]
pub(super) struct Probed {
    pub extents: Extents,
    /// The oldest first.
    pub holds: Vec<Hold>,
    /// Every open transaction, the oldest first, if the broker lists them.
    pub open: Option<Vec<TransactionInfo>>,
    /// Those that have been neither sent back nor dismissed.
    pub dead_letters: Option<Count>,
    /// Those of any run that their topic still has.
    pub late_records: Option<Count>,
    /// Of each sink that has read its position.
    pub sink_lags: BTreeMap<String, Count>,
    /// Only for a broker alone.
    pub groups: Vec<Group>,
    /// Whether it has more partitions or groups than are looked at.
    pub is_partial: bool,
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
    /// Whether a group reads the partition. Only a broker alone looks.
    pub has_group: bool,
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
    first_waiting: Option<FirstWaiting>,
    counter: Counter,
    /// A lone broker's second, offsets and syncs at the last look.
    totals: Option<(i64, u64, Histogram)>,
    pub trend: Seconds,
}

/// The offset from which dead letters wait, and the state of the two topics that it follows from.
#[derive(Clone, Copy)]
struct FirstWaiting {
    offset: i64,
    letters: Extent,
    resent_end: Option<i64>,
    found_at: Instant,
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
        let deadline = Instant::now() + EXTRAS_TIME;
        let ask = async {
            match self.ask(client, job, deadline).await {
                // A topic may have been deleted between two questions.
                Err(_) => self.ask(client, job, deadline).await,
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

    async fn ask(
        &mut self,
        client: &Client,
        job: Option<&JobFacts>,
        deadline: Instant,
    ) -> Result<Probed, Error> {
        let mut partitions = match job {
            Some(job) => partitions_of(job).await?,
            None => all_partitions(client).await?,
        };
        let is_partial = job.is_none() && partitions.len() > MAX_PARTITIONS;
        partitions.truncate(partitions.len() - usize::from(is_partial));
        let extents = lag::extents(client, &partitions).await?;
        let mut probed = Probed { extents, is_partial, ..Probed::default() };
        // A remote broker has no such list, and one whose disk has failed refuses it.
        probed.open = client.admin().list_transactions().await.ok().map(|mut all| {
            all.retain(|transaction| transaction.age.is_some());
            all.sort_by_key(|transaction| std::cmp::Reverse(transaction.age));
            all
        });
        probed.holds = self.holds(client, &probed).await;
        let deadline = deadline.min(Instant::now() + COUNTING_TIME);
        match job {
            Some(job) => self.ask_of_job(job, &mut probed, deadline).await,
            None => self.ask_of_broker(client, &mut probed, deadline).await,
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
            holds.push(Hold { partition: at.clone(), extent, age, transaction, has_group: false });
        }
        holds.sort_by_key(|hold| std::cmp::Reverse(hold.age));
        holds
    }

    async fn ask_of_job(&mut self, job: &JobFacts, probed: &mut Probed, deadline: Instant) {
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
        self.count_of_job(job, probed, deadline).await;
    }

    /// Counts the records that wait for each sink, and those that have been set aside.
    async fn count_of_job(&mut self, facts: &JobFacts, probed: &mut Probed, deadline: Instant) {
        let (job, extents) = (&*facts.deployment, &probed.extents);
        let only = |topic: &Option<JobTopic>| extents.get_key_value(&topic.as_ref()?.partitions[0]);
        let mut letters = None;
        if let Some((at, extent)) = only(&job.dead_letters) {
            let last = self.first_waiting.map(|it| it.offset);
            // It is not known if a record in those topics is not ours.
            let first = timeout_at(deadline, self.find_first_waiting(job, *extent)).await;
            letters =
                first.map_or(last, Result::ok).map(|first| (at.clone(), extent.unread(first)));
        }
        let late = only(&job.late_records).map(|(at, extent)| (at.clone(), extent.unread(0)));
        let mut stretches: Vec<Stretch> = letters.iter().chain(&late).cloned().collect();
        let mut sinks = Vec::new();
        for sink in &facts.measured.sinks {
            let Some(stored) = sink.stored.borrow().clone() else { continue };
            let earlier = stretches.len();
            for (at, extent) in extents.iter().filter(|(at, _)| at.topic() == &*sink.topic) {
                let position = stored.get(at.partition() as usize).map_or(0, |it| *it);
                stretches.push((at.clone(), extent.unread(position)));
            }
            sinks.push((sink.name.clone(), stretches.len() - earlier));
        }
        let counts = self.counter.count(&job.outer_client, &stretches, deadline).await;
        let mut counts = counts.into_iter();
        probed.dead_letters = letters.and_then(|_| counts.next());
        probed.late_records = late.and_then(|_| counts.next());
        for (name, partitions) in sinks {
            probed.sink_lags.insert(name, counts.by_ref().take(partitions).sum());
        }
    }

    async fn find_first_waiting(
        &mut self,
        job: &Deployment,
        letters: Extent,
    ) -> Result<i64, Error> {
        if letters.lag(0) == 0 {
            return Ok(0);
        }
        let resent_end = match JobTopic::find(&job.client, &Resent::topic(&job.id)).await? {
            Some(topic) => {
                true_ends(&job.client, &topic.partitions).await?.get(&topic.partitions[0])
            }
            None => None,
        };
        if let Some(last) = self.first_waiting.filter(|last| last.resent_end == resent_end)
            && (last.letters == letters
                || (job.client.is_remote() && last.found_at.elapsed() < REMOTE_SEARCH))
        {
            return Ok(last.offset);
        }
        let (offset, found_at) = (first_waiting(&job.client, &job.id).await?, Instant::now());
        self.first_waiting = Some(FirstWaiting { offset, letters, resent_end, found_at });
        Ok(offset)
    }

    async fn ask_of_broker(&mut self, client: &Client, probed: &mut Probed, deadline: Instant) {
        // One whose disk has failed knows no groups.
        let listed = client.admin().list_groups().await.unwrap_or_default();
        probed.is_partial |= listed.len() > MAX_GROUPS;
        probed.groups = groups::describe(client, &listed[..listed.len().min(MAX_GROUPS)]).await;
        let read = probed.groups.iter().flat_map(Group::places).map(|place| &place.partition);
        let read = BTreeSet::from_iter(read);
        probed.holds.iter_mut().for_each(|hold| hold.has_group = read.contains(&hold.partition));
        let counter = (client, &mut self.counter);
        groups::measure(counter, &mut probed.groups, &probed.extents, deadline).await;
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
        let lag: Count = probed.groups.iter().filter_map(Group::lag).sum();
        self.trend.at(now * 1000).lag = Some(lag.records);
    }
}

/// Up to one more than are looked at.
async fn all_partitions(client: &Client) -> Result<Vec<TopicPartition>, Error> {
    let topics = client.admin().list_topics().await?;
    Ok(topics.iter().flat_map(|topic| topic.topic_partitions()).take(MAX_PARTITIONS + 1).collect())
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
