//! A connection to a cluster, and the patience with which it is called.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::time::{Duration, Instant, SystemTime, UNIX_EPOCH};

use parking_lot::Mutex;

use super::KafkaConfig;
use super::fault::{Code, Fault};
use super::native::{Answer, Handle, Notice, Opener};
use super::settings::Settings;
use crate::backoff::Backoff;
use crate::error::{Action, Error, ErrorKind, Result};
use crate::topic::TopicPartition;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(15);

/// How long the first try of a question waits. It is short, since the broker may have died.
pub(super) const ASKING: Duration = Duration::from_secs(3);

/// How long the first try of a change waits. It is long, since a repeat may be refused.
pub(super) const CHANGING: Duration = Duration::from_secs(30);

const BACKOFF: Backoff = Backoff::new(Duration::from_millis(5), Duration::from_millis(500));

const MAX_GROUP_CLIENTS: usize = 16;

pub(super) struct Cluster {
    pub config: KafkaConfig,
    pub opener: Opener,
    /// Serves every look-up that concerns no group.
    pub look_ups: Arc<Handle>,
    pub known: KnownTopics,
    /// Partition counts that were made or seen a moment ago, which some brokers may lag behind.
    pub recent_topics: Mutex<HashMap<String, (u32, Instant)>>,
    /// Counts this client's changes to topics.
    pub topics_version: AtomicU64,
    /// The one used last is at the back.
    group_clients: tokio::sync::Mutex<VecDeque<(Arc<str>, Arc<Handle>)>>,
    is_closed: AtomicBool,
}

pub(super) async fn open(
    opener: &Opener,
    settings: Settings,
    listen: impl FnMut(Notice) + Send + 'static,
) -> Result<Arc<Handle>> {
    opener.open(settings, listen).await.map_err(|_| no_thread())?.map_err(|fault| fault.error())
}

pub(super) fn no_thread() -> Error {
    Error::new(ErrorKind::Other, "the system refuses to start another thread")
}

/// Waits for the answer to a request that may not have been made.
pub(super) async fn answer<T>(request: std::result::Result<Answer<T>, Fault>) -> Result<T> {
    async { request?.get().await }.await.map_err(|fault| fault.error())
}

impl Cluster {
    pub async fn connect(config: KafkaConfig) -> Result<Self> {
        config.check()?;
        let opener = Opener { trouble: Arc::default(), tokens: config.tokens.clone() };
        let cluster = Self {
            look_ups: open(&opener, Settings::for_look_ups(&config, None), drop).await?,
            config,
            opener,
            known: KnownTopics::default(),
            recent_topics: Mutex::default(),
            topics_version: AtomicU64::new(0),
            group_clients: tokio::sync::Mutex::default(),
            is_closed: AtomicBool::new(false),
        };
        cluster.greet().await?;
        Ok(cluster)
    }

    pub async fn disconnect(&self) {
        self.is_closed.store(true, Ordering::Relaxed);
        self.group_clients.lock().await.clear();
    }

    async fn greet(&self) -> Result<()> {
        let (start, brokers) = (Instant::now(), &self.config.brokers);
        let patience = self.config.timeout.min(CONNECT_TIMEOUT);
        let greeting = self.retry_for(patience, patience, |time| answer(self.look_ups.greet(time)));
        let mut greeting = std::pin::pin!(greeting);
        loop {
            match tokio::time::timeout(Duration::from_millis(50), &mut greeting).await {
                Ok(Err(error)) if error.kind() == ErrorKind::TimedOut => {
                    let cause = format!("no broker at {brokers} answered within {patience:?}");
                    return Err(Error::new(ErrorKind::Unavailable, cause));
                }
                Ok(result) => return result,
                Err(_) => {}
            }
            if let Some(fault) = self.opener.trouble.since(start)
                && matches!(fault.code, Code::Authentication | Code::SSL)
            {
                let error = fault.error().recast(ErrorKind::Denied);
                return Err(
                    error.context(format_args!("cannot log in to the cluster at {brokers}"))
                );
            }
        }
    }

    pub fn check_open(&self) -> Result<()> {
        match self.is_closed.load(Ordering::Relaxed) {
            true => Err(Error::new(ErrorKind::Closed, "the client is closed")),
            false => Ok(()),
        }
    }

    pub fn explain(&self, error: Error) -> Error {
        self.opener.trouble.explain(&self.config.brokers, error)
    }

    /// Repeats `attempt` while its failures may pass. It is told how long it may take, which is
    /// `first` at first and then longer.
    pub async fn retry<T, F>(
        &self,
        first: Duration,
        attempt: impl FnMut(Duration) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        self.retry_for(self.config.timeout, first, attempt).await
    }

    async fn retry_for<T, F>(
        &self,
        patience: Duration,
        first: Duration,
        mut attempt: impl FnMut(Duration) -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let (start, mut backoff) = (Instant::now(), BACKOFF);
        loop {
            self.check_open()?;
            let time = (first + start.elapsed() / 2).min(patience.saturating_sub(start.elapsed()));
            let pause = backoff.next_pause();
            match attempt(time).await {
                Err(error) if error.action() != Action::Retry => return Err(error),
                Err(error) if start.elapsed() + pause >= patience => {
                    return Err(self.explain(error));
                }
                Err(_) => tokio::time::sleep(pause).await,
                done => return done,
            }
        }
    }

    /// As [`retry`](Self::retry), for a request to a group's coordinator.
    pub async fn ask_group<T, F>(
        &self,
        group: &str,
        first: Duration,
        attempt: impl Fn(Arc<Handle>, Duration) -> F,
    ) -> Result<T>
    where
        F: Future<Output = std::result::Result<T, Fault>>,
    {
        if group.is_empty() {
            return Err(Error::config("a group's name cannot be empty"));
        }
        let attempt = |time| {
            let attempt = &attempt;
            async move {
                let client = self.group_client(group).await?;
                let fault = match attempt(client.clone(), time).await {
                    Ok(answer) => return Ok(answer),
                    Err(fault) => fault,
                };
                // librdkafka's admin calls never forget a coordinator that is still a broker,
                // and one that we have timed out ends only with its client.
                if matches!(fault.code, Code::NotCoordinator | Code::OperationTimedOut) {
                    self.group_clients.lock().await.retain(|(_, it)| !Arc::ptr_eq(it, &client));
                }
                Err(fault.error())
            }
        };
        let result = self.retry(first, attempt).await;
        result.map_err(|error| error.context(format_args!("group {group:?}")))
    }

    async fn group_client(&self, group: &str) -> Result<Arc<Handle>> {
        let mut clients = self.group_clients.lock().await;
        let index = clients.iter().position(|(name, _)| **name == *group);
        let (name, client) = match index.and_then(|index| clients.remove(index)) {
            Some(known) => known,
            None => {
                let settings = Settings::for_look_ups(&self.config, Some(group));
                (group.into(), open(&self.opener, settings, drop).await?)
            }
        };
        if clients.len() == MAX_GROUP_CLIENTS {
            clients.pop_front();
        }
        clients.push_back((name, client.clone()));
        Ok(client)
    }
}

pub(super) fn now_ms() -> i64 {
    SystemTime::now().duration_since(UNIX_EPOCH).map_or(0, |since| since.as_millis() as i64)
}

const MAX_KNOWN_TOPICS: usize = 100_000;

/// The partition counts that one of librdkafka's clients has seen. Asked about a partition that
/// it has not seen, librdkafka waits for it to appear instead of saying that it is missing.
#[derive(Default)]
pub(super) struct KnownTopics(Mutex<HashMap<Arc<str>, u32>>);

impl KnownTopics {
    /// Fails unless all these partitions exist.
    pub async fn check(
        &self,
        cluster: &Cluster,
        client: &Handle,
        partitions: &[TopicPartition],
    ) -> Result<()> {
        for at in partitions {
            if self.0.lock().get(at.topic()).is_some_and(|count| at.partition() < *count) {
                continue;
            }
            let count = cluster.shape(client, at.topic()).await?.partitions;
            if at.partition() >= count {
                let (name, partition) = (at.topic(), at.partition());
                let cause = format!(
                    "topic {name:?} has no partition {partition}; choose one below {count}"
                );
                return Err(Error::new(ErrorKind::UnknownTopic, cause));
            }
            let mut known = self.0.lock();
            if known.len() == MAX_KNOWN_TOPICS {
                known.clear();
            }
            known.insert(at.topic.clone(), count);
        }
        Ok(())
    }

    pub fn forget(&self, topic: &str) {
        self.0.lock().remove(topic);
    }
}
