//! Reading batches and looking up offsets.

use std::time::Duration;

use bytes::Bytes;

use super::{BrokerError, TopicPartition};

/// Whether a reader waits for transactions to end.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum IsolationLevel {
    /// Everything durable, up to the high watermark.
    #[default]
    ReadUncommitted,
    /// Up to the last stable offset, with a list of the aborted transactions to drop.
    ReadCommitted,
}

/// Reads from many partitions, waiting for data if there is none.
///
/// A fetch that may wait needs a tokio runtime with timers, unless `max_wait` is `Duration::MAX`.
#[derive(Clone, Debug)]
pub struct FetchRequest {
    /// Where to read. Earlier entries have first claim on `max_bytes`.
    pub partitions: Vec<FetchPartition>,
    /// How far to read.
    pub isolation: IsolationLevel,
    /// How long to wait for `min_bytes`. An error on any partition ends the wait.
    pub max_wait: Duration,
    /// How much data ends the wait; usually 1.
    pub min_bytes: usize,
    /// The limit over all partitions. The first batch found is returned whatever its size.
    pub max_bytes: usize,
}

/// One partition of a [`FetchRequest`].
#[derive(Clone, Debug)]
pub struct FetchPartition {
    /// The partition.
    pub partition: TopicPartition,
    /// The first offset wanted. The batch that holds it may begin earlier.
    pub offset: i64,
    /// The limit for this partition.
    pub max_bytes: usize,
}

/// The answer to a [`FetchRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct FetchResponse {
    /// One entry for each partition, in the order asked.
    pub partitions: Vec<Result<FetchedPartition, BrokerError>>,
}

/// What a fetch found in one partition.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct FetchedPartition {
    /// Whole batches, end to end, markers included. Their checksums have been verified. The last
    /// ends in a record or a marker; if compaction left neither at the end of the log, a commit
    /// marker of no producer stands there.
    pub batches: Bytes,
    /// Under `ReadCommitted`, the aborted transactions that overlap `batches`, by first offset.
    pub aborted: Vec<AbortedTransaction>,
    /// The first offset that the log holds.
    pub log_start_offset: i64,
    /// The offset after the last durable record.
    pub high_watermark: i64,
    /// The first offset of the oldest open transaction, or else the high watermark.
    pub last_stable_offset: i64,
}

/// This producer's batches from `first_offset` up to its next abort marker must be dropped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct AbortedTransaction {
    /// The producer.
    pub producer_id: i64,
    /// The transaction's first offset in this partition.
    pub first_offset: i64,
}

/// A place in a partition.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OffsetSpec {
    /// The start of the log.
    Earliest,
    /// The high watermark, or under `ReadCommitted` the last stable offset.
    Latest,
    /// The first readable record whose timestamp, in milliseconds, is at least this.
    Timestamp(i64),
    /// The first of the readable records that have the greatest timestamp.
    MaxTimestamp,
}

/// Looks up offsets.
#[derive(Clone, Debug)]
pub struct ListOffsetsRequest {
    /// What to look up.
    pub partitions: Vec<(TopicPartition, OffsetSpec)>,
    /// How far to look.
    pub isolation: IsolationLevel,
}

/// The answer to a [`ListOffsetsRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ListOffsetsResponse {
    /// One entry for each partition, in the order asked; `None` if no record is that recent.
    pub offsets: Vec<Result<Option<ListedOffset>, BrokerError>>,
}

/// An offset that was looked up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ListedOffset {
    /// The offset.
    pub offset: i64,
    /// The record's timestamp, for a search by time.
    pub timestamp: Option<i64>,
}
