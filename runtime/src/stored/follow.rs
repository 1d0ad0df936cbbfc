//! Reads all of a job's changelogs, a stretch at a time.

use std::collections::{BTreeMap, VecDeque};

use semel_client::{Client, Consumer, Offsets, TopicPartition};
use semel_operators::engine::Placement;

use super::file::Changes;
use crate::Error;
use crate::job::manifest::Manifest;
use crate::job::topics::{FETCH_WAIT, committed_from_start, unreadable};

const STRETCH_BYTES: usize = 1 << 20;

pub(super) struct Follower {
    consumer: Consumer,
    /// Each partition's store, by its index in the manifest.
    stores: BTreeMap<TopicPartition, usize>,
    read: VecDeque<Changes>,
}

impl Follower {
    /// Of a store that every shard has, it reads one partition.
    pub async fn new(
        client: &Client,
        manifest: &Manifest,
        is_wanted: impl Fn(&Placement) -> bool,
    ) -> Result<Self, Error> {
        let mut stores = BTreeMap::new();
        for (index, store) in manifest.stores.iter().enumerate() {
            let shards = match &store.placement {
                placement if !is_wanted(placement) => 0,
                Placement::Everywhere => 1,
                _ => manifest.shards.unwrap_or(0),
            };
            let partition = |shard| (TopicPartition::new(&*store.changelog, shard), index);
            stores.extend((0..shards).map(partition));
        }
        let mut consumer = client.consumer(committed_from_start()).await?;
        consumer.assign(stores.keys()).await?;
        Ok(Self { consumer, stores, read: VecDeque::new() })
    }

    /// `None` once it has come at least as far as `ends`.
    pub async fn next(&mut self, ends: &Offsets) -> Result<Option<Changes>, Error> {
        while self.read.is_empty()
            && self.stores.keys().any(|at| self.consumer.position(at) < ends.get(at))
        {
            let mut bytes = 0;
            for batch in self.consumer.poll_batches(FETCH_WAIT).await? {
                let at = batch.partition();
                let (store, shard) = (self.stores[at], at.partition());
                for record in batch.records_from(batch.start()) {
                    let record = record.map_err(|error| unreadable(at, error))?;
                    let (key, value) = (record.key.unwrap_or_default(), record.value);
                    let entry = (key.to_vec(), value.map(<[u8]>::to_vec));
                    let goes_on = |it: &&mut Changes| (it.store, it.shard) == (store, shard);
                    match self.read.back_mut().filter(goes_on).filter(|_| bytes < STRETCH_BYTES) {
                        Some(changes) => changes.entries.push(entry),
                        None => {
                            self.read.push_back(Changes { store, shard, entries: vec![entry] });
                            bytes = 0;
                        }
                    }
                    bytes += 1 + key.len() + value.map_or(0, <[u8]>::len);
                }
            }
            // A running job's driver may be on this thread.
            tokio::task::yield_now().await;
        }
        Ok(self.read.pop_front())
    }
}
