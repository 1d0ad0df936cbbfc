//! Reading as a member of a group, which decides the consumer's partitions.

use std::collections::BTreeSet;
use std::future::poll_fn;
use std::sync::Arc;
use std::task::{Context, Poll};

use parking_lot::Mutex;

use super::Consumer;
use super::handle::{Subscription, starting_positions};
use crate::backend::Change;
use crate::error::{Error, Result};
use crate::reading::{ConsumerEvent, GroupMetadata};
use crate::topic::TopicPartition;

const MAX_TOPICS: usize = 10_000;
const MAX_TOPIC_BYTES: usize = 249;

impl Consumer {
    /// Reads these topics as a member of the group, which shares their partitions out among its
    /// members. It replaces any assignment or subscription, and joins when it first reads.
    /// Topics that are created or grow later are picked up.
    ///
    /// ```
    /// # use semel_client::*;
    /// # #[tokio::main(flavor = "current_thread")]
    /// # async fn main() -> Result<(), Error> {
    /// # let client = Client::in_memory();
    /// # client.admin().create_topic(NewTopic::new("orders")).await?;
    /// # let producer = client.producer(ProducerConfig::new()).await?;
    /// # producer.send(ProducerRecord::new("orders").value("tea")).await?;
    /// let mut consumer = client.consumer(ConsumerConfig::new().group("kitchen")).await?;
    /// consumer.subscribe(["orders"]).await?;
    /// assert_eq!(consumer.recv().await?.value.unwrap(), "tea");
    /// consumer.commit().await?;
    /// consumer.close().await?;
    /// # Ok(()) }
    /// ```
    pub async fn subscribe(
        &mut self,
        topics: impl IntoIterator<Item = impl AsRef<str>>,
    ) -> Result<()> {
        let topics: BTreeSet<Arc<str>> = topics.into_iter().map(|it| it.as_ref().into()).collect();
        if !(1..=MAX_TOPICS).contains(&topics.len())
            || topics.iter().any(|topic| !(1..=MAX_TOPIC_BYTES).contains(&topic.len()))
        {
            return Err(Error::config(format!(
                "subscribe to 1 to {MAX_TOPICS} topics, with names of 1 to {MAX_TOPIC_BYTES} bytes"
            )));
        }
        let settings = self.config.member_settings().ok_or_else(|| {
            Error::misuse(
                "only a member of a group can subscribe; set one in the consumer's config",
            )
        })?;
        self.stop_reading(false).await?;
        self.subscription = Some(Subscription {
            membership: self.reader.join(settings, topics).await?,
            leaving: None,
            arriving: BTreeSet::new(),
            starts: Mutex::new(None),
        });
        Ok(())
    }

    /// Gives up every partition and leaves the group, even as a static member. It commits nothing.
    pub async fn unsubscribe(&mut self) -> Result<()> {
        self.stop_reading(true).await
    }

    /// Leaves the group, so that the others need not wait for its session to end. A static member
    /// keeps its place instead. It commits nothing. Dropping the consumer does the same in the
    /// background.
    pub async fn close(mut self) -> Result<()> {
        self.stop_reading(false).await
    }

    /// As [`recv`](Self::recv), but it also tells when the group gives or takes partitions.
    pub async fn next_event(&mut self) -> Result<ConsumerEvent> {
        poll_fn(|context| self.poll_event(context)).await
    }

    /// What [`send_offsets`](crate::Producer::send_offsets) needs beside the
    /// [`positions`](Self::positions). Take the two together.
    pub fn group_metadata(&self) -> Result<GroupMetadata> {
        let group = self.group()?;
        Ok(match &self.subscription {
            Some(it) => GroupMetadata::of_member(group, it.membership.proof(), self.unsent.clone()),
            None => group.into(),
        })
    }

    async fn stop_reading(&mut self, for_good: bool) -> Result<()> {
        self.release(&self.assignment());
        match self.subscription.take() {
            Some(subscription) => subscription.membership.leave(for_good).await,
            None => Ok(()),
        }
    }

    /// Acts on what the group has decided, up to the first thing that there is to tell.
    pub(super) fn follow_group(
        &mut self,
        context: &mut Context<'_>,
    ) -> Result<Option<ConsumerEvent>> {
        while let Some(subscription) = &mut self.subscription {
            if let Some((partitions, _release)) = subscription.leaving.take() {
                self.release(&partitions);
                continue;
            }
            let Poll::Ready(change) = subscription.membership.poll_change(context) else {
                return self.poll_arrivals(context);
            };
            let change = change?;
            *subscription.starts.get_mut() = None;
            match change {
                Change::Assigned(partitions) => subscription.arriving.extend(partitions),
                Change::Revoked(mut partitions, release) => {
                    partitions.retain(|partition| !subscription.arriving.remove(partition));
                    if !partitions.is_empty() {
                        subscription.leaving = Some((partitions.clone(), release));
                        return Ok(Some(ConsumerEvent::Revoked(partitions)));
                    }
                }
                Change::Lost => {
                    subscription.arriving.clear();
                    let partitions = self.assignment();
                    if !partitions.is_empty() {
                        self.release(&partitions);
                        return Ok(Some(ConsumerEvent::Lost(partitions)));
                    }
                }
            }
        }
        Ok(None)
    }

    fn poll_arrivals(&mut self, context: &mut Context<'_>) -> Result<Option<ConsumerEvent>> {
        let subscription = self.subscription.as_mut().filter(|it| !it.arriving.is_empty());
        let Some(Subscription { arriving, starts, .. }) = subscription else { return Ok(None) };
        let look_up = starts.get_mut().get_or_insert_with(|| {
            let (reader, config) = (self.reader.clone(), self.config.clone());
            let partitions = arriving.iter().cloned().collect();
            Box::pin(async move { starting_positions(&*reader, &config, partitions).await })
        });
        let Poll::Ready(positions) = look_up.as_mut().poll(context) else { return Ok(None) };
        *starts.get_mut() = None;
        self.cursors.add(&positions?);
        *self.fetch.get_mut() = None;
        Ok(Some(ConsumerEvent::Assigned(std::mem::take(arriving).into_iter().collect())))
    }

    fn release(&mut self, partitions: &[TopicPartition]) {
        if !partitions.is_empty() {
            self.unsent.note_departure();
            *self.fetch.get_mut() = None;
            self.cursors.remove(partitions);
        }
    }
}
