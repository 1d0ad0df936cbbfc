//! Describing, creating and changing topics.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::cluster::{ASKING, CHANGING, Cluster, answer};
use super::native::{Handle, Shape};
use crate::backend::Place;
use crate::error::{Error, ErrorKind, Result};
use crate::reading::Isolation;
use crate::topic::TopicPartition;
use crate::topic::{NewTopic, TopicInfo, TopicSetting};

/// How long a change may take to reach every broker.
const PROPAGATION: Duration = Duration::from_secs(10);

/// A broker makes the files of new partitions one by one, and tells of a topic only after that.
const CREATION: Duration = Duration::from_secs(120);

const MIN_IN_SYNC: &str = "min.insync.replicas";

impl Cluster {
    pub async fn shape(&self, client: &Handle, name: &str) -> Result<Shape> {
        let ask = |time| async move {
            let shape = answer(client.shape(name, time)).await?;
            match self.recent_size(name) > Some(shape.partitions) {
                true => {
                    Err(Error::new(ErrorKind::Unavailable, "a broker lacks its new partitions"))
                }
                false => Ok(shape),
            }
        };
        self.ask_about(name, ask).await
    }

    pub async fn settings(&self, name: &str) -> Result<Vec<TopicSetting>> {
        let settings =
            self.ask_about(name, |time| answer(self.look_ups.settings(name, time))).await;
        let mut settings = settings.map_err(|error| match error.kind() {
            ErrorKind::Denied => error.context("DescribeConfigs is needed"),
            _ => error,
        })?;
        settings.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(settings)
    }

    pub async fn describe(&self, name: &str) -> Result<TopicInfo> {
        let shape = self.shape(&self.look_ups, name).await?;
        self.note_size(name, shape.partitions);
        Ok(topic_info(name, shape, &self.settings(name).await?))
    }

    pub async fn sizes(&self) -> Result<Vec<(String, u32)>> {
        let sizes = self.retry(ASKING, |time| async move {
            let client = self.look_ups.clone();
            match tokio::task::spawn_blocking(move || client.topic_sizes(time)).await {
                Ok(sizes) => sizes.map_err(|fault| fault.error()),
                Err(error) => Err(Error::new(ErrorKind::Other, error.to_string())),
            }
        });
        sizes.await
    }

    pub async fn list(&self) -> Result<Vec<TopicInfo>> {
        let mut names = Vec::from_iter(self.sizes().await?.into_iter().map(|(name, _)| name));
        names.sort();
        let mut topics = Vec::new();
        for some in names.chunks(64) {
            let described = some.iter().map(|name| async move {
                let shape = self.shape(&self.look_ups, name).await?;
                Ok::<_, Error>(match shape.is_internal {
                    true => None,
                    false => Some(topic_info(name, shape, &self.settings(name).await?)),
                })
            });
            for topic in futures::future::join_all(described).await {
                match topic {
                    Err(error) if error.kind() == ErrorKind::UnknownTopic => {}
                    topic => topics.extend(topic?),
                }
            }
        }
        Ok(topics)
    }

    pub async fn create(&self, topic: NewTopic) -> Result<TopicInfo> {
        let (name, replicas) = (&*topic.name, topic.replication_factor);
        let replicas = replicas.or(self.config.replication_factor);
        let max_batch_bytes = topic.max_batch_bytes.map(|bytes| bytes.to_string());
        let mut settings = BTreeMap::new();
        settings.extend(topic.compacted.then_some(("cleanup.policy", "compact")));
        settings.extend(max_batch_bytes.as_deref().map(|bytes| ("max.message.bytes", bytes)));
        settings.extend((replicas >= Some(3)).then_some((MIN_IN_SYNC, "2")));
        settings.extend(topic.settings.iter().map(|(name, value)| (&**name, &**value)));
        let is_in_sync_chosen = settings.contains_key(MIN_IN_SYNC);
        let (size, settings) = ((topic.partitions, replicas), Vec::from_iter(settings));

        let create = |time| answer(self.look_ups.create_topic(name, size, &settings, time));
        let created = self.change("create", name, create).await;
        if created.as_ref().err().is_none_or(|error| error.kind() == ErrorKind::TopicExists) {
            self.await_creation(name).await;
        }
        created?;

        // Only now is the cluster's own number of replicas known.
        let (shape, settings) =
            (self.shape(&self.look_ups, name).await?, self.settings(name).await?);
        if shape.replicas >= 3 && !is_in_sync_chosen && value(&settings, MIN_IN_SYNC) == Some("1") {
            self.alter(name, &[(MIN_IN_SYNC, Some("2"))]).await?;
        }
        let info = topic_info(name, shape, &settings);
        self.await_leaders(name, info.partitions).await;
        Ok(info)
    }

    pub async fn delete(&self, name: &str) -> Result<()> {
        self.recent_topics.lock().remove(name);
        self.change("delete", name, |time| answer(self.look_ups.delete_topic(name, time))).await?;
        self.await_change(|| async { self.shape(&self.look_ups, name).await.map(|_| false) }).await;
        Ok(())
    }

    pub async fn grow(&self, name: &str, partitions: u32) -> Result<()> {
        let grow = |time| answer(self.look_ups.grow_topic(name, partitions, time));
        self.change("grow", name, grow).await?;
        self.note_size(name, partitions);
        Ok(())
    }

    /// The topic exists, so its absence is only a delay. Any other failure is left for the next call to meet.
    async fn await_creation(&self, name: &str) {
        let started = Instant::now();
        loop {
            self.note_size(name, 1);
            let kind = self.shape(&self.look_ups, name).await.err().map(|error| error.kind());
            let is_late = matches!(kind, Some(ErrorKind::UnknownTopic | ErrorKind::Unavailable));
            if !is_late || started.elapsed() >= CREATION {
                return self.note_size(name, 1);
            }
        }
    }

    /// A leader is named a moment before it takes records, and a write in that moment can fail. The wait is
    /// only a courtesy, so its own failure is left for the next call to meet.
    async fn await_leaders(&self, name: &str, partitions: u32) {
        let partitions = Vec::from_iter((0..partitions).map(|at| TopicPartition::new(name, at)));
        drop(self.locate(&partitions, Place::End, Isolation::ReadUncommitted).await);
    }

    pub async fn alter(&self, name: &str, changes: &[(&str, Option<&str>)]) -> Result<()> {
        let before = self.settings(name).await.unwrap_or_default();
        let alter = |time| answer(self.look_ups.alter_topic(name, changes, time));
        self.change("alter", name, alter).await?;
        // Kafka may write a value in another form, so any difference shows that the change is in.
        let holds = |settings: &[TopicSetting], (key, wanted): &(&str, Option<&str>)| {
            let chosen = settings.iter().find(|it| it.name == *key && !it.is_default);
            chosen.map(|it| it.value.as_str()) == *wanted
        };
        self.await_change(|| async {
            let now = self.settings(name).await?;
            Ok(now != before || changes.iter().all(|change| holds(&now, change)))
        })
        .await;
        Ok(())
    }

    fn note_size(&self, name: &str, partitions: u32) {
        let mut recent = self.recent_topics.lock();
        recent.retain(|_, (_, since)| since.elapsed() < PROPAGATION);
        recent.insert(name.into(), (partitions, Instant::now()));
    }

    fn recent_size(&self, name: &str) -> Option<u32> {
        let (partitions, since) = *self.recent_topics.lock().get(name)?;
        (since.elapsed() < PROPAGATION).then_some(partitions)
    }

    async fn ask_about<T, F>(&self, name: &str, ask: impl Fn(Duration) -> F) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let attempt = |time| {
            let asked = ask(time);
            async move {
                asked.await.map_err(|error| match error.kind() {
                    ErrorKind::UnknownTopic if self.recent_size(name).is_some() => {
                        error.recast(ErrorKind::Unavailable)
                    }
                    _ => error,
                })
            }
        };
        self.retry(ASKING, attempt).await.map_err(|error| match error.kind() {
            ErrorKind::UnknownTopic => missing(name),
            _ => error.context(format_args!("topic {name:?}")),
        })
    }

    async fn change<F>(&self, verb: &str, name: &str, send: impl Fn(Duration) -> F) -> Result<()>
    where
        F: Future<Output = Result<()>>,
    {
        let result = self.retry(CHANGING, send).await;
        self.known.forget(name);
        self.topics_version.fetch_add(1, Ordering::Relaxed);
        result.map_err(|error| match error.kind() {
            ErrorKind::UnknownTopic => missing(name),
            _ => error.context(format_args!("cannot {verb} topic {name:?}")),
        })
    }

    /// The controller answers before the brokers know. This gives the caller's next question a
    /// good chance of seeing the change, which is made in any case.
    async fn await_change<F: Future<Output = Result<bool>>>(&self, is_visible: impl Fn() -> F) {
        let wait = async {
            while let Ok(false) = is_visible().await {
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        let _ = tokio::time::timeout(PROPAGATION, wait).await;
        self.topics_version.fetch_add(1, Ordering::Relaxed);
    }
}

fn missing(name: &str) -> Error {
    Error::new(ErrorKind::UnknownTopic, format!("there is no topic {name:?}; create it first"))
}

fn value<'a>(settings: &'a [TopicSetting], name: &str) -> Option<&'a str> {
    settings.iter().find(|setting| setting.name == name).map(|setting| setting.value.as_str())
}

/// Without settings, the topic is taken to accept anything.
pub(super) fn topic_info(name: &str, shape: Shape, settings: &[TopicSetting]) -> TopicInfo {
    let max_batch_bytes = value(settings, "max.message.bytes").and_then(|it| it.parse().ok());
    TopicInfo {
        name: name.into(),
        partitions: shape.partitions,
        replication_factor: shape.replicas,
        incarnation: shape.id,
        history: None,
        max_batch_bytes: max_batch_bytes.unwrap_or(usize::MAX).min(64 << 20),
        compacted: value(settings, "cleanup.policy").is_some_and(|it| it.contains("compact")),
    }
}
