//! The callers' side of the producer.
//!
//! Each call changes the protocol in one step under its lock and then only waits, so dropping a
//! call never leaves anything half done.

use std::any::Any;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use async_trait::async_trait;
use parking_lot::Mutex;
use semel_broker::api::GroupMember;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

use super::driver::{DrivenProtocol, drive};
use super::plain::Plain;
use super::protocol::Protocol;
use super::queue::{Admitted, BatchOutcome};
use super::transactional::Transactional;
use crate::backend::{Writer, Writes, Written};
use crate::embedded::connection::Connection;
use crate::embedded::convert;
use crate::embedded::host::Host;
use crate::error::{Error, ErrorKind, Result};
use crate::offsets::Offsets;
use crate::reading::GroupMetadata;
use crate::topic::TopicPartition;
use crate::writing::{
    Acks, Delivery, Destination, Outcome, ProducerRecord, ProducerSettings, Routes,
};

pub(in crate::embedded) struct EmbeddedWriter {
    driven: Arc<DrivenProtocol>,
    settings: Arc<ProducerSettings>,
    connection: Connection,
    host: Arc<Host>,
    routes: Mutex<Routes>,
    /// One permit for each free byte of the buffer.
    room: Arc<Semaphore>,
}

/// The batches of one buffer, each with its number of records.
type QueuedBuffer = (TopicPartition, Vec<(BatchOutcome, usize)>);

impl EmbeddedWriter {
    pub fn start(connection: Connection, host: Arc<Host>, settings: ProducerSettings) -> Self {
        let settings = Arc::new(settings);
        let protocol: Box<dyn Protocol> = match &settings.transactional_id {
            Some(id) => Box::new(Transactional::new(id.clone(), settings.clone())),
            None => Box::new(Plain::new(settings.clone())),
        };
        let (protocol, wake) = (Mutex::new(protocol), Notify::new());
        let driven = Arc::new(DrivenProtocol { protocol, wake, abandoned: false.into() });
        tokio::spawn(drive(driven.clone(), connection.clone()));
        let room = Arc::new(Semaphore::new(settings.buffer_bytes));
        Self { driven, settings, connection, host, routes: Mutex::default(), room }
    }

    /// Changes the protocol, and has the task look at it.
    fn change<T>(&self, change: impl FnOnce(&mut dyn Protocol) -> T) -> T {
        let result = change(&mut **self.driven.protocol.lock());
        self.driven.wake.notify_one();
        result
    }

    fn transactional<T>(&self, change: impl FnOnce(&mut Transactional) -> Result<T>) -> Result<T> {
        self.change(|protocol| {
            let cause = "this producer has no transactions; give its config a transactional_id";
            let protocol: &mut dyn Any = protocol;
            change(protocol.downcast_mut().ok_or_else(|| Error::misuse(cause))?)
        })
    }

    async fn route(&self, record: &ProducerRecord<'_>) -> Result<Destination> {
        // Read before the description, which is then at least as new as the version says.
        let version = self.host.broker.topics_version();
        if let Some(known) =
            self.routes.lock().route(record, version, &self.settings, Instant::now())
        {
            return Ok(known);
        }
        let info = convert::topic_info(self.connection.topic(record.topic).await?);
        self.routes.lock().learn_and_route(info, version, record, &self.settings, Instant::now())
    }

    /// Waits for room. The delivery timeout of what holds it bounds the wait.
    async fn reserve(&self, bytes: usize) -> Result<OwnedSemaphorePermit> {
        if self.room.available_permits() < bytes {
            self.change(|protocol| protocol.hurry(Instant::now()));
        }
        let room = self.room.clone().acquire_many_owned(bytes as u32).await;
        room.map_err(|_| Error::new(ErrorKind::Closed, "the producer is closed"))
    }

    fn enqueue(&self, protocol: &mut dyn Protocol, writes: Writes) -> Result<Vec<QueuedBuffer>> {
        let now = Instant::now();
        let writes = writes.into_iter().filter(|(_, buffer)| !buffer.is_empty());
        writes
            .map(|(partition, buffer)| {
                let queue = protocol.queue(&partition)?;
                let batches = buffer.into_batches().map(|builder| {
                    let records = builder.len();
                    (queue.append_batch(builder, &self.settings, now), records)
                });
                Ok((partition, batches.collect()))
            })
            .collect()
    }

    async fn await_commit(&self, (outcome, commit): (Outcome<()>, u64)) -> Result<()> {
        let result = outcome.await;
        self.transactional(|protocol| {
            protocol.claim(commit);
            result
        })
    }
}

fn member(group: &GroupMetadata) -> Result<Option<GroupMember>> {
    let foreign = || Error::misuse("the group metadata is from another kind of broker");
    group.claim()?.map(|proof| proof.downcast_ref().cloned().ok_or_else(foreign)).transpose()
}

/// Waits for every batch, even after one has failed, so that nothing is under way on return.
async fn await_written(queued: Vec<QueuedBuffer>) -> Result<Written> {
    let mut written = Ok(Vec::with_capacity(queued.len()));
    for (partition, batches) in queued {
        let mut end = -1;
        for (outcome, records) in batches {
            match outcome.await {
                Ok(base) => end = base.map_or(-1, |base| base + records as i64),
                Err(error) => written = written.and(Err(error)),
            }
        }
        if let Ok(written) = &mut written {
            written.push((partition, end));
        }
    }
    written
}

#[async_trait]
impl Writer for EmbeddedWriter {
    async fn send(&self, record: ProducerRecord<'_>) -> Result<Delivery> {
        let Destination { partition, batch_bytes } =
            self.route(&record).await.map_err(|error| self.change(|p| p.reject(error)))?;
        let room = self.reserve(record.size()).await?;
        let timestamp = record.timestamp.unwrap_or_else(|| self.host.clock.now_ms());
        let admitted = Admitted { record: &record, timestamp, batch_bytes, room };

        let mut protocol = self.driven.protocol.lock();
        let queue = protocol.queue(&partition)?;
        let (outcome, index) = queue.append(admitted, &self.settings, Instant::now());
        drop(protocol);
        if index == 0 {
            self.driven.wake.notify_one();
        }
        Ok(match self.settings.acks {
            Acks::None => Delivery::unacknowledged(partition),
            _ => Delivery::new(partition, outcome, index),
        })
    }

    async fn write_all(&self, writes: Writes) -> Result<Written> {
        await_written(self.change(|protocol| self.enqueue(protocol, writes))?).await
    }

    async fn flush(&self) -> Result<()> {
        let outstanding = self.change(|protocol| {
            protocol.hurry(Instant::now());
            protocol.outstanding()
        });
        let mut result = Ok(());
        for outcome in outstanding {
            result = result.and(outcome.await.map(drop));
        }
        self.driven.protocol.lock().take_failure().and(result)
    }

    async fn init_transactions(&self) -> Result<()> {
        self.transactional(Transactional::init)?.await
    }

    fn begin_transaction(&self) -> Result<()> {
        self.transactional(Transactional::begin)
    }

    async fn send_offsets(&self, group: GroupMetadata, offsets: Offsets) -> Result<()> {
        self.transactional(|protocol| {
            protocol.open_contents("send offsets")?;
            let member = member(&group).map_err(|error| protocol.reject(error))?;
            protocol.add_offsets(&group.group, member, offsets)
        })
    }

    async fn commit_transaction(&self) -> Result<()> {
        self.await_commit(self.transactional(|protocol| protocol.commit(false))?).await
    }

    async fn abort_transaction(&self) -> Result<()> {
        self.transactional(Transactional::abort)?.await
    }

    async fn transact(
        &self,
        writes: Writes,
        offsets: Option<(GroupMetadata, Offsets)>,
    ) -> Result<Written> {
        let (queued, commit) = self.transactional(|protocol| {
            let member = offsets.as_ref().map(|(group, _)| member(group)).transpose()?.flatten();
            protocol.begin()?;
            let queued = self.enqueue(protocol, writes)?;
            if let Some((group, offsets)) = offsets {
                protocol.add_offsets(&group.group, member, offsets)?;
            }
            Ok((queued, protocol.commit(true)?))
        })?;
        // The claim comes last: once it is made, this call must not be dropped unheard.
        let written = await_written(queued).await;
        self.await_commit(commit).await.and(written)
    }

    async fn close(&self) -> Result<()> {
        if self.settings.transactional_id.is_none() {
            return self.flush().await;
        }
        match self.transactional(|protocol| Ok(protocol.close()))? {
            Some(outcome) => outcome.await,
            None => Ok(()),
        }
    }
}

impl Drop for EmbeddedWriter {
    fn drop(&mut self) {
        self.driven.abandoned.store(true, Ordering::Release);
        self.driven.wake.notify_one();
    }
}
