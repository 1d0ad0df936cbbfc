//! Looking at transactions and producers, and aborting a transaction from outside.

use std::sync::Arc;
use std::time::Duration;

use super::{BrokerError, ProducerIdentity, TopicPartition};

/// Describes transactional ids.
#[derive(Clone, Debug, Default)]
pub struct DescribeTransactionsRequest {
    /// The ids, or `None` for all, by name.
    pub transactional_ids: Option<Vec<Arc<str>>>,
}

/// The answer to a [`DescribeTransactionsRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DescribeTransactionsResponse {
    /// The broker's time, in milliseconds since the Unix epoch.
    pub now_ms: i64,
    /// Each id, in the order asked.
    pub transactions: Vec<Result<TransactionDescription, BrokerError>>,
}

/// A transactional id as it stands.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactionDescription {
    /// The id.
    pub transactional_id: Arc<str>,
    /// Its owner.
    pub producer: ProducerIdentity,
    /// Kafka's name for its state, such as `Ongoing`.
    pub state: &'static str,
    /// How long a transaction may stay open.
    pub timeout: Duration,
    /// When the open transaction began, if there is one.
    pub started_ms: Option<i64>,
    /// The partitions in the open transaction.
    pub partitions: Vec<TopicPartition>,
}

/// Lists, by id, the producers that a partition remembers.
#[derive(Clone, Debug)]
pub struct DescribeProducersRequest {
    /// The partition.
    pub partition: TopicPartition,
}

/// What a partition remembers of one producer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProducerDescription {
    /// Its id and latest epoch.
    pub producer: ProducerIdentity,
    /// The sequence of its last record in that epoch.
    pub last_sequence: Option<i32>,
    /// When it last wrote, by the broker's clock.
    pub last_seen_ms: Option<i64>,
    /// The first offset of its open transaction.
    pub transaction_start: Option<i64>,
}

/// Aborts a producer's open transaction in every partition of it, and fences the producer.
#[derive(Clone, Debug)]
pub struct AbortTransactionRequest {
    /// The transaction's owner.
    pub producer: ProducerIdentity,
    /// Partitions that must all be in the transaction, as a check that it is the one meant.
    pub partitions: Vec<TopicPartition>,
}
