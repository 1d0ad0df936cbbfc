//! Transactions and producers as an operator sees them.

use std::time::Duration;

use crate::topic::TopicPartition;

/// Where a transactional id stands, in Kafka's words.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum TransactionState {
    /// Its owner has had no transaction yet.
    Empty,
    /// A transaction is open.
    Ongoing,
    /// Its transaction commits, and lacks some markers.
    PrepareCommit,
    /// Its transaction aborts, and lacks some markers.
    PrepareAbort,
    /// Its last transaction committed.
    CompleteCommit,
    /// Its last transaction aborted.
    CompleteAbort,
}

/// A transactional id as it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TransactionInfo {
    /// The id.
    pub transactional_id: String,
    /// Its owner's producer id.
    pub producer_id: i64,
    /// Its owner's epoch.
    pub producer_epoch: i16,
    /// Where it stands.
    pub state: TransactionState,
    /// How long a transaction may stay open.
    pub timeout: Duration,
    /// For how long its transaction has been open, if one is.
    pub age: Option<Duration>,
    /// The partitions in the open transaction, where it holds back `ReadCommitted` readers.
    pub partitions: Vec<TopicPartition>,
}

/// What a partition remembers of one producer.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct ProducerInfo {
    /// Its producer id.
    pub id: i64,
    /// Its latest epoch.
    pub epoch: i16,
    /// The sequence of its last record in that epoch.
    pub last_sequence: Option<i32>,
    /// When it last wrote, in milliseconds since the Unix epoch.
    pub last_seen_ms: Option<i64>,
    /// The first offset of its open transaction.
    pub transaction_start: Option<i64>,
}
