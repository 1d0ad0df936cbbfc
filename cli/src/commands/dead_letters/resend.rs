//! Copies dead letters to the topic that the job takes them back from, in one transaction with the record of how far that has gone.

use std::collections::BTreeSet;
use std::time::Duration;

use kafka_protocol::ResponseError;
use semel::cli::process::{Failure, stop_signal};
use semel::internal::{Resent, Story, returned_topic};
use semel_storage::batch::{BatchBuilder, Compression, RecordRef};
use serde::Serialize;
use tokio::time::timeout;

use super::queue::Queue;
use crate::commands::now_ms;
use crate::kafka::{Cluster, Partition, Producer, topics};

/// In one run, which remembers where each came from.
const MAX_LETTERS: u64 = 1_000_000;
/// Unless one record is larger, or the topic allows less.
const BATCH_BYTES: usize = 512 << 10;
const MAX_BYTES_SETTING: &str = "max.message.bytes";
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
    /// Further dead letters of a record that was sent back whole.
    pub repeats: u64,
    pub dismissed: u64,
    pub is_cut_short: bool,
}

#[derive(Default)]
struct Sorter {
    outcome: Outcome,
    seen: BTreeSet<((String, u32, i64), i64)>,
    batch_bytes: usize,
    batches: Vec<BatchBuilder>,
    last: Option<Resent>,
    /// The offset of the first record that is no dead letter.
    foreign: Option<i64>,
}

impl Settlement {
    pub async fn run(self, cluster: &Cluster) -> Result<Outcome, Failure> {
        let queue = Queue::find(cluster, &self.job).await?;
        let name = Resent::topic(&self.job);
        ensure_compacted(cluster, &name).await?;
        let batch_bytes = if self.sends { ensure_returned(cluster, &self.job).await? } else { 0 };
        // From here on no other run can commit, so the position that is read next stays the last.
        let mut producer = Producer::start(cluster, Some((&name, self.timeout))).await?;
        let signal = stop_signal()?;
        let written = tokio::select! {
            written = self.write(&queue, &mut producer, batch_bytes) => written,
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
        queue: &Queue<'_>,
        producer: &mut Producer<'_>,
        batch_bytes: usize,
    ) -> Result<Outcome, Failure> {
        let mut unread = queue.waiting().await?;
        let end = self.through.map_or(i64::MAX, |through| through.saturating_add(1));
        unread.offsets.end = unread.offsets.end.min(end);
        let (mut sorter, returned) = (
            Sorter { batch_bytes, ..Sorter::default() },
            Partition::new(&returned_topic(&self.job).0, 0),
        );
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
                let full = sorter.batches.len().saturating_sub(1);
                send(producer, &returned, sorter.batches.drain(..full)).await?;
            }
        }
        send(producer, &returned, sorter.batches).await?;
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
        let headers = Vec::from_iter(record.headers().flatten());
        let Some(Story { origin, held, .. }) = Story::split_off(&mut headers.clone()) else {
            return self.foreign = self.foreign.or(Some(record.offset));
        };
        // With its time, since a topic that was made anew has the same offsets again.
        let whole = origin.filter(|_| held.is_none());
        let first_timestamp = Story::first_timestamp_ms(&headers).unwrap_or(record.timestamp);
        if whole.is_some_and(|origin| !self.seen.insert((origin, first_timestamp))) {
            return self.outcome.repeats += 1;
        }
        self.outcome.resent += 1;
        let RecordRef { timestamp, key, value, .. } = *record;
        let push = |batch: &mut BatchBuilder| {
            batch.push_within(self.batch_bytes, timestamp, key, value, &headers)
        };
        if !self.batches.last_mut().is_some_and(push) {
            self.batches.push_mut(BatchBuilder::new()).push(timestamp, key, value, &headers);
        }
    }
}

async fn send(
    producer: &mut Producer<'_>,
    partition: &Partition,
    batches: impl IntoIterator<Item = BatchBuilder>,
) -> Result<(), Failure> {
    for batch in batches {
        producer.write([(partition.clone(), batch)].into(), Compression::None).await?;
    }
    Ok(())
}

async fn ensure(
    cluster: &Cluster,
    name: &str,
    settings: Vec<(&str, String)>,
) -> Result<(), Failure> {
    if topics::find(cluster, name).await?.is_some() {
        return Ok(());
    }
    let settings = Vec::from_iter(settings.into_iter().map(|(name, value)| (name.into(), value)));
    match topics::create(cluster, name, Some(1), None, &settings).await {
        Err(error) if !error.is(ResponseError::TopicAlreadyExists) => Err(error.into()),
        _ => Ok(()),
    }
}

/// Gives the size at which a batch for that topic is full.
async fn ensure_returned(cluster: &Cluster, job: &str) -> Result<usize, Failure> {
    let (name, mut settings) = returned_topic(job);
    if ensure(cluster, &name, settings.clone()).await.is_err() {
        // Hosted clusters cap it.
        settings.retain(|(name, _)| *name != MAX_BYTES_SETTING);
        ensure(cluster, &name, settings).await?;
    }
    let settings = topics::settings(cluster, &name).await?;
    let limit = settings.iter().find(|it| it.name == MAX_BYTES_SETTING);
    let limit = limit.and_then(|it| it.value.as_deref()?.parse().ok());
    Ok(limit.unwrap_or(BATCH_BYTES).min(BATCH_BYTES))
}

/// A position that expired would have every dead letter sent again.
async fn ensure_compacted(cluster: &Cluster, name: &str) -> Result<(), Failure> {
    let (setting, needed) = ("cleanup.policy", "compact");
    ensure(cluster, name, vec![(setting, needed.into())]).await?;
    let settings = topics::settings(cluster, name).await?;
    match settings.iter().any(|it| it.name == setting && it.value.as_deref() == Some(needed)) {
        true => Ok(()),
        false => {
            Err(format!("{name} could forget what was sent back; set its {setting} to {needed}")
                .into())
        }
    }
}
