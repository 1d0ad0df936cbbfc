//! Reads a range of a store from its changelog, in bounded memory, while the job may be running.

use std::collections::BTreeMap;

use semel_client::{Client, Consumer, Offsets, TopicPartition};
use semel_operators::engine::{EncodedEntry, KeyRange};

use crate::Error;
use crate::job::POLL_INTERVAL;
use crate::job::topics::{FETCH_WAIT, committed_from_start, true_ends, unreadable};

/// How much one pass over a changelog keeps. A larger range takes several.
pub(crate) const PASS_BYTES: usize = 64 << 20;
/// What an entry takes in memory besides its bytes.
const ENTRY_BYTES: usize = 128;
/// Compaction may take a record before it is read, for a newer one past the end. So a pass reads on to the
/// new end, up to so many times.
const LAPS: usize = 3;

/// All entries of a range, or of its first part. Each shard's are as of one of its commits.
pub(crate) struct Entries {
    /// By key and shard, since some stores have one key in every shard.
    found: BTreeMap<(Vec<u8>, u32), Vec<u8>>,
    range: KeyRange,
    is_cut: bool,
    bytes: usize,
    max_bytes: usize,
}

impl Entries {
    /// With `waits`, it also has what was committed behind a transaction that is open now.
    pub async fn read(
        client: &Client,
        (partitions, waits): (&[TopicPartition], bool),
        range: KeyRange,
        max_bytes: usize,
    ) -> Result<Self, Error> {
        let mut entries = Self::new(range, max_bytes);
        let mut consumer = client.consumer(committed_from_start()).await?;
        consumer.assign(partitions).await?;
        let mut reached = Offsets::new();
        for _ in 0..LAPS {
            let ends = stable_ends((client, &consumer), partitions, waits).await?;
            if ends == reached {
                break;
            }
            reached.iter().try_for_each(|(at, offset)| consumer.seek(at, offset))?;
            while ends.iter().any(|(at, end)| consumer.position(at) < Some(end)) {
                for batch in consumer.poll_batches(FETCH_WAIT).await? {
                    let (at, end) = (batch.partition(), ends.get(batch.partition()));
                    for record in batch.records_from(batch.start()) {
                        let record = record.map_err(|error| unreadable(at, error))?;
                        if Some(record.offset) < end {
                            entries.apply(
                                at.partition(),
                                record.key.unwrap_or_default(),
                                record.value,
                            );
                        }
                    }
                }
                tokio::task::yield_now().await;
            }
            reached = ends;
        }
        Ok(entries)
    }

    fn new(range: KeyRange, max_bytes: usize) -> Self {
        Self { found: BTreeMap::new(), range, is_cut: false, bytes: 0, max_bytes }
    }

    fn apply(&mut self, shard: u32, key: &[u8], value: Option<&[u8]>) {
        if !self.range.contains(key) {
            return;
        }
        let size = |key: &[u8], value: &[u8]| ENTRY_BYTES + key.len() + value.len();
        let old = match value {
            Some(value) => self.found.insert((key.to_vec(), shard), value.to_vec()),
            None => self.found.remove(&(key.to_vec(), shard)),
        };
        self.bytes += value.map_or(0, |value| size(key, value));
        self.bytes -= old.map_or(0, |old| size(key, &old));
        // The range ends earlier from now on. The first key stays, so that each pass gets further.
        while self.bytes > self.max_bytes
            && let Some((first, last)) = self.found.keys().next().zip(self.found.keys().next_back())
            && first.0 < last.0
        {
            let end = (last.0.clone(), 0);
            let left_out = self.found.split_off(&end);
            self.bytes -= left_out.iter().map(|((key, _), value)| size(key, value)).sum::<usize>();
            (self.range.end, self.is_cut) = (Some(end.0), true);
        }
    }

    /// Where the part of the range starts that did not fit.
    pub fn next(&self) -> Option<Vec<u8>> {
        self.range.end.clone().filter(|_| self.is_cut)
    }

    /// In key order.
    pub fn into_iter(self) -> impl Iterator<Item = EncodedEntry> {
        self.found.into_iter().map(|((key, _), value)| (key, value))
    }
}

/// Ends that lie within no transaction.
async fn stable_ends(
    (client, consumer): (&Client, &Consumer),
    partitions: &[TopicPartition],
    waits: bool,
) -> Result<Offsets, Error> {
    let written = if waits { true_ends(client, partitions).await? } else { Offsets::new() };
    loop {
        let ends = consumer.end_offsets(partitions).await?;
        if written.iter().all(|(at, end)| ends.get(at) >= Some(end)) {
            return Ok(ends);
        }
        tokio::time::sleep(POLL_INTERVAL).await;
    }
}

#[test]
fn passes_in_little_memory_add_up_to_the_store() {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut change = || (vec![rng.u8(..), rng.u8(..4)], rng.bool().then(|| vec![rng.u8(..); 50]));
    let log = Vec::from_iter((0..5000).map(|_| change()));
    let mut model = BTreeMap::new();
    model.extend(log.iter().cloned());
    let (mut found, mut next, mut passes) = (Vec::new(), Some(Vec::new()), 0);
    while let Some(start) = next {
        let mut entries = Entries::new(KeyRange { start, end: None }, 10_000);
        for (key, value) in &log {
            entries.apply(0, key, value.as_deref());
            assert!(entries.found.len() * (ENTRY_BYTES + 52) <= 10_000);
        }
        (next, passes) = (entries.next(), passes + 1);
        found.extend(entries.into_iter());
    }
    let live = model.into_iter().filter_map(|(key, value)| Some((key, value?)));
    assert!(found.into_iter().eq(live) && passes > 5);
}
