//! Writes batches once each and in order, in a transaction or without one.

use std::collections::BTreeMap;
use std::time::Duration;

use kafka_protocol::ResponseError;
use kafka_protocol::messages::add_partitions_to_txn_request::AddPartitionsToTxnTopic;
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{
    AddPartitionsToTxnRequest, EndTxnRequest, InitProducerIdRequest, ProduceRequest,
};
use semel_storage::batch::{BatchBuilder, Compression, ProducerStamp, sequence_after};

use super::api::text;
use super::cluster::Route;
use super::error::{Error, Result, check, check_told};
use super::partition::by_topic;
use super::{Cluster, Partition};

const ALL_REPLICAS: i16 = -1;

pub struct Producer<'a> {
    cluster: &'a Cluster,
    transactional_id: Option<&'a str>,
    id: i64,
    epoch: i16,
    /// For each partition in the transaction, or written to.
    next_sequences: BTreeMap<Partition, i32>,
}

impl<'a> Producer<'a> {
    /// With a transactional id and a timeout, this aborts what the id had open and fences its owner.
    pub async fn start(
        cluster: &'a Cluster,
        transaction: Option<(&'a str, Duration)>,
    ) -> Result<Self> {
        let (transactional_id, timeout) = transaction.unzip();
        let timeout_ms = timeout.and_then(|it| it.as_millis().try_into().ok()).unwrap_or(i32::MAX);
        let request = InitProducerIdRequest::default()
            .with_transactional_id(transactional_id.map(text))
            .with_transaction_timeout_ms(timeout_ms);
        let route = transactional_id.map_or(Route::Any, Route::TransactionCoordinator);
        let identity = cluster.ask(route, &request, |reply| {
            check(reply.error_code, "start a producer")?;
            Ok((reply.producer_id.0, reply.producer_epoch))
        });
        let (id, epoch) = identity.await?;
        Ok(Self { cluster, transactional_id, id, epoch, next_sequences: BTreeMap::new() })
    }

    /// Returns when every batch is acknowledged. After a failure only [`Self::end`] may be called.
    pub async fn write(
        &mut self,
        batches: BTreeMap<Partition, BatchBuilder>,
        compression: Compression,
    ) -> Result<()> {
        let partitions: Vec<_> = batches.keys().cloned().collect();
        self.enlist(&partitions).await?;
        let mut sealed = BTreeMap::new();
        for (partition, batch) in batches {
            let sequence = self.next_sequences.entry(partition.clone()).or_default();
            let stamp = ProducerStamp {
                producer_id: self.id,
                producer_epoch: self.epoch,
                base_sequence: *sequence,
                transactional: self.transactional_id.is_some(),
            };
            *sequence = sequence_after(*sequence, batch.len() as i32);
            sealed.insert(partition, batch.finish(compression, Some(stamp)).into_bytes());
        }
        let entry = |partition: &Partition| {
            let records = Some(sealed[partition].clone());
            PartitionProduceData::default().with_index(partition.index).with_records(records)
        };
        let request = |share: &[Partition]| {
            ProduceRequest::default()
                .with_transactional_id(self.transactional_id.map(text))
                .with_acks(ALL_REPLICAS)
                .with_timeout_ms(self.cluster.broker_timeout_ms())
                .with_topic_data(by_topic(share, entry, |name, all| {
                    TopicProduceData::default().with_name(name).with_partition_data(all)
                }))
        };
        let written = self.cluster.ask_leaders(&partitions, request, |reply| {
            let mut answers = Vec::new();
            for topic in reply.responses {
                for entry in topic.partition_responses {
                    let partition = Partition::new(&topic.name, entry.index);
                    let of_record = entry.record_errors.into_iter().next();
                    let told = of_record.and_then(|it| it.batch_index_error_message);
                    let action = format_args!("write to {partition}");
                    let checked =
                        check_told(entry.error_code, &told.or(entry.error_message), action);
                    answers.push((partition, checked));
                }
            }
            answers
        });
        written.await.map(drop)
    }

    /// Commits or aborts the transaction, if one was begun.
    pub async fn end(self, commit: bool) -> Result<()> {
        let Some(id) = self.transactional_id.filter(|_| !self.next_sequences.is_empty()) else {
            return Ok(());
        };
        let request = EndTxnRequest::default()
            .with_transactional_id(text(id))
            .with_producer_id(self.id.into())
            .with_producer_epoch(self.epoch)
            .with_committed(commit);
        let action = if commit { "commit" } else { "abort" };
        let mut is_in_doubt = false;
        let mut attempt = async || {
            let reply = self.cluster.send(Route::TransactionCoordinator(id), &request).await;
            let ended = reply.and_then(|reply| check(reply.error_code, action));
            is_in_doubt |= ended.as_ref().is_err_and(|it| it.is_passing() || !it.is_refusal());
            ended
        };
        if let Err(error) = self.cluster.retry(&mut attempt).await {
            // A refusal says nothing of an earlier attempt whose reply was lost.
            return Err(error.reworded(|cause| match is_in_doubt {
                true => format!(
                    "the outcome of the transaction {id} is unknown; read the topic before writing \
                     again. The last attempt failed with: {cause}"
                ),
                false => cause,
            }));
        }
        // Kafka answers before it writes the markers, and a repeat only after. Waiting lets the next
        // command see the outcome, which is settled either way.
        let _ = self.cluster.retry(attempt).await;
        Ok(())
    }

    async fn enlist(&self, partitions: &[Partition]) -> Result<()> {
        let new = partitions.iter().filter(|it| !self.next_sequences.contains_key(it));
        let new: Vec<_> = new.cloned().collect();
        let Some(id) = self.transactional_id.filter(|_| !new.is_empty()) else { return Ok(()) };
        let topic =
            |name, all| AddPartitionsToTxnTopic::default().with_name(name).with_partitions(all);
        let request = AddPartitionsToTxnRequest::default()
            .with_v3_and_below_transactional_id(text(id))
            .with_v3_and_below_producer_id(self.id.into())
            .with_v3_and_below_producer_epoch(self.epoch)
            .with_v3_and_below_topics(by_topic(&new, |it| it.index, topic));
        let added = self.cluster.ask(Route::TransactionCoordinator(id), &request, |reply| {
            let topics = reply.results_by_topic_v3_and_below.iter();
            let failures = topics.flat_map(|it| &it.results_by_partition).filter_map(|it| {
                check(it.partition_error_code, "add a partition to the transaction").err()
            });
            let is_consequence = |error: &Error| error.is(ResponseError::OperationNotAttempted);
            failures.min_by_key(is_consequence).map_or(Ok(()), Err)
        });
        added.await
    }
}
