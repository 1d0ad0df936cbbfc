//! Tells the driver where the transactions of this process's sources end, so that no round stops inside one.

use std::collections::{BTreeSet, HashSet, VecDeque};
use std::time::Duration;

use parking_lot::Mutex;
use semel_client::{Offsets, TopicPartition};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::Deployment;
use super::topics::{JobTopic, committed_from_start};
use crate::Error;

/// Beyond this many commits that wait for the job, neighbours are taken as one.
const MAX_WAITING: usize = 4096;
/// Several times as long as a job on Kafka takes to find a new topic.
const MATCHED_WITHIN: Duration = Duration::from_secs(30);

#[derive(Default)]
pub(crate) struct Arrivals {
    state: Mutex<State>,
    news: Notify,
    /// Whether this instance runs any shard. A source must be where its records are read.
    pub is_working: watch::Sender<bool>,
}

#[derive(Default)]
struct State {
    /// Those that sources write to.
    topics: BTreeSet<String>,
    /// How far the job may read them. No transaction lies on both sides of it.
    limit: Offsets,
    /// The offsets after each later commit.
    waiting: VecDeque<Offsets>,
    /// The partitions that a commit under way writes to.
    open: HashSet<TopicPartition>,
}

/// A source's commit that is under way. There is one at a time.
pub(crate) struct Arriving<'a>(&'a Arrivals);

impl Deployment {
    /// Notes that sources write to these topics. None of this process may be committing.
    pub async fn expect_arrivals(&self, topics: &[String]) -> Result<(), Error> {
        let mut partitions = Vec::new();
        for name in topics.iter().filter(|name| self.input_index(name).is_some()) {
            partitions.extend(
                JobTopic::find(&self.client, name).await?.into_iter().flat_map(|it| it.partitions),
            );
        }
        // Until the job has found a topic by its pattern, it cannot wait for the records there.
        let is_unknown = |at: &TopicPartition| self.input_topic(at.topic()).is_none();
        let deadline = Instant::now() + MATCHED_WITHIN;
        while *self.arrivals.is_working.borrow()
            && partitions.iter().any(is_unknown)
            && Instant::now() < deadline
        {
            tokio::time::sleep(super::POLL_INTERVAL).await;
        }
        if !partitions.is_empty() {
            let consumer = self.client.consumer(committed_from_start()).await?;
            self.arrivals.expect(consumer.end_offsets(&partitions).await?);
        }
        Ok(())
    }
}

impl Arrivals {
    fn expect(&self, ends: Offsets) {
        let mut state = self.state.lock();
        state.topics.extend(ends.iter().map(|(partition, _)| partition.topic().into()));
        state.waiting.push_back(ends);
        self.news.notify_one();
    }

    /// Forgets a topic that has been deleted. One of the same name has other offsets.
    pub fn forget(&self, partitions: &[TopicPartition]) {
        let State { topics, limit, waiting, .. } = &mut *self.state.lock();
        for partition in partitions {
            topics.remove(partition.topic());
            waiting.iter_mut().chain([&mut *limit]).for_each(|it| _ = it.remove(partition));
        }
    }

    pub fn begin(&self) -> Arriving<'_> {
        Arriving(self)
    }

    /// It grows when a source comes with further topics.
    pub fn topics(&self) -> usize {
        self.state.lock().topics.len()
    }

    /// How far the job may read a partition, unless no source writes to it.
    pub fn limit(&self, partition: &TopicPartition) -> Option<i64> {
        let state = self.state.lock();
        state.topics.contains(partition.topic()).then(|| state.limit.get(partition).unwrap_or(0))
    }

    /// Moves the limit past the next commit, and past those after it that have been fetched, up to so many
    /// records in all. A round cannot end between them.
    pub fn advance(&self, fetched: &Offsets, mut records: i64) {
        let State { limit, waiting, open, .. } = &mut *self.state.lock();
        let is_fetched = |commit: &mut Offsets| {
            commit.iter().all(|(at, end)| fetched.get(at).is_none_or(|offset| offset >= end))
        };
        let size = |commit: &Offsets, limit: &Offsets| -> i64 {
            commit.iter().map(|(at, end)| (end - limit.get(at).unwrap_or(0)).max(0)).sum()
        };
        let mut next = waiting.pop_front();
        while let Some(commit) = next {
            records -= size(&commit, limit);
            raise(limit, commit.iter());
            next = waiting.pop_front_if(|it| is_fetched(it) && size(it, limit) <= records);
        }
        if waiting.is_empty() {
            // Anything else that has been fetched is from another writer.
            raise(limit, fetched.iter().filter(|(at, _)| !open.contains(at)));
        }
    }

    /// Moves the limit past all commits, for a job that may stand anywhere among them.
    pub fn advance_fully(&self) {
        let State { limit, waiting, .. } = &mut *self.state.lock();
        waiting.drain(..).for_each(|commit| raise(limit, commit.iter()));
    }

    /// Ends when the limit may be able to advance. Cancel-safe.
    pub async fn changed(&self) {
        self.news.notified().await;
    }
}

impl Arriving<'_> {
    /// Comes before the first write to each partition.
    pub fn writes_to<'a>(&self, partitions: impl Iterator<Item = &'a TopicPartition>) {
        self.0.state.lock().open.extend(partitions.cloned());
    }

    /// Takes the offsets after its records.
    pub fn committed(self, ends: Offsets) {
        let waiting = &mut self.0.state.lock().waiting;
        if waiting.len() >= MAX_WAITING {
            let mut commits = std::mem::take(waiting).into_iter();
            while let Some(mut first) = commits.next() {
                raise(&mut first, commits.next().unwrap_or_default().iter());
                waiting.push_back(first);
            }
        }
        waiting.push_back(ends);
    }
}

impl Drop for Arriving<'_> {
    fn drop(&mut self) {
        self.0.state.lock().open.clear();
        self.0.news.notify_one();
    }
}

fn raise<'a>(offsets: &mut Offsets, to: impl Iterator<Item = (&'a TopicPartition, i64)>) {
    for (partition, offset) in to {
        if offsets.get(partition) < Some(offset) {
            offsets.insert(partition.clone(), offset);
        }
    }
}
