//! What readers see: the broker as of the last durable group, which appears all at once.
//! A reader that runs [ahead](Sight::Ahead) also sees each partition's [`tail`].

mod fetch;
mod lookup;
mod tail;

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use parking_lot::{Mutex, MutexGuard};
use semel_storage::error::StorageError;
use semel_storage::log::{Log, LogId};
use semel_storage::store::Store;
use tokio::sync::Notify;

pub(crate) use self::fetch::Fetch;
pub(crate) use self::lookup::Lookups;
use self::tail::Tail;
use crate::api::{
    BrokerError, ErrorCode, Incarnation, IsolationLevel, MetadataRequest, MetadataResponse,
    TopicMetadata, TopicPartition,
};
use crate::state::{
    AbortedIndex, Acls, Changes, Fresh, TopicChange, Watermarks, unknown_partition,
};

/// How much a request may learn.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Sight {
    Durable,
    /// Also what waits for the replica.
    Ahead,
}

pub(crate) struct View {
    cluster: Incarnation,
    published: Mutex<Published>,
    topics_version: AtomicU64,
    /// Apart from the rest, since closing must not lift them.
    acls: Mutex<Acls>,
}

#[derive(Default)]
struct Published {
    topics: BTreeMap<Arc<str>, (TopicMetadata, Vec<LogId>)>,
    partitions: BTreeMap<LogId, Entry>,
    /// Apart from the partitions, since one can have a tail before it is durable itself.
    tails: BTreeMap<LogId, Tail>,
    closed: Option<BrokerError>,
}

struct Entry {
    partition: Readable,
    /// Fetches that wait for news, by their sight. One that was dropped leaves a dead reference, and no more.
    waiting: [Vec<Weak<Notify>>; 2],
}

/// A partition at one moment, readable without the view's lock.
#[derive(Clone)]
pub(crate) struct Readable {
    id: LogId,
    pub log: Arc<Log>,
    pub aborted: AbortedIndex,
    pub watermarks: Watermarks,
}

/// Fetches that have news.
#[derive(Default)]
pub(crate) struct Woken(Vec<Weak<Notify>>);

impl Woken {
    pub fn extend(&mut self, mut more: Self) {
        self.0.append(&mut more.0);
    }

    pub fn wake(self) {
        self.0.iter().filter_map(Weak::upgrade).for_each(|fetch| fetch.notify_one());
    }
}

impl View {
    pub fn new(cluster: Incarnation) -> Self {
        let (published, topics_version, acls) = Default::default();
        Self { cluster, published, topics_version, acls }
    }

    #[cfg(feature = "listen")]
    pub fn acls(&self) -> Acls {
        self.acls.lock().clone()
    }

    pub fn topics_version(&self) -> u64 {
        self.topics_version.load(Ordering::Acquire)
    }

    /// Shows changes that `store` has made durable.
    pub fn publish(&self, changes: &mut Changes, store: &Store) -> Woken {
        let mut woken = Woken::default();
        if let Some(acls) = changes.acls.take() {
            *self.acls.lock() = acls;
        }
        let Published { topics, partitions, tails, .. } = &mut *self.published.lock();
        for change in changes.topics.drain(..) {
            self.topics_version.fetch_add(1, Ordering::Release);
            match change {
                TopicChange::Set(metadata, logs) => {
                    let ids = logs.iter().map(|(id, _)| *id).collect();
                    topics.insert(metadata.name.clone(), (metadata, ids));
                    for (id, aborted) in logs {
                        // It is gone if the same group deletes it.
                        let Some(log) = store.log(id).cloned() else { continue };
                        let partition =
                            Readable { id, log, aborted, watermarks: Watermarks::default() };
                        partitions
                            .entry(id)
                            .or_insert(Entry { partition, waiting: Default::default() });
                    }
                }
                TopicChange::Deleted(name) => {
                    for id in topics.remove(&name).into_iter().flat_map(|(_, ids)| ids) {
                        tails.remove(&id);
                        woken.0.extend(partitions.remove(&id).into_iter().flat_map(Entry::leave));
                    }
                }
            }
        }
        for (id, watermarks) in &changes.watermarks {
            if let Some(entry) = partitions.get_mut(id) {
                if watermarks.start > entry.partition.watermarks.start {
                    entry.partition.aborted.forget_before(watermarks.start);
                }
                entry.partition.watermarks = *watermarks;
                woken.0.append(&mut entry.waiting[Sight::Durable as usize]);
            }
            if let Some(Tail { batches, .. }) = tails.get_mut(id) {
                batches.drain(..batches.partition_point(|(base, _)| *base < watermarks.high));
                if batches.is_empty() {
                    tails.remove(id);
                }
            }
        }
        woken
    }

    /// Shows batches to the readers that run ahead. Each must come here before it is published.
    pub fn preview(&self, fresh: Fresh) -> Woken {
        let mut woken = Woken::default();
        if fresh.batches.is_empty() {
            return woken;
        }
        let Published { partitions, tails, .. } = &mut *self.published.lock();
        for (id, base_offset, batch) in fresh.batches {
            tails.entry(id).or_default().batches.push_back((base_offset, batch));
        }
        for (id, watermarks) in fresh.watermarks {
            tails.entry(id).or_default().watermarks = watermarks;
            if let Some(entry) = partitions.get_mut(&id) {
                woken.0.append(&mut entry.waiting[Sight::Ahead as usize]);
            }
        }
        woken
    }

    /// Refuses every read from now on.
    pub fn close(&self, refusal: BrokerError) -> Woken {
        let closed = Published { closed: Some(refusal), ..Published::default() };
        let published = std::mem::replace(&mut *self.published.lock(), closed);
        Woken(published.partitions.into_values().flat_map(Entry::leave).collect())
    }

    pub fn describe(&self, request: &MetadataRequest) -> Result<MetadataResponse, BrokerError> {
        let published = self.lock()?;
        let describe = |name: &Arc<str>| match published.topics.get(name) {
            Some((metadata, _)) => Ok(metadata.clone()),
            None => Err(unknown_partition(&TopicPartition::new(name.clone(), 0), None)),
        };
        let topics = match &request.topics {
            Some(names) => names.iter().map(describe).collect(),
            None => published.topics.keys().map(describe).collect(),
        };
        Ok(MetadataResponse { cluster: self.cluster, topics })
    }

    pub fn readable(&self, id: LogId) -> Option<Readable> {
        self.published.lock().partitions.get(&id).map(|entry| entry.partition.clone())
    }

    fn lock(&self) -> Result<MutexGuard<'_, Published>, BrokerError> {
        let published = self.published.lock();
        published.closed.clone().map_or(Ok(published), Err)
    }

    fn has_log(&self, id: LogId) -> bool {
        self.published.lock().partitions.contains_key(&id)
    }
}

impl Published {
    /// The partition's entry, and its tail if that is in sight.
    fn entry(
        &mut self,
        partition: &TopicPartition,
        sight: Sight,
    ) -> Result<(&mut Entry, Option<&Tail>), BrokerError> {
        let ids = self.topics.get(&partition.topic).map(|(_, ids)| ids);
        let id = ids.and_then(|ids| ids.get(usize::try_from(partition.partition).ok()?));
        let entry = id.and_then(|id| self.partitions.get_mut(id));
        let entry = entry.ok_or_else(|| unknown_partition(partition, ids.map(Vec::len)))?;
        let tail = self.tails.get(&entry.partition.id).filter(|_| sight == Sight::Ahead);
        Ok((entry, tail))
    }
}

impl Entry {
    fn subscribe(&mut self, news: &Arc<Notify>, sight: Sight) {
        let waiting = &mut self.waiting[sight as usize];
        if waiting.len() == waiting.capacity() {
            waiting.retain(|fetch| fetch.strong_count() > 0);
        }
        waiting.push(Arc::downgrade(news));
    }

    fn leave(self) -> impl Iterator<Item = Weak<Notify>> {
        self.waiting.into_iter().flatten()
    }

    /// The partition, reaching to the end of this tail. Its start moves only once that is durable.
    fn readable(&self, tail: Option<&Tail>) -> Readable {
        let mut partition = self.partition.clone();
        if let Some(tail) = tail {
            partition.watermarks =
                Watermarks { start: partition.watermarks.start, ..tail.watermarks };
        }
        partition
    }
}

impl Readable {
    fn end(&self, isolation: IsolationLevel) -> i64 {
        match isolation {
            IsolationLevel::ReadUncommitted => self.watermarks.high,
            IsolationLevel::ReadCommitted => self.watermarks.stable,
        }
    }
}

fn read_failed(error: StorageError) -> BrokerError {
    BrokerError::new(ErrorCode::StorageError, error.to_string())
}
