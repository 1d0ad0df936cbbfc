//! Counts the committed records in ranges of offsets, which markers and aborted records share.

use std::collections::{BTreeMap, BTreeSet};
use std::iter::Sum;
use std::ops::Range;
use std::time::Duration;

use semel_client::{Client, TopicPartition};
use tokio::time::{Instant, timeout_at};

use crate::Error;
use crate::job::topics::committed_from_start;
use crate::support::words::counted;

/// How much one call reads, and for how long unless the caller has less time.
const COUNTED_BYTES: usize = 4 << 20;
pub(super) const COUNTING_TIME: Duration = Duration::from_millis(1500);
const FETCH_BYTES: usize = 256 << 10;
/// More offsets than this are not worth reading for a count.
const MAX_COUNTED_OFFSETS: u64 = 50_000;
/// Compaction can lower a count, so none is kept for longer.
const KEPT_TIME: Duration = Duration::from_secs(60);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Count {
    pub records: u64,
    /// Otherwise there are at most that many.
    pub is_exact: bool,
}

impl Count {
    pub fn words(self) -> String {
        format!("{}{}", if self.is_exact { "" } else { "up to " }, counted(self.records, "record"))
    }
}

impl Sum for Count {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        counts.fold(Self { records: 0, is_exact: true }, |all, one| Self {
            records: all.records + one.records,
            is_exact: all.is_exact && one.is_exact,
        })
    }
}

/// Offsets before a partition's stable offset.
pub(super) type Stretch = (TopicPartition, Range<i64>);

/// Remembers its last call, so that a reader that stands still costs only what has been written since.
#[derive(Default)]
pub(super) struct Counter(BTreeMap<(TopicPartition, i64), Tally>);

/// What is known of a stretch, from its start.
struct Tally {
    until: i64,
    records: u64,
    since: Instant,
}

impl Counter {
    /// What it cannot read within its limits counts as a record for each offset.
    pub async fn count(
        &mut self,
        client: &Client,
        stretches: &[Stretch],
        deadline: Instant,
    ) -> Vec<Count> {
        let (mut earlier, mut work) = (std::mem::take(&mut self.0), BTreeSet::new());
        for (at, range) in stretches {
            let key = (at.clone(), range.start);
            let known = earlier.remove(&key);
            let known = known.filter(|it| it.until <= range.end && it.since.elapsed() < KEPT_TIME);
            let fresh = Tally { until: range.start, records: 0, since: Instant::now() };
            let tally = self.0.entry(key.clone()).or_insert(known.unwrap_or(fresh));
            if let unread @ 1..=MAX_COUNTED_OFFSETS = length(tally.until..range.end) {
                // The shortest come first: there a marker makes the most difference.
                work.insert((unread, key, range.end));
            }
        }
        if !work.is_empty() {
            // A failure leaves the counts inexact, which they say.
            let _ = timeout_at(deadline, self.read(client, work)).await;
        }
        Vec::from_iter(stretches.iter().map(|(at, range)| {
            let tally = &self.0[&(at.clone(), range.start)];
            let unread = length(tally.until..range.end);
            Count { records: tally.records + unread, is_exact: unread == 0 }
        }))
    }

    async fn read(
        &mut self,
        client: &Client,
        work: BTreeSet<(u64, (TopicPartition, i64), i64)>,
    ) -> Result<(), Error> {
        let config = committed_from_start().partition_fetch_bytes(FETCH_BYTES);
        let (mut consumer, mut bytes) = (client.consumer(config).await?, 0);
        for (_, key, end) in work {
            let (at, Some(tally)) = (&key.0, self.0.get_mut(&key)) else { continue };
            if bytes >= COUNTED_BYTES {
                break;
            }
            consumer.assign([at]).await?;
            consumer.seek(at, tally.until)?;
            while tally.until < end && bytes < COUNTED_BYTES {
                let mut found = 0;
                for batch in consumer.poll_batches(COUNTING_TIME).await? {
                    bytes += batch.end() - batch.start();
                    for record in batch.records_from(batch.start()) {
                        found += u64::from(record?.offset < end);
                    }
                }
                tally.records += found;
                tally.until = consumer.position(at).unwrap_or(end).min(end);
                // The job's rounds may share this thread.
                tokio::task::yield_now().await;
            }
        }
        Ok(())
    }
}

fn length(range: Range<i64>) -> u64 {
    range.end.saturating_sub(range.start).max(0) as u64
}
