//! Sends dead letters back, in one transaction with the record of how far that has gone.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use kafka_protocol::ResponseError;
use semel::cli::process::{Failure, stop_signal};
use semel::internal::Resent;
use semel_storage::batch::{BatchBuilder, Compression, RecordRef};
use serde::Serialize;
use tokio::time::timeout;

use super::letter::Letter;
use super::queue::Queue;
use crate::commands::now_ms;
use crate::kafka::{Cluster, Partition, Producer, topics};

/// In one run, which remembers where each came from.
const MAX_LETTERS: u64 = 1_000_000;
/// Unless one record is larger, or the topic takes less.
const BATCH_BYTES: usize = 512 << 10;
const ABORT_WAIT: Duration = Duration::from_secs(5);

pub struct Settlement {
    pub job: String,
    pub through: Option<i64>,
    pub timeout: Duration,
    /// Otherwise they are dismissed.
    pub sends: bool,
}

#[derive(Default, Serialize)]
pub struct Outcome {
    pub job: String,
    pub resent: u64,
    /// Further dead letters of a record that was sent back. On Kafka each shard may make one.
    pub repeats: u64,
    pub dismissed: u64,
    pub is_cut_short: bool,
}

struct Original {
    partition: Partition,
    timestamp: i64,
    key: Option<Vec<u8>>,
    value: Option<Vec<u8>>,
    headers: Vec<(String, Option<Vec<u8>>)>,
}

#[derive(Default)]
struct Sorter {
    outcome: Outcome,
    seen: BTreeSet<(Partition, i64, i64)>,
    originals: Vec<Original>,
    last: Option<Resent>,
    /// The offset of the first record that is no dead letter.
    foreign: Option<i64>,
}

impl Settlement {
    pub async fn run(self, cluster: &Cluster) -> Result<Outcome, Failure> {
        let queue = Queue::find(cluster, &self.job).await?;
        let name = Resent::topic(&self.job);
        ensure_compacted(cluster, &name).await?;
        // From here on no other run can commit, so the position that is read next stays the last.
        let mut producer = Producer::start(cluster, Some((&name, self.timeout))).await?;
        let signal = stop_signal()?;
        let written = tokio::select! {
            written = self.write(cluster, &queue, &mut producer) => written,
            () = signal => Err("stopped before the end".into()),
        };
        match written {
            Ok(outcome) => Ok(producer.end(true).await.map(|()| outcome)?),
            Err(cause) => {
                // If this fails, the next run or the transaction's timeout does the same.
                let _ = timeout(ABORT_WAIT, producer.end(false)).await;
                Err(format!("{cause}. Nothing was sent back or dismissed").into())
            }
        }
    }

    async fn write(
        &self,
        cluster: &Cluster,
        queue: &Queue<'_>,
        producer: &mut Producer<'_>,
    ) -> Result<Outcome, Failure> {
        let mut unread = queue.waiting().await?;
        let end = self.through.map_or(i64::MAX, |through| through.saturating_add(1));
        unread.offsets.end = unread.offsets.end.min(end);
        let (mut sorter, mut limits) = (Sorter::default(), BTreeMap::new());
        while !sorter.outcome.is_cut_short
            && let Some(fetched) = unread.next().await?
        {
            for batch in &fetched.batches {
                fetched.visit(batch, |record| sorter.take(&record, self.sends))?;
                if let Some(offset) = sorter.foreign {
                    return Err(format!(
                        "the record at offset {offset} does not say where it came from; send back \
                         those before it with --through, then dismiss it"
                    )
                    .into());
                }
                if sorter.originals.iter().map(Original::size).sum::<usize>() >= BATCH_BYTES {
                    send(cluster, producer, &mut limits, &mut sorter.originals).await?;
                }
            }
            send(cluster, producer, &mut limits, &mut sorter.originals).await?;
        }
        if let Some(last) = sorter.last {
            let mut batch = BatchBuilder::new();
            batch.push(now_ms(), Some(b"position"), Some(&serde_json::to_vec(&last)?), &[]);
            let partition = Partition::new(&Resent::topic(&self.job), 0);
            producer.write([(partition, batch)].into(), Compression::None).await?;
        }
        Ok(Outcome { job: self.job.clone(), ..sorter.outcome })
    }
}

impl Sorter {
    fn take(&mut self, record: &RecordRef<'_>, sends: bool) {
        self.outcome.is_cut_short |= self.outcome.resent >= MAX_LETTERS;
        if self.outcome.is_cut_short {
            return;
        }
        self.last = Some(Resent::through(record));
        if !sends {
            return self.outcome.dismissed += 1;
        }
        let Some(Letter { partition, offset, headers, .. }) = Letter::of(record) else {
            return self.foreign = self.foreign.or(Some(record.offset));
        };
        // With its time, since a topic that was made anew has the same offsets again.
        if !self.seen.insert((partition.clone(), offset, record.timestamp)) {
            return self.outcome.repeats += 1;
        }
        self.outcome.resent += 1;
        let headers = headers.into_iter().map(|(name, value)| (name.into(), value.map(Vec::from)));
        let (key, value) = (record.key.map(Vec::from), record.value.map(Vec::from));
        let timestamp = record.timestamp;
        self.originals.push(Original {
            partition,
            timestamp,
            key,
            value,
            headers: headers.collect(),
        });
    }
}

impl Original {
    fn headers(&self) -> Vec<(&str, Option<&[u8]>)> {
        self.headers.iter().map(|(name, value)| (&**name, value.as_deref())).collect()
    }

    fn size(&self) -> usize {
        BatchBuilder::size_alone(self.key.as_deref(), self.value.as_deref(), &self.headers())
    }
}

/// Writes the records in order, in batches that fit their topics.
async fn send(
    cluster: &Cluster,
    producer: &mut Producer<'_>,
    limits: &mut BTreeMap<Partition, usize>,
    originals: &mut Vec<Original>,
) -> Result<(), Failure> {
    let mut batches = BTreeMap::<Partition, BatchBuilder>::new();
    for original in originals.drain(..) {
        let Original { partition, timestamp, .. } = &original;
        if !limits.contains_key(partition) {
            limits.insert(partition.clone(), batch_limit(cluster, partition).await?);
        }
        let (key, value) = (original.key.as_deref(), original.value.as_deref());
        let headers = original.headers();
        if let Some(batch) = batches.get_mut(partition) {
            if batch.push_within(limits[partition], *timestamp, key, value, &headers) {
                continue;
            }
            producer.write(std::mem::take(&mut batches), Compression::None).await?;
        }
        batches.entry(partition.clone()).or_default().push(*timestamp, key, value, &headers);
    }
    if !batches.is_empty() {
        producer.write(batches, Compression::None).await?;
    }
    Ok(())
}

/// Also fails if the partition has gone.
async fn batch_limit(cluster: &Cluster, partition: &Partition) -> Result<usize, Failure> {
    topics::get(cluster, &partition.topic).await?.partitions(Some(partition.index))?;
    // A user may be allowed to write but not to see the settings. The broker checks anyway.
    let settings = topics::settings(cluster, &partition.topic).await.unwrap_or_default();
    let limit = settings.iter().find(|it| it.name == "max.message.bytes");
    let limit = limit.and_then(|it| it.value.as_ref()?.parse().ok());
    Ok(BATCH_BYTES.min(limit.unwrap_or(usize::MAX)))
}

/// A position that expired would have every dead letter sent again.
async fn ensure_compacted(cluster: &Cluster, name: &str) -> Result<(), Failure> {
    let (setting, needed) = ("cleanup.policy", "compact");
    if topics::find(cluster, name).await?.is_none() {
        match topics::create(cluster, name, Some(1), None, &[(setting.into(), needed.into())]).await
        {
            Err(error) if error.is(ResponseError::TopicAlreadyExists) => {}
            created => return Ok(created.map(drop)?),
        }
    }
    let settings = topics::settings(cluster, name).await?;
    match settings.iter().any(|it| it.name == setting && it.value.as_deref() == Some(needed)) {
        true => Ok(()),
        false => {
            Err(format!("{name} could forget what was sent back; set its {setting} to {needed}")
                .into())
        }
    }
}
