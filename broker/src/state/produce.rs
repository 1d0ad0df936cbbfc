//! Appending a client's batches, each on its own.

use semel_storage::batch::{BatchHeader, RecordBatch};
use semel_storage::log::LogId;

use super::State;
use super::partition::Admission;
use crate::api::{BrokerError, ErrorCode, ProduceResponse, TopicPartition};
use crate::inspect::Inspected;

impl State {
    pub fn produce(&mut self, id: Option<&str>, batches: Vec<Inspected>) -> ProduceResponse {
        let room = self.check_room();
        let produce = |Inspected { partition, header, batch }| {
            let found = room.clone().and(batch).and_then(|batch| {
                Ok((self.logs.catalog.destination(&partition, batch.size())?, batch))
            });
            match found {
                Ok((log, batch)) => self.append(id, &partition, log, batch),
                Err(refusal) => {
                    self.hold_place(&partition, header);
                    Err(refusal)
                }
            }
        };
        ProduceResponse { base_offsets: batches.into_iter().map(produce).collect() }
    }

    fn append(
        &mut self,
        transactional_id: Option<&str>,
        name: &TopicPartition,
        log: LogId,
        batch: RecordBatch,
    ) -> Result<i64, BrokerError> {
        let header = batch.header();
        if header.has_producer() {
            if !self.was_given_out(header.producer_id) {
                let message = format!(
                    "producer id {} is not from this broker; ask it for one",
                    header.producer_id
                );
                return Err(BrokerError::new(ErrorCode::UnknownProducerId, message));
            }
            let transaction = self.coordinator.writer(transactional_id, header)?;
            // A repeat gets its answer even if its transaction has ended since.
            let admission = self.logs.partitions[&log].admit(header, name);
            if let Ok(Admission::Repeat(base_offset)) = admission {
                return Ok(base_offset);
            }
            if let Some(transaction) = transaction {
                transaction.check_write(header, log, name)?;
            }
            admission?;
        }
        Ok(self.logs.append_sent(name, log, batch))
    }

    fn hold_place(&mut self, name: &TopicPartition, header: Option<BatchHeader>) {
        if let Some(header) = header
            && self.was_given_out(header.producer_id)
            && header.base_sequence >= 0
            && let Ok((log, _)) = self.logs.catalog.writable_log(name)
            && let Some(partition) = self.logs.partitions.get_mut(&log)
        {
            partition.hold_place(&header, self.logs.now_ms);
        }
    }

    fn was_given_out(&self, producer_id: i64) -> bool {
        (0..self.logs.catalog.next_producer_id).contains(&producer_id)
    }
}
