//! Appending a client's batches, each on its own.

use std::sync::Arc;

use semel_storage::batch::{BatchHeader, RecordBatch};
use semel_storage::log::LogId;

use super::State;
use super::partition::{Admission, Sequel};
use crate::api::{BrokerError, ErrorCode, ProduceResponse, TopicPartition, Validation};
use crate::inspect::{Demands, Inspected};

/// How a partition comes to be in a transaction.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Joining {
    /// By a request of its own, without which a write is refused.
    Beforehand,
    /// By being written to. That is safe for a producer whose epoch rises with every transaction,
    /// since its late writes are fenced.
    OnWrite,
}

/// What a producer is told of a partition that it writes to.
#[derive(Clone, Copy, Default)]
#[cfg_attr(not(feature = "listen"), allow(dead_code))]
pub(crate) struct Destination {
    pub start_offset: i64,
    /// The time that its records get in place of their own.
    pub append_time_ms: Option<i64>,
}

impl State {
    pub fn destination(&self, partition: &TopicPartition) -> Destination {
        self.logs.catalog.log(partition).map_or_else(
            |_| Destination::default(),
            |(log, topic)| Destination {
                start_offset: self.logs.partitions[&log].start_offset,
                append_time_ms: topic.config.uses_log_append_time().then_some(self.logs.now_ms),
            },
        )
    }

    /// Nothing, if clients may not write there at all.
    pub fn demands(
        &self,
        to: &TopicPartition,
        validation: Validation,
        transactional_id: Option<&str>,
        now_ms: i64,
    ) -> Demands {
        let Ok((_, topic)) = self.logs.catalog.writable_log(to) else { return Demands::default() };
        // The defaults are for Kafka's clients. A program in this process may have a clock of its own.
        let with_defaults = validation == Validation::Full && !self.config.has_virtual_clock;
        let mut limits = topic.config.time_limits_ms(with_defaults);
        // A job's times come from its input and its windows, so a refusal would stop it for good.
        if limits != [None; 2]
            && (validation == Validation::OfJob
                || transactional_id.is_some_and(|id| self.belongs_to_job(id)))
        {
            limits = [None; 2];
        }
        Demands {
            keys: topic.config.cleanup_policy.compacts(),
            max_record_bytes: topic.config.max_decompressed_record_bytes(),
            earliest_ms: limits[0].map(|ms| now_ms.saturating_sub(ms)),
            latest_ms: limits[1].map(|ms| now_ms.saturating_add(ms)),
        }
    }

    /// A job's transactional ids start with its id and a hyphen, as the topic of its manifest does.
    fn belongs_to_job(&self, transactional_id: &str) -> bool {
        let mut jobs = transactional_id.match_indices('-').map(|(at, _)| &transactional_id[..at]);
        jobs.any(|job| self.logs.catalog.topics.contains_key(&*format!("{job}-manifest")))
    }

    pub fn produce(
        &mut self,
        id: Option<&Arc<str>>,
        (joining, validation): (Joining, Validation),
        batches: Vec<Inspected>,
        disk_room: Result<(), BrokerError>,
    ) -> ProduceResponse {
        let room = disk_room.and(self.check_room());
        let mut joined = false;
        let produce = |Inspected { partition, header, batch }| {
            let found = room.clone().and(batch).and_then(|batch| {
                Ok((self.logs.catalog.destination(&partition, batch.size())?, batch))
            });
            match found {
                Ok((log, batch)) => self.append(id, joining, &partition, log, batch, &mut joined),
                Err(refusal) => {
                    if let Some(header) = header {
                        // Our own producer renumbers whatever was behind a batch that failed.
                        let sequel = match validation {
                            Validation::Full => Sequel::of(&refusal, &header),
                            _ => Sequel::Resends,
                        };
                        self.note_refusal(&partition, &header, sequel);
                    }
                    Err(refusal)
                }
            }
        };
        let base_offsets = batches.into_iter().map(produce).collect();
        if let Some(id) = id.filter(|_| joined) {
            self.coordinator.log_joined(id, &mut self.logs);
        }
        ProduceResponse { base_offsets }
    }

    fn append(
        &mut self,
        transactional_id: Option<&Arc<str>>,
        joining: Joining,
        name: &TopicPartition,
        log: LogId,
        batch: RecordBatch,
        joined: &mut bool,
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
            let transaction = self.coordinator.writer(transactional_id.map(|id| &**id), header)?;
            // A repeat gets its answer even if its transaction has ended since.
            let partition = self.logs.partitions.get_mut(&log).expect("the catalog names it");
            let admission = partition.admit(header, name);
            if let Ok(Admission::Repeat(base_offset)) = admission {
                return Ok(base_offset);
            }
            let joins = joining == Joining::OnWrite && header.is_transactional();
            if let Some(transaction) = transaction.filter(|_| !joins) {
                transaction.check_write(header, log, name)?;
            }
            admission?;
            if let Some(id) = transactional_id.filter(|_| joins) {
                *joined |= self.coordinator.join(id, log, &mut self.logs);
            }
        }
        Ok(self.logs.append_sent(name, log, batch))
    }

    fn note_refusal(&mut self, name: &TopicPartition, header: &BatchHeader, sequel: Sequel) {
        if self.was_given_out(header.producer_id)
            && header.base_sequence >= 0
            && let Ok((log, _)) = self.logs.catalog.writable_log(name)
            && let Some(partition) = self.logs.partitions.get_mut(&log)
        {
            partition.note_refusal(header, sequel, self.logs.now_ms);
        }
    }

    fn was_given_out(&self, producer_id: i64) -> bool {
        (0..self.logs.catalog.next_producer_id).contains(&producer_id)
    }
}
