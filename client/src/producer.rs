use std::fmt;

use crate::backend::Writer;
use crate::error::Result;
use crate::offsets::Offsets;
use crate::reading::GroupMetadata;
use crate::topic::TopicPartition;
use crate::writing::{Delivery, ProducerRecord, RecordBuffer};

/// Writes records, in batches, in the background. Made by
/// [`Client::producer`](crate::Client::producer); share it between tasks with an `Arc`.
///
/// ```
/// # use semel_client::*;
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<(), Error> {
/// # let client = Client::in_memory();
/// # client.admin().create_topic(NewTopic::new("ledger").partitions(4)).await?;
/// let producer = client.producer(ProducerConfig::new().transactional_id("teller")).await?;
/// producer.init_transactions().await?;
///
/// producer.begin_transaction()?;
/// producer.send(ProducerRecord::new("ledger").key("ann").value("-5")).await?;
/// producer.send(ProducerRecord::new("ledger").key("bob").value("+5")).await?;
/// producer.commit_transaction().await?;
/// # Ok(()) }
/// ```
///
/// Dropping it does in the background what [`close`](Self::close) does, with nobody to hear of a
/// failure, and only for as long as the runtime lives.
///
/// When a batch of an idempotent producer is refused, those behind it go on in order. When its outcome is unknown,
/// those already sent behind it to that partition share that outcome, since sending them again could duplicate
/// them.
///
/// A record must fit the buffer and its topic's largest batch. A batch that would not shrink is not compressed. A
/// transaction has one request under way at a time, and its timeout counts from the first. On the built-in broker a
/// small transaction is one request and one sync, and a change to a topic is seen at the next send.
pub struct Producer {
    writer: Box<dyn Writer>,
}

impl Producer {
    pub(crate) fn new(writer: Box<dyn Writer>) -> Self {
        Self { writer }
    }

    /// Queues a record, waiting only for room in the buffer. Await the [`Delivery`] to learn its
    /// offset, or drop it and let [`flush`](Self::flush) or the commit report a failure.
    ///
    /// If this call is dropped before it returns, the record is not sent.
    pub async fn send(&self, record: ProducerRecord<'_>) -> Result<Delivery> {
        self.writer.send(record).await
    }

    /// Sends what is queued and waits for the answers. It fails if any delivery has failed since
    /// the last flush, or in this transaction, whether or not it was awaited.
    pub async fn flush(&self) -> Result<()> {
        self.writer.flush().await
    }

    /// Takes over the transactional id: fences its previous owner and aborts what that left
    /// open. Call it once, before reading the offsets to resume from.
    pub async fn init_transactions(&self) -> Result<()> {
        self.writer.init_transactions().await
    }

    /// Opens a transaction.
    ///
    /// On a remote cluster it fails with [`OutcomeUnknown`](crate::Action::OutcomeUnknown) if a request
    /// of the last transaction may still arrive. Go on with a new producer.
    pub fn begin_transaction(&self) -> Result<()> {
        self.writer.begin_transaction()
    }

    /// Adds a group's offsets to the transaction. They take effect only if it commits.
    ///
    /// Pass the consumer's [`group_metadata`](crate::Consumer::group_metadata). If it may have
    /// lost the partitions that it read, this call or the commit then fails as
    /// [`Rebalanced`](crate::ErrorKind::Rebalanced). A name will do for a group without members.
    pub async fn send_offsets(
        &self,
        group: impl Into<GroupMetadata>,
        offsets: Offsets,
    ) -> Result<()> {
        self.writer.send_offsets(group.into(), offsets).await
    }

    /// Sends what is queued and commits. It fails if any send of the transaction did.
    ///
    /// Dropping this call does not stop the commit. The producer then refuses everything else
    /// until this is called again, which gives that commit's outcome.
    pub async fn commit_transaction(&self) -> Result<()> {
        self.writer.commit_transaction().await
    }

    /// Aborts the transaction and drops what is queued. No consumer moves: rewind them.
    pub async fn abort_transaction(&self) -> Result<()> {
        self.writer.abort_transaction().await
    }

    /// Flushes, or aborts the transaction if one is open.
    pub async fn close(self) -> Result<()> {
        self.writer.close().await
    }

    /// Writes encoded records, in order within each partition, and waits for all of them.
    ///
    /// Returns the offset after the last record of each buffer that is not empty, in the order
    /// given; -1 under `Acks::None`.
    #[doc(hidden)]
    pub async fn write_all(
        &self,
        writes: Vec<(TopicPartition, RecordBuffer)>,
    ) -> Result<Vec<(TopicPartition, i64)>> {
        self.writer.write_all(writes).await
    }

    /// Runs one whole transaction, and returns what `write_all` does.
    ///
    /// A failure with `Action::Abort` is already aborted, and the producer is ready again. A
    /// refusal that replaying cannot cure is aborted too, but has `Action::Fatal`. If this call
    /// is dropped, `commit_transaction` gives its outcome.
    #[doc(hidden)]
    pub async fn transact(
        &self,
        writes: Vec<(TopicPartition, RecordBuffer)>,
        offsets: Option<(GroupMetadata, Offsets)>,
    ) -> Result<Vec<(TopicPartition, i64)>> {
        self.writer.transact(writes, offsets).await
    }

    /// Whether it refuses further transactions, although the outcome of its last one is known. A new
    /// producer with its transactional id can go on from there.
    #[doc(hidden)]
    pub fn is_spent(&self) -> bool {
        self.writer.is_spent()
    }
}

impl fmt::Debug for Producer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Producer").finish_non_exhaustive()
    }
}
