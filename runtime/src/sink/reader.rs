//! Follows the committed records of a sink's topic, and cuts them into batches.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use semel_client::{
    Client, Consumer, ErrorKind as ClientErrorKind, FetchedBatch, Offsets, TopicInfo,
    TopicPartition,
};
use tokio::time::Instant;

use super::parting::Parting;
use super::position::Position;
use super::raw::Raw;
use super::setback::Setback;
use crate::ErrorKind;
use crate::job::topics::{committed_from_start, true_ends};

const MAX_BATCH_BYTES: usize = 4 << 20;
/// How often an idle sink looks for added partitions.
const TOPIC_CHECK: Duration = Duration::from_secs(10);
/// Spares a broker that has not heard of an added partition yet.
const GROWTH_PAUSE: Duration = Duration::from_millis(20);

/// In place of the byte position of a batch that has no more records.
const USED_UP: usize = usize::MAX;

const START_AFRESH: &str = "To fill it again from the topic's start, delete its rows and its \
                            position; to keep the rows and add to them, delete the position alone";

pub(super) struct Reader {
    client: Client,
    topic: Arc<str>,
    consumer: Consumer,
    partitions: Vec<TopicPartition>,
    /// After the records that have been handed out.
    position: Position,
    /// Batches that are not handed out yet, each with the byte position of its next record.
    fetched: VecDeque<(Arc<FetchedBatch>, usize)>,
    /// The partitions that have such batches are not fetched, which bounds them.
    paused: Vec<TopicPartition>,
    /// When the topic was last found unchanged. A fetch clears it.
    checked_at: Option<Instant>,
}

impl Reader {
    pub async fn new(client: Client, topic: Arc<str>) -> Result<Self, semel_client::Error> {
        let consumer = client.consumer(committed_from_start().fetch_bytes(MAX_BATCH_BYTES)).await?;
        let (partitions, position, fetched, paused, checked_at) = Default::default();
        Ok(Self { client, topic, consumer, partitions, position, fetched, paused, checked_at })
    }

    pub fn position(&self) -> &Position {
        &self.position
    }

    pub fn offsets(&self) -> Offsets {
        self.partitions.iter().cloned().zip(self.position.offsets.iter().copied()).collect()
    }

    pub fn has_backlog(&self) -> bool {
        !self.fetched.is_empty() || self.consumer.has_backlog()
    }

    /// Goes to a stored position, if it fits the topic, or without one to the topic's start. If the user has
    /// asked for it to be moved back, it goes to where the two part, and gives that.
    pub async fn resume(
        &mut self,
        stored: Option<&str>,
        sink: &str,
        moves: &[String],
    ) -> Result<Option<Parting>, Setback> {
        let misfit = |cause| Setback::Stop(ErrorKind::Incompatible, cause);
        let info = self.client.admin().describe_topic(&self.topic).await?;
        self.partitions = info.topic_partitions();
        let starts = by_partition(&self.consumer.start_offsets(&self.partitions).await?);
        let first = Position::new(&info.name, info.incarnation, starts);
        let mut parting = None;
        self.position = match stored {
            None => first,
            Some(stored) => {
                let stored = Position::decode(stored).map_err(misfit)?;
                parting = Parting::find(sink, &stored, &info);
                let stored = match &parting {
                    Some(it) if moves.contains(&it.code) => it.shared.clone(),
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
        self.paused.clear();
        self.position.offsets.resize(self.partitions.len(), 0);
        self.consumer.assign(&self.partitions).await?;
        for (partition, &offset) in self.partitions.iter().zip(&self.position.offsets) {
            self.consumer.seek(partition, offset)?;
        }
        Ok(())
    }

    /// Whether the position can move. It may do so without records, past markers and aborted ones.
    pub fn can_move(&self) -> bool {
        !self.fetched.is_empty()
            || by_partition(&self.consumer.positions()) != self.position.offsets
    }

    /// Waits for a while for more records. Dropping the call loses nothing. They may be taken only after
    /// [`check_topic`](Self::check_topic).
    pub async fn fetch(&mut self) -> Result<(), Setback> {
        let is_held = self.held();
        let held = self.partitions.iter().filter(|at| is_held[at.partition() as usize]);
        let held = Vec::from_iter(held.cloned());
        if held.len() == self.partitions.len() {
            return std::future::pending().await;
        }
        if held != self.paused {
            self.consumer.resume(&self.paused)?;
            self.consumer.pause(&held)?;
            self.paused = held;
        }
        let polled = self.consumer.poll_batches(TOPIC_CHECK).await;
        self.checked_at = None;
        let batches = polled.map_err(|error| match error.kind() {
            // Resuming finds out which records are missing.
            ClientErrorKind::OffsetOutOfRange => Setback::TryAgain(error.to_string()),
            _ => error.into(),
        })?;
        self.fetched.extend(batches.into_iter().map(|batch| {
            let start = batch.start();
            (Arc::new(batch), start)
        }));
        Ok(())
    }

    /// After a fetch, so that no record of a topic that was made anew is taken for the old one's. A drain
    /// may have seen more partitions than there were.
    pub async fn check_topic(&mut self, partitions_seen: usize) -> Result<(), Setback> {
        let known = self.partitions.len();
        if partitions_seen > known {
            tokio::time::sleep(GROWTH_PAUSE).await;
            return Err(Setback::Resume);
        }
        if self.checked_at.is_some_and(|at| at.elapsed() < TOPIC_CHECK) {
            return Ok(());
        }
        let info = self.client.admin().describe_topic(&self.topic).await?;
        if Position::new(&info.name, info.incarnation, Vec::new()).incarnation
            != self.position.incarnation
        {
            return Err(Setback::TryAgain(format!("topic {} was made anew", info.name)));
        }
        self.checked_at = Some(Instant::now());
        if info.partitions as usize > known { Err(Setback::Resume) } else { Ok(()) }
    }

    /// The next batch of the records before `goal`, or `None` once it is there.
    pub async fn read_before(
        &mut self,
        goal: &[i64],
        max_records: usize,
    ) -> Result<Option<Vec<Raw>>, Setback> {
        loop {
            let records = self.take(Some(goal), max_records)?;
            if !records.is_empty() {
                return Ok(Some(records));
            }
            if self.position.offsets == goal {
                return Ok(None);
            }
            self.fetch().await?;
            self.check_topic(0).await?;
        }
    }

    /// Hands out a batch of what has been fetched.
    pub fn take(&mut self, goal: Option<&[i64]>, max_records: usize) -> Result<Vec<Raw>, Setback> {
        let end_of = |partition: usize| goal.map_or(i64::MAX, |goal| goal[partition]);
        let (mut records, mut bytes) = (Vec::new(), 0);
        'batches: for (batch, next) in &mut self.fetched {
            let partition = batch.partition().partition() as usize;
            for record in batch.records_from(*next) {
                let record = record?;
                *next = record.position;
                if record.offset >= end_of(partition) {
                    self.position.offsets[partition] = end_of(partition);
                    continue 'batches;
                }
                if records.len() >= max_records || bytes >= MAX_BATCH_BYTES {
                    break 'batches;
                }
                bytes += record.key.map_or(0, <[u8]>::len) + record.value.map_or(0, <[u8]>::len);
                records.push(Raw::new(batch, &record));
                self.position.offsets[partition] = record.offset + 1;
            }
            *next = USED_UP;
        }
        self.fetched.retain(|(_, next)| *next != USED_UP);
        let (is_held, reached) = (self.held(), by_partition(&self.consumer.positions()));
        for (partition, offset) in reached.into_iter().enumerate().filter(|it| !is_held[it.0]) {
            self.position.offsets[partition] = offset.min(end_of(partition));
        }
        Ok(records)
    }

    /// For each partition, whether it has batches that are not handed out.
    fn held(&self) -> Vec<bool> {
        let mut is_held = vec![false; self.partitions.len()];
        self.fetched.iter().for_each(|it| is_held[it.0.partition().partition() as usize] = true);
        is_held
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
