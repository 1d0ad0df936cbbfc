//! Producer ids and transactions.
//!
//! There are two protocols. The classic one is Kafka's: add partitions, produce, add offsets,
//! commit them, end. In the compound one, [`TransactRequest`] does all of that at once, and each
//! transaction has an epoch of its own, so that nothing delayed can reach the next.

use std::sync::Arc;
use std::time::Duration;

use super::{GroupOffsets, PartitionBatch, TopicPartition};

/// A producer id and one of its epochs. Sequence numbers restart at 0 when either changes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ProducerIdentity {
    /// Never given out twice.
    pub id: i64,
    /// Raised to fence whatever was sent before.
    pub epoch: i16,
}

/// Asks for a [`ProducerIdentity`].
///
/// With a transactional id, this aborts what that id had open and fences its previous owner.
#[derive(Clone, Debug)]
pub struct InitProducerIdRequest {
    /// `None` for a producer that is only idempotent, which always gets a new id.
    pub transactional_id: Option<Arc<str>>,
    /// How long a transaction may stay open: 15 minutes at most. A producer in the broker's process may ask
    /// for `Duration::MAX`, and its transactions then last until they end or the broker restarts.
    pub transaction_timeout: Duration,
    /// What the caller holds now, if anything. Naming it makes the request safe to repeat.
    pub current: Option<ProducerIdentity>,
}

/// Adds partitions to the transaction, opening one if needed. All are added or none.
#[derive(Clone, Debug)]
pub struct AddPartitionsRequest {
    /// The transactional id.
    pub transactional_id: Arc<str>,
    /// Its owner.
    pub producer: ProducerIdentity,
    /// The partitions that the transaction will write to.
    pub partitions: Vec<TopicPartition>,
}

/// Lets the transaction commit a group's offsets, opening one if needed.
#[derive(Clone, Debug)]
pub struct AddOffsetsRequest {
    /// The transactional id.
    pub transactional_id: Arc<str>,
    /// Its owner.
    pub producer: ProducerIdentity,
    /// The group.
    pub group: Arc<str>,
}

/// Sends offsets that take effect if the transaction commits. Follows an [`AddOffsetsRequest`].
#[derive(Clone, Debug)]
pub struct TransactionalOffsetCommitRequest {
    /// The transactional id.
    pub transactional_id: Arc<str>,
    /// Its owner.
    pub producer: ProducerIdentity,
    /// The offsets.
    pub offsets: GroupOffsets,
}

/// An [`AddOffsetsRequest`] and the request that follows it, in one. For a producer that raises its
/// epoch with every transaction, or a delayed one could reach the next.
#[derive(Clone, Debug)]
pub struct AddAndCommitOffsetsRequest(pub TransactionalOffsetCommitRequest);

/// Commits or aborts, and answers with the [`ProducerIdentity`] for the next transaction.
#[derive(Clone, Debug)]
pub struct EndTransactionRequest {
    /// The transactional id.
    pub transactional_id: Arc<str>,
    /// Its owner.
    pub producer: ProducerIdentity,
    /// Commit, or else abort.
    pub commit: bool,
    /// Move to a new epoch, even if the broker has seen nothing of this transaction.
    /// `false` is the classic protocol.
    pub raise_epoch: bool,
}

/// Writes batches and offsets in a transaction and optionally commits it: all of it or none.
///
/// Partitions join the transaction by being written to. A repeat gets the same answer or a
/// refusal, and writes nothing. To abort, send an [`EndTransactionRequest`] with `raise_epoch`.
#[derive(Clone, Debug)]
pub struct TransactRequest {
    /// The transactional id.
    pub transactional_id: Arc<str>,
    /// Its owner.
    pub producer: ProducerIdentity,
    /// How many of these requests came before this one in the transaction: 0 for the first.
    /// One that arrives early is refused with `OutOfOrderSequenceNumber`, so a commit cannot
    /// overtake a write that was lost, delayed or refused.
    pub step: u32,
    /// Transactional batches that carry `producer`, in sequence order within each partition.
    pub batches: Vec<PartitionBatch>,
    /// Offsets that take effect if the transaction commits.
    pub offsets: Option<GroupOffsets>,
    /// Then commit, and raise the epoch.
    pub commit: bool,
}

/// The answer to a [`TransactRequest`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TransactResponse {
    /// The base offset of each batch.
    pub base_offsets: Vec<i64>,
    /// What to send next: unchanged unless the request committed.
    pub producer: ProducerIdentity,
}
