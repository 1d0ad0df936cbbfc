use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use semel_broker::api::{
    self, AddPartitionsRequest, BrokerError, Call, Clock, EndTransactionRequest, ErrorCode,
    InitProducerIdRequest, PartitionBatch, ProduceRequest, ProducerIdentity, Validation,
};
use semel_storage::batch::{BatchBuilder, Compression, ProducerStamp};

use crate::backoff::Backoff;
use crate::embedded::Transport;
use crate::error::{Action, Error, ErrorKind, Result};
use crate::topic::TopicPartition;

const ATTEMPTS: u32 = 12;

/// A transactional producer that makes the requests of Kafka's own clients, one at a time, which
/// Semel's producer does not. After an error it must be dropped.
pub struct ClassicProducer {
    transport: Arc<dyn Transport>,
    clock: Arc<dyn Clock>,
    id: Arc<str>,
    producer: ProducerIdentity,
    sequences: BTreeMap<TopicPartition, i32>,
}

impl ClassicProducer {
    pub(super) fn new(transport: Arc<dyn Transport>, clock: Arc<dyn Clock>) -> Self {
        let producer = ProducerIdentity { id: -1, epoch: -1 };
        Self { transport, clock, id: "".into(), producer, sequences: BTreeMap::new() }
    }

    /// Takes over a transactional id.
    pub async fn init(&mut self, id: &str, transaction_timeout: Duration) -> Result<()> {
        self.id = id.into();
        let transactional_id = Some(self.id.clone());
        let request =
            InitProducerIdRequest { transactional_id, transaction_timeout, current: None };
        self.producer = self.call(request).await?;
        Ok(())
    }

    /// Adds the partition to the transaction, writes a record, and returns its offset.
    pub async fn write(
        &mut self,
        to: &TopicPartition,
        key: &[u8],
        value: Option<&[u8]>,
    ) -> Result<i64> {
        let partition = api::TopicPartition::new(to.topic(), to.partition() as i32);
        let (transactional_id, producer) = (self.id.clone(), self.producer);
        let partitions = vec![partition.clone()];
        self.call(AddPartitionsRequest { transactional_id, producer, partitions }).await?;

        let sequence = self.sequences.entry(to.clone()).or_default();
        let stamp = ProducerStamp {
            producer_id: producer.id,
            producer_epoch: producer.epoch,
            base_sequence: std::mem::replace(sequence, *sequence + 1),
            transactional: true,
        };
        let mut builder = BatchBuilder::new();
        builder.push(self.clock.now_ms(), Some(key), value, &[]);
        let batch = builder.finish(Compression::None, Some(stamp)).into_bytes();
        let request = ProduceRequest {
            transactional_id: Some(self.id.clone()),
            batches: vec![PartitionBatch { partition, batch }],
            validation: Validation::Full,
        };
        self.call(request).await?.base_offsets.remove(0).map_err(failure)
    }

    /// Commits or aborts, and keeps its epoch.
    pub async fn end(&self, commit: bool) -> Result<()> {
        let (transactional_id, producer) = (self.id.clone(), self.producer);
        let request =
            EndTransactionRequest { transactional_id, producer, commit, raise_epoch: false };
        self.call(request).await.map(drop)
    }

    async fn call<C: Call + Clone>(&self, request: C) -> Result<C::Response> {
        let mut backoff = Backoff::new(Duration::from_millis(2), Duration::MAX);
        loop {
            match self.transport.submit(request.clone().into()).await {
                Ok(response) => return Ok(C::response(response).expect("a reply of its kind")),
                Err(error) if error.code.is_retriable() && backoff.failures() + 1 < ATTEMPTS => {
                    backoff.wait().await;
                }
                Err(error) => return Err(failure(error)),
            }
        }
    }
}

fn failure(error: BrokerError) -> Error {
    let kind = match error.code {
        ErrorCode::ProducerFenced | ErrorCode::InvalidProducerEpoch => ErrorKind::Fenced,
        ErrorCode::DiskFull | ErrorCode::DiskFilled => ErrorKind::DiskFull,
        ErrorCode::StorageError => ErrorKind::Storage,
        code if code.is_retriable() => ErrorKind::Unavailable,
        _ => ErrorKind::Other,
    };
    Error::new(kind, error.message).with_action(Action::OutcomeUnknown)
}
