use std::borrow::Borrow;
use std::collections::BTreeSet;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use futures::Stream;
use futures::future::BoxFuture;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::ConsumerEvent;
use super::cursors::Cursors;
use crate::backend::{Fetched, Membership, Place, Reader};
use crate::error::{Error, ErrorKind, Result};
use crate::offsets::Offsets;
use crate::reading::{ConsumerConfig, ConsumerRecord, FetchedBatch, MissingOffset, Unsent};
use crate::topic::TopicPartition;

/// The longest that one fetch waits. Data ends the wait at once.
const LONG_POLL: Duration = Duration::from_secs(300);

/// Reads records from the partitions that it or its group assigns, each in order. Made by
/// [`Client::consumer`](crate::Client::consumer). It is also an endless [`Stream`].
///
/// Commit after processing to see each record at least once, or before it for at most once:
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
/// consumer.assign([TopicPartition::new("orders", 0)]).await?;
///
/// let order = consumer.recv().await?;
/// println!("{:?}", order.value);
/// consumer.commit().await?;
/// # Ok(()) }
/// ```
///
/// Its calls, like an admin client's, retry for 2 minutes. A batch may decompress to 256 MiB.
pub struct Consumer {
    pub(super) reader: Arc<dyn Reader>,
    pub(super) config: ConsumerConfig,
    pub(super) cursors: Cursors,
    pub(super) subscription: Option<Subscription>,
    pub(super) unsent: Arc<Unsent>,
    /// The stream's fetch, for the cursors' current plan: whatever moves them drops it.
    /// The mutex is never locked; it makes the consumer `Sync`.
    pub(super) fetch: Mutex<Option<BoxFuture<'static, Result<Vec<Fetched>>>>>,
}

impl Consumer {
    pub(crate) fn new(reader: Arc<dyn Reader>, config: ConsumerConfig) -> Self {
        Self {
            reader,
            config,
            cursors: Cursors::default(),
            subscription: None,
            unsent: Arc::default(),
            fetch: Mutex::new(None),
        }
    }

    /// Replaces the assignment. Each partition starts at the group's committed offset, once no
    /// open transaction holds one for it, or else where [`MissingOffset`] says.
    pub async fn assign(
        &mut self,
        partitions: impl IntoIterator<Item = impl Borrow<TopicPartition>>,
    ) -> Result<()> {
        self.check_unsubscribed("assign partitions")?;
        let partitions = partitions.into_iter().map(|p| p.borrow().clone()).collect();
        let positions = starting_positions(&*self.reader, &self.config, partitions).await?;
        *self.fetch.get_mut() = None;
        self.cursors = Cursors::default();
        self.cursors.add(&positions);
        Ok(())
    }

    /// The partitions that it has, in order.
    pub fn assignment(&self) -> Vec<TopicPartition> {
        self.cursors.positions().map(|(partition, _)| partition).collect()
    }

    /// Moves every partition back to the group's committed offset, or to where it began if there
    /// is none. Call it after aborting a transaction.
    pub async fn rewind(&mut self) -> Result<()> {
        let committed = self.committed(&self.assignment()).await?;
        *self.fetch.get_mut() = None;
        self.cursors.rewind(&committed);
        self.unsent.clear();
        Ok(())
    }

    /// Moves to an offset and drops what was fetched from that partition. An offset that the
    /// partition does not hold makes the next read fail.
    pub fn seek(&mut self, partition: &TopicPartition, offset: i64) -> Result<()> {
        if self.position(partition).is_none() {
            return Err(Error::misuse(format!("cannot seek in {partition}; assign it first")));
        }
        if offset < 0 {
            let cause = format!("cannot seek to {offset} in {partition}; offsets start at 0");
            return Err(Error::new(ErrorKind::OffsetOutOfRange, cause));
        }
        *self.fetch.get_mut() = None;
        self.cursors.seek(partition, offset);
        Ok(())
    }

    /// Stops reading these partitions. They keep their positions, and give nothing until they are
    /// resumed or assigned anew. If one is not assigned, none is paused.
    pub fn pause(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.set_paused(partitions, true)
    }

    /// Reads these partitions again, from their positions.
    pub fn resume(&mut self, partitions: &[TopicPartition]) -> Result<()> {
        self.set_paused(partitions, false)
    }

    /// The offset to read next, or `None` if the partition is not assigned. It moves past markers
    /// and aborted records, as well as those handed out.
    pub fn position(&self, partition: &TopicPartition) -> Option<i64> {
        self.cursors.position(partition)
    }

    /// The position in every assigned partition.
    pub fn positions(&self) -> Offsets {
        self.cursors.positions().collect()
    }

    /// Waits for the next record. Dropping the call loses nothing, and neither does an error.
    pub async fn recv(&mut self) -> Result<ConsumerRecord> {
        poll_fn(|context| self.poll_record(context)).await
    }

    /// As [`recv`](Self::recv), but gives `None` once each assigned partition that is not paused has
    /// reached its offset in `ends`. Until then one that has grown may give later records too.
    ///
    /// With [`end_offsets`](Self::end_offsets) this reads all that there is. Calling `recv` while there is
    /// [`lag`](Self::lag) would wait for ever where a partition ends in markers or aborted records.
    pub async fn recv_until(&mut self, ends: &Offsets) -> Result<Option<ConsumerRecord>> {
        self.check_unsubscribed("read up to given offsets")?;
        *self.fetch.get_mut() = None;
        while self.cursors.is_before(ends) {
            if !self.cursors.has_buffered() {
                let fetched = self.reader.fetch(&self.cursors.plan(), LONG_POLL).await?;
                self.cursors.accept(fetched);
            } else if let Some(record) = self.cursors.pop_record()? {
                return Ok(Some(record));
            }
        }
        Ok(None)
    }

    /// Commits every position for the group.
    pub async fn commit(&self) -> Result<()> {
        self.commit_offsets(self.positions()).await
    }

    /// Commits these offsets for the group. A member that the group has moved on from gets an
    /// error of kind [`Rebalanced`](ErrorKind::Rebalanced).
    pub async fn commit_offsets(&self, offsets: Offsets) -> Result<()> {
        match &self.subscription {
            Some(subscription) => subscription.membership.commit(offsets).await,
            None => self.reader.commit(self.group()?, offsets).await,
        }
    }

    /// The group's offsets, for those partitions that have one, once no open transaction holds
    /// any of them.
    pub async fn committed(&self, partitions: &[TopicPartition]) -> Result<Offsets> {
        self.reader.committed(self.group()?, partitions).await
    }

    /// The first offset that each partition holds.
    pub async fn start_offsets(&self, partitions: &[TopicPartition]) -> Result<Offsets> {
        self.reader.locate(partitions, Place::Start).await
    }

    /// How far this consumer may read at present. Under `ReadCommitted` that is the start of the
    /// oldest open transaction, if there is one.
    pub async fn end_offsets(&self, partitions: &[TopicPartition]) -> Result<Offsets> {
        self.reader.locate(partitions, Place::End).await
    }

    /// The offset of the first record whose time, in milliseconds, is at least `timestamp`.
    pub async fn offset_for_time(
        &self,
        partition: &TopicPartition,
        timestamp: i64,
    ) -> Result<Option<i64>> {
        let partitions = std::slice::from_ref(partition);
        Ok(self.reader.locate(partitions, Place::Time(timestamp)).await?.get(partition))
    }

    /// How many offsets lie between the positions and the ends, over all assigned partitions.
    pub async fn lag(&self) -> Result<u64> {
        let ends = self.end_offsets(&self.assignment()).await?;
        let lag = |(partition, end): (_, i64)| u64::try_from(end - self.position(partition)?).ok();
        Ok(ends.iter().filter_map(lag).sum())
    }

    /// Hands out whole batches, waiting up to `max_wait` for some. It also returns, perhaps with
    /// none, when only a position has moved. Dropping the call loses nothing.
    #[doc(hidden)]
    pub async fn poll_batches(&mut self, max_wait: Duration) -> Result<Vec<FetchedBatch>> {
        self.check_unsubscribed("read whole batches")?;
        *self.fetch.get_mut() = None;
        let start = Instant::now();
        while !self.cursors.has_buffered() {
            let wait = max_wait.saturating_sub(start.elapsed());
            let fetched = self.reader.fetch(&self.cursors.plan(), wait.min(LONG_POLL)).await?;
            if self.cursors.accept(fetched) || wait <= LONG_POLL {
                break;
            }
        }
        Ok(self.cursors.take_batches())
    }

    /// Whether the last fetch from a partition showed more to read than has been handed out.
    #[doc(hidden)]
    pub fn has_backlog_in(&self, partition: &TopicPartition) -> bool {
        self.cursors.has_backlog_in(partition)
    }

    /// Whether the last fetch showed more to read than has been handed out, in a partition that
    /// is not paused.
    #[doc(hidden)]
    pub fn has_backlog(&self) -> bool {
        self.cursors.has_backlog()
    }

    fn set_paused(&mut self, partitions: &[TopicPartition], paused: bool) -> Result<()> {
        if let Some(stranger) = partitions.iter().find(|at| self.position(at).is_none()) {
            let verb = if paused { "pause" } else { "resume" };
            return Err(Error::misuse(format!("cannot {verb} {stranger}; assign it first")));
        }
        *self.fetch.get_mut() = None;
        partitions.iter().for_each(|partition| self.cursors.set_paused(partition, paused));
        Ok(())
    }

    pub(super) fn group(&self) -> Result<&str> {
        let cause = "only a group has committed offsets; set one in the consumer's config";
        self.config.group.as_deref().ok_or_else(|| Error::misuse(cause))
    }

    fn check_unsubscribed(&self, wanted: &str) -> Result<()> {
        match self.subscription {
            Some(_) => {
                Err(Error::misuse(format!("cannot {wanted} while subscribed; unsubscribe first")))
            }
            None => Ok(()),
        }
    }

    fn poll_record(&mut self, context: &mut Context<'_>) -> Poll<Result<ConsumerRecord>> {
        loop {
            if let ConsumerEvent::Record(record) = ready!(self.poll_event(context))? {
                return Poll::Ready(Ok(record));
            }
        }
    }

    pub(super) fn poll_event(&mut self, context: &mut Context<'_>) -> Poll<Result<ConsumerEvent>> {
        if let Some(event) = self.follow_group(context)? {
            return Poll::Ready(Ok(event));
        }
        if self.cursors.is_empty() && self.subscription.is_none() {
            let cause = "nothing to read; subscribe or assign partitions first";
            return Poll::Ready(Err(Error::misuse(cause)));
        }
        loop {
            if let Some(record) = self.cursors.pop_record()? {
                if self.subscription.is_some() {
                    self.unsent.note_record();
                }
                return Poll::Ready(Ok(ConsumerEvent::Record(record)));
            }
            let fetch = self.fetch.get_mut().get_or_insert_with(|| {
                let (reader, plan) = (self.reader.clone(), self.cursors.plan());
                Box::pin(async move { reader.fetch(&plan, LONG_POLL).await })
            });
            let fetched = ready!(fetch.as_mut().poll(context));
            *self.fetch.get_mut() = None;
            self.cursors.accept(fetched?);
        }
    }
}

/// The group's offset in each partition, or else the one that [`MissingOffset`] chooses.
pub(super) async fn starting_positions(
    reader: &dyn Reader,
    config: &ConsumerConfig,
    mut partitions: Vec<TopicPartition>,
) -> Result<Offsets> {
    let mut positions = match &config.group {
        Some(group) => reader.committed(group, &partitions).await?,
        None => Offsets::new(),
    };
    partitions.retain(|partition| positions.get(partition).is_none());
    if let Some(partition) = partitions.first() {
        let place = match config.missing_offset {
            MissingOffset::Earliest => Place::Start,
            MissingOffset::Latest => Place::End,
            MissingOffset::Error => {
                let cause = format!(
                    "group {:?} has no offset for {partition}; commit one or change missing_offset",
                    config.group.as_deref().unwrap_or_default()
                );
                return Err(Error::new(ErrorKind::NoCommittedOffset, cause));
            }
        };
        positions.merge(reader.locate(&partitions, place).await?);
    }
    Ok(positions)
}

impl Stream for Consumer {
    type Item = Result<ConsumerRecord>;

    fn poll_next(self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.get_mut().poll_record(context).map(Some)
    }
}

impl fmt::Debug for Consumer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Consumer")
            .field("config", &self.config)
            .field("positions", &self.positions())
            .finish_non_exhaustive()
    }
}

pub(super) struct Subscription {
    pub membership: Box<dyn Membership>,
    /// Revoked partitions, and what keeps the group waiting for them.
    pub leaving: Option<(Vec<TopicPartition>, oneshot::Sender<()>)>,
    /// Assigned partitions that have no position yet. The others are read meanwhile.
    pub arriving: BTreeSet<TopicPartition>,
    /// The look-up of their positions. The mutex is never locked; it makes the consumer `Sync`.
    pub starts: Mutex<Option<BoxFuture<'static, Result<Offsets>>>>,
}
