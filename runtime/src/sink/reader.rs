//! Follows the committed records of a sink's topic, and cuts them into batches.

use std::collections::VecDeque;
use std::time::Duration;

use semel_client::{
    Client, Consumer, ErrorKind as ClientErrorKind, FetchedBatch, Offsets, TopicInfo,
    TopicPartition,
};
use semel_operators::engine::{InputId, InputRecord, Inputs};
use semel_operators::{Header, Origin, Topic};
use tokio::sync::watch;

use super::driver::Link;
use super::parting::Parting;
use super::position::Position;
use super::setback::Setback;
use super::{Record, is_transient};
use crate::ErrorKind;
use crate::job::topics::{committed_from_start, true_ends};

pub(super) const MAX_BATCH_RECORDS: usize = 8192;
const MAX_BATCH_BYTES: usize = 4 << 20;
/// How often an idle sink looks for added partitions.
const TOPIC_CHECK: Duration = Duration::from_secs(10);
/// Spares a broker that has not heard of an added partition yet.
const GROWTH_PAUSE: Duration = Duration::from_millis(20);

const START_AFRESH: &str = "To fill it again from the topic's start, delete its rows and its \
                            position; to keep the rows and add to them, delete the position alone";

pub(super) struct Reader<K, V> {
    client: Client,
    topic: Topic<K, V>,
    consumer: Consumer,
    partitions: Vec<TopicPartition>,
    /// After the records that have been handed out.
    position: Position,
    /// Batches that are not handed out yet, each with the byte position of its next record.
    fetched: VecDeque<(FetchedBatch, usize)>,
}

impl<K: 'static, V: 'static> Reader<K, V> {
    pub async fn new(client: Client, topic: Topic<K, V>) -> Result<Self, semel_client::Error> {
        let consumer = client.consumer(committed_from_start().fetch_bytes(MAX_BATCH_BYTES)).await?;
        let (partitions, position, fetched) = Default::default();
        Ok(Self { client, topic, consumer, partitions, position, fetched })
    }

    pub fn position(&self) -> &Position {
        &self.position
    }

    pub fn has_backlog(&self) -> bool {
        !self.fetched.is_empty() || self.consumer.has_backlog()
    }

    /// Goes to a stored position, if it fits the topic, or without one to the topic's start. If the user has
    /// asked for it to be moved back, it goes to where the two part, and gives that.
    pub async fn resume(
        &mut self,
        stored: Option<&str>,
        link: &Link,
    ) -> Result<Option<Parting>, Setback> {
        let misfit = |cause| Setback::Stop(ErrorKind::Incompatible, cause);
        let info = self.client.admin().describe_topic(self.topic.name()).await?;
        self.partitions = info.topic_partitions();
        let starts = by_partition(&self.consumer.start_offsets(&self.partitions).await?);
        let first = Position::new(&info.name, info.incarnation, starts);
        let mut parting = None;
        self.position = match stored {
            None => first,
            Some(stored) => {
                let stored = Position::decode(stored).map_err(misfit)?;
                parting = Parting::find(&link.name, &stored, &info);
                let stored = match &parting {
                    Some(it) if link.moves.contains(&it.code) => it.shared.clone(),
                    Some(it) => return Err(misfit(format!("{}. {START_AFRESH}", it.refusal()))),
                    None => stored,
                };
                let ends = by_partition(&true_ends(&self.client, &self.partitions).await?);
                check_fit(&stored, &first, &ends)
                    .and_then(|()| check_branch(&stored, &info))
                    .map_err(|cause| misfit(format!("{cause}. {START_AFRESH}")))?;
                stored
            }
        };
        if let Some(history) = &info.history {
            self.position.branch = history.branch();
        }
        self.assign().await.map(|()| parting)
    }

    async fn assign(&mut self) -> Result<(), Setback> {
        self.fetched.clear();
        self.position.offsets.resize(self.partitions.len(), 0);
        self.consumer.assign(&self.partitions).await?;
        for (partition, &offset) in self.partitions.iter().zip(&self.position.offsets) {
            self.consumer.seek(partition, offset)?;
        }
        Ok(())
    }

    /// Waits until the position can move. It may do so without records, past markers and aborted ones.
    pub async fn next(
        &mut self,
        max_records: usize,
        wanted: &mut watch::Receiver<Vec<i64>>,
    ) -> Result<Vec<Record<K, V>>, Setback> {
        while self.fetched.is_empty()
            && by_partition(&self.consumer.positions()) == self.position.offsets
        {
            self.fetch(wanted).await?;
        }
        self.take(max_records)
    }

    async fn fetch(&mut self, wanted: &mut watch::Receiver<Vec<i64>>) -> Result<(), Setback> {
        let known = self.partitions.len();
        let grown = async {
            let _ = wanted.wait_for(|ends| ends.len() > known).await;
            tokio::time::sleep(GROWTH_PAUSE).await;
        };
        let polled = tokio::select! {
            biased;
            polled = self.consumer.poll_batches(TOPIC_CHECK) => polled,
            () = grown => Ok(Vec::new()),
        };
        // After the fetch, so that no record of a topic that was made anew is taken for the old one's.
        let info = self.client.admin().describe_topic(self.topic.name()).await?;
        if Position::new(&info.name, info.incarnation, Vec::new()).incarnation
            != self.position.incarnation
        {
            return Err(Setback::TryAgain(format!("topic {} was made anew", info.name)));
        }
        if info.partitions as usize > known {
            self.partitions = info.topic_partitions();
            return self.assign().await;
        }
        let batches = polled.map_err(|error| match error.kind() {
            // Resuming finds out which records are missing.
            ClientErrorKind::OffsetOutOfRange => Setback::TryAgain(error.to_string()),
            _ => error.into(),
        })?;
        self.fetched.extend(batches.into_iter().map(|batch| {
            let start = batch.start();
            (batch, start)
        }));
        Ok(())
    }

    fn take(&mut self, max_records: usize) -> Result<Vec<Record<K, V>>, Setback> {
        let (mut records, mut bytes) = (Vec::new(), 0);
        while let Some((batch, next)) = self.fetched.front_mut() {
            let partition = batch.partition().partition();
            for record in batch.records_from(*next) {
                let record = record?;
                *next = record.position;
                if records.len() >= max_records || bytes >= MAX_BATCH_BYTES {
                    return Ok(records);
                }
                let (offset, timestamp_ms) = (record.offset, record.timestamp);
                let id = InputId::new(1, record.position as u32);
                let input = InputRecord { id, timestamp_ms, key: record.key, value: record.value };
                let (key, value) = match self.topic.decode(&input, &OneBatch(batch)) {
                    Ok(pair) => pair,
                    // The records before it are stored first.
                    Err(_) if !records.is_empty() => return Ok(records),
                    Err(error) => {
                        let origin = Origin::new(self.topic.name(), partition, offset);
                        let cause = format!("cannot read {origin}: {error}");
                        return Err(match is_transient(&error) {
                            true => Setback::TryAgain(cause),
                            false => Setback::Stop(ErrorKind::Sink, cause),
                        });
                    }
                };
                bytes += record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
                records.push(Record { key, value, partition, offset, timestamp_ms });
                self.position.offsets[partition as usize] = offset + 1;
            }
            self.fetched.pop_front();
        }
        self.position.offsets = by_partition(&self.consumer.positions());
        Ok(records)
    }
}

/// The offsets of all partitions of one topic.
pub(super) fn by_partition(offsets: &Offsets) -> Vec<i64> {
    offsets.iter().map(|(_, offset)| offset).collect()
}

/// Whether a topic that begins at `first` holds everything that follows `stored`.
fn check_fit(stored: &Position, first: &Position, ends: &[i64]) -> Result<(), String> {
    let topic = &first.topic;
    if stored.topic != *topic {
        return Err(format!("its stored position is in topic {}, not {topic}", stored.topic));
    }
    if stored.incarnation != first.incarnation {
        return Err(format!(
            "its stored position is from another incarnation of topic {topic} ({}, not {}): the \
             topic was made anew, or this is another broker or data directory",
            stored.incarnation, first.incarnation
        ));
    }
    for partition in 0..stored.offsets.len().max(ends.len()) {
        let [offset, start, end] = [&stored.offsets[..], &first.offsets[..], ends]
            .map(|offsets| offsets.get(partition).copied().unwrap_or(0));
        if offset > end {
            return Err(format!(
                "its stored position is offset {offset} of {topic}-{partition}, which ends at \
                 {end}: the log has lost records, or was restored from a backup"
            ));
        }
        if offset < start {
            return Err(format!(
                "offsets {offset} to {} of {topic}-{partition} were deleted before it stored them",
                start - 1
            ));
        }
    }
    Ok(())
}

/// After a restore, the same offsets hold other records.
fn check_branch(stored: &Position, topic: &TopicInfo) -> Result<(), String> {
    match &topic.history {
        Some(history) if !history.shares(stored.branch, &stored.offsets) => Err(format!(
            "it has stored records that topic {} lost when its data was restored from a backup or \
             salvaged",
            topic.name
        )),
        _ => Ok(()),
    }
}

/// Gives codecs the headers of a batch's records, whose ids are their byte positions.
struct OneBatch<'a>(&'a FetchedBatch);

impl OneBatch<'_> {
    fn record(&self, id: InputId) -> Option<semel_client::RecordRef<'_>> {
        self.0.records_from(id.parts()?.1 as usize).next()?.ok()
    }
}

impl Inputs for OneBatch<'_> {
    fn origin(&self, id: InputId) -> Option<Origin<'_>> {
        let (at, record) = (self.0.partition(), self.record(id)?);
        Some(Origin::new(at.topic(), at.partition(), record.offset))
    }

    fn headers(&self, id: InputId) -> Vec<Header<'_>> {
        let record = self.record(id);
        record.iter().flat_map(|record| record.headers().map_while(Result::ok)).collect()
    }
}
