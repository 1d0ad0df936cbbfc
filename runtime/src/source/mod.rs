//! Brings records from outside into a topic, each once.

pub(crate) mod files;
mod ledger;
mod positions;

use std::fmt;
use std::time::Duration;

use semel_client::{Backoff, RecordBuffer};
use semel_operators::engine::{Cause, EncodedRecord, cause};
use semel_operators::{StepError, Topic};
use serde::Serialize;
use serde::de::DeserializeOwned;

pub(crate) use ledger::{FILE_PREFIX, StoredPosition};
pub(crate) use positions::{Kind, Positions, Progress, decode_position};

use crate::job::Deployment;
use crate::job::topics::{JobTopic, encode, now_ms};
use crate::{Error, ErrorKind};

/// About the size of one transaction.
pub(crate) const TRANSACTION_BYTES: usize = 2 << 20;
const MAX_BATCH_BYTES: usize = 64 << 20;
const BACKOFF: Backoff = Backoff::new(Duration::from_millis(50), Duration::from_secs(5));

/// Something outside that can be read again from a position; see [`App::ingest`](crate::App::ingest).
///
/// Each batch commits in one transaction with the position after it, so a record is neither lost nor
/// repeated, provided that the same position always leads to the same records.
pub trait Source: Send {
    /// The type of the topic's keys.
    type Key: 'static;
    /// The type of the topic's values.
    type Value: 'static;
    /// How far the source has been read. It is stored as JSON, of at most 1 MiB.
    type Position: Serialize + DeserializeOwned + Send + Sync;

    /// The name that the position is stored under, for one job and one topic.
    fn name(&self) -> &str;

    /// Adds the records that follow `after` to the batch, and returns the position after them. It waits
    /// if there are none yet. If there never will be, it adds nothing and returns `None`.
    ///
    /// `after` is always committed, so this is also the place to acknowledge what lies before it. After
    /// an error, nothing of the batch is written. After [`StepError::try_again`] this is called again, with
    /// pauses that grow to 5 seconds; any other error ends the call of `ingest`.
    fn read(
        &mut self,
        after: Option<&Self::Position>,
        batch: &mut SourceBatch<Self::Key, Self::Value>,
    ) -> impl Future<Output = Result<Option<Self::Position>, StepError>> + Send;
}

/// The records of one transaction of a [`Source`].
pub struct SourceBatch<K, V> {
    topic: Topic<K, V>,
    layout: JobTopic,
    /// Where records with null keys go, so that they stay in order.
    home: usize,
    buffers: Vec<RecordBuffer>,
    bytes: usize,
    encoded: EncodedRecord,
}

impl<K: 'static, V: 'static> SourceBatch<K, V> {
    /// Adds a record. Those with the same key, or with null keys, keep their order.
    ///
    /// # Errors
    /// The codec fails, the record is too large for the topic, or the batch holds 64 MiB.
    pub fn push(&mut self, key: &K, value: &V) -> Result<(), Error> {
        if self.bytes >= MAX_BATCH_BYTES {
            return Err(Error::new(ErrorKind::Source, "a batch holds 64 MiB; stop at `is_full`"));
        }
        encode(&self.topic, key, Some(value), &mut self.encoded)?;
        let record = &self.encoded;
        let partition = record.key().map_or(self.home, |key| self.layout.partition_of(key));
        let buffer = &mut self.buffers[partition];
        let before = buffer.size();
        buffer.push(now_ms(), record.key(), record.value(), &record.headers())?;
        self.bytes += buffer.size() - before;
        Ok(())
    }

    /// Whether the batch is large enough to be worth committing.
    pub fn is_full(&self) -> bool {
        self.bytes >= TRANSACTION_BYTES
    }
}

impl<K, V> fmt::Debug for SourceBatch<K, V> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("SourceBatch").field("topic", &self.topic).finish_non_exhaustive()
    }
}

async fn read_patiently<S: Source>(
    source: &mut S,
    after: Option<&S::Position>,
    batch: &mut SourceBatch<S::Key, S::Value>,
) -> Result<Option<S::Position>, StepError> {
    let mut backoff = BACKOFF;
    loop {
        match source.read(after, batch).await {
            Err(error) if cause(&error) == Cause::Transient => {
                if backoff.failures() == 0 {
                    tracing::warn!(source = source.name(), %error, "the source is away; trying again");
                }
            }
            read => return read,
        }
        batch.buffers.fill(batch.layout.new_buffer());
        batch.bytes = 0;
        backoff.wait().await;
    }
}

pub(crate) async fn ingest<S: Source>(
    job: &Deployment,
    positions: &Positions,
    topic: &Topic<S::Key, S::Value>,
    mut source: S,
) -> Result<Loaded, Error> {
    let name = format!("source:{}", source.name());
    let failure = |cause: &dyn fmt::Display| {
        Error::new(ErrorKind::Source, format!("cannot read {name}: {cause}"))
    };
    let layout = JobTopic::ensure(&job.client, topic.spec()).await?;
    let mut progress = positions.of(job, &layout, Kind::Sources).await?;
    let stored = progress.stored.get(name.as_bytes()).map(|it| decode_position(it));
    let mut position: Option<S::Position> = stored.transpose().map_err(|it| failure(&it))?;
    let mut batch = SourceBatch {
        topic: topic.clone(),
        home: layout.partition_of(name.as_bytes()),
        buffers: vec![layout.new_buffer(); layout.partitions.len()],
        layout,
        bytes: 0,
        encoded: EncodedRecord::default(),
    };
    let mut loaded = Loaded::default();
    loop {
        // The source may acknowledge what lies before the position.
        job.client.confirmed().await?;
        position = read_patiently(&mut source, position.as_ref(), &mut batch)
            .await
            .map_err(|it| failure(&it))?;
        let Some(position) = &position else {
            return match batch.bytes {
                0 => Ok(loaded),
                _ => Err(failure(&"it gave records without a position")),
            };
        };
        let filled = batch.layout.partitions.iter().zip(&mut batch.buffers);
        let writes: Vec<_> = filled
            .filter(|(_, it)| !it.is_empty())
            .map(|(to, it)| (to.clone(), it.take()))
            .collect();
        loaded.records += writes.iter().map(|(_, it)| it.len() as u64).sum::<u64>();
        batch.bytes = 0;
        if !progress.commit(writes, &[(name.as_bytes(), position)]).await? {
            let message = format!("another load of {name} has overtaken this one");
            return Err(Error::new(ErrorKind::Fenced, message));
        }
    }
}

/// What a load added.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Loaded {
    /// The records written now.
    pub records: u64,
    /// The records of files that earlier loads had covered.
    pub earlier_records: u64,
}
