//! What must hold of the user's topics before a round commits.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use futures::future::try_join_all;
use semel_client::{ConsumerConfig, ErrorKind as ClientErrorKind, Offsets, TopicPartition};

use super::Deployment;
use crate::job::topics::{JobTopic, TimeLimits, Writes};
use crate::support::words::exact_span;
use crate::{Error, ErrorKind};

pub(super) fn deleted(topic: &JobTopic) -> Error {
    let message = format!("topic {} was deleted while the job was reading it", topic.name());
    Error::new(ErrorKind::Broker, message)
}

impl Deployment {
    /// Fails if an input has been deleted. A fetch names a topic and not its incarnation, so the round that
    /// ends at these offsets may have read the middle of a new topic of that name.
    pub async fn check_inputs(&self, offsets: &Offsets) -> Result<(), Error> {
        let version = self.client.topics_version();
        if version == Some(self.inputs_checked_at.load(Ordering::Relaxed)) {
            return Ok(());
        }
        let is_read = |input: &JobTopic| offsets.iter().any(|(at, _)| at.topic() == input.name());
        let (matches, mut checks) = (self.matches(), Vec::new());
        for input in self.named_inputs().chain(matches.iter().map(|it| &it.topic)) {
            checks.extend((version.is_some() || is_read(input)).then(|| self.check_same(input)));
        }
        try_join_all(checks).await?;
        if let Some(version) = version {
            self.inputs_checked_at.store(version, Ordering::Relaxed);
        }
        Ok(())
    }

    pub async fn check_same(&self, topic: &JobTopic) -> Result<(), Error> {
        match self.client.admin().topic_incarnation(topic.name()).await {
            Ok(incarnation) if incarnation == topic.incarnation => Ok(()),
            Err(error) if error.kind() != ClientErrorKind::UnknownTopic => Err(error.into()),
            _ if self.matched(topic.name()).is_some() => Err(Error::topics_changed(deleted(topic))),
            _ => Err(deleted(topic)),
        }
    }

    /// Fails if retention would take some of these records at once. It takes a partition's oldest segments
    /// first, so a record that is not due keeps all that follow it.
    pub async fn check_outputs(&self, writes: &Writes) -> Result<(), Error> {
        let now_ms = self.client.now_ms();
        for output in self.outputs_now().iter() {
            let Some(due_ms) = output.times.expired_before(now_ms) else { continue };
            let mut firsts = BTreeMap::new();
            for (at, records) in writes.iter().filter(|(at, _)| at.topic() == output.name()) {
                let first: &mut Option<i64> = firsts.entry(at).or_default();
                *first = first.or(records.first_timestamp());
            }
            for (at, first) in firsts {
                // -1 stands for no timestamp, and such a record counts from when it is written.
                if let Some(first_ms) = first.filter(|ms| (0..due_ms).contains(ms)) {
                    self.check_kept(at, first_ms, now_ms).await?;
                }
            }
        }
        Ok(())
    }

    async fn check_kept(
        &self,
        at: &TopicPartition,
        first_ms: i64,
        now_ms: i64,
    ) -> Result<(), Error> {
        // Its retention may have been raised since the start.
        let times = TimeLimits::of(&self.client.admin().topic_settings(at.topic()).await?);
        let Some(due_ms) = times.expired_before(now_ms).filter(|&ms| first_ms < ms) else {
            return Ok(());
        };
        let consumer = self.client.consumer(ConsumerConfig::new()).await?;
        if consumer.offset_for_time(at, due_ms).await?.is_some() {
            return Ok(());
        }
        let message = format!(
            "a record for {at} has a timestamp that is {} old, and that topic keeps records for {}, so \
             it would be deleted at once. Raise the topic's retention.ms, or set it to -1, and start the \
             job again",
            exact_span(now_ms.abs_diff(first_ms)),
            exact_span(now_ms.abs_diff(due_ms)),
        );
        Err(Error::new(ErrorKind::Broker, message))
    }
}
