//! The compound request: writes, offsets and commit in one.

use std::collections::BTreeMap;

use semel_storage::batch::{RecordBatch, sequence_after};
use semel_storage::log::LogId;

use super::Coordinator;
use super::phases::Epoch;
use super::transaction::Receipt;
use crate::api::{BrokerError, ErrorCode, TopicPartition, TransactRequest, TransactResponse};
use crate::inspect::InspectedTransact;
use crate::state::catalog::OFFSETS_LOG;
use crate::state::groups::Commit;
use crate::state::logs::Logs;
use crate::state::partition::{Admission, out_of_order};

impl Coordinator {
    pub fn transact(
        &mut self,
        sent: InspectedTransact,
        logs: &mut Logs,
    ) -> Result<TransactResponse, BrokerError> {
        let InspectedTransact { request, batches, fingerprint } = sent;
        let TransactRequest { transactional_id: id, producer, step, offsets, commit, .. } = request;
        let known = self.find(&id, producer.into())?;
        if let Some(receipt) = known.receipt.as_ref().filter(|it| it.fingerprint == fingerprint) {
            let base_offsets = receipt.base_offsets.clone();
            return Ok(TransactResponse { base_offsets, producer: known.owner.into() });
        }

        let mut transition = self.owned(&id, producer.into(), logs)?;
        let expected = transition.transaction.steps;
        if step != expected {
            let message = format!("the transaction of {id:?} expects step {expected}, not {step}");
            return Err(BrokerError::new(ErrorCode::OutOfOrderSequenceNumber, message));
        }
        let destinations = check_batches(&batches, transition.logs)?;
        let offsets =
            offsets.map(|it| transition.logs.check_offsets(it, Commit::Compound)).transpose()?;

        // Nothing fails from here on.
        transition
            .include(destinations.iter().copied().chain(offsets.as_ref().map(|_| OFFSETS_LOG)));
        let writes = destinations.into_iter().zip(batches);
        let base_offsets: Vec<i64> =
            writes.map(|(log, (to, batch))| transition.logs.append_sent(&to, log, batch)).collect();
        if let Some(offsets) = offsets {
            transition.logs.write_offsets(offsets, Some(producer));
        }
        transition.transaction.steps = step.wrapping_add(1);
        transition.transaction.receipt =
            Some(Receipt { fingerprint, base_offsets: base_offsets.clone() });
        match commit {
            true => transition.end(true, Epoch::Raise),
            false => transition.log(),
        }
        Ok(TransactResponse { base_offsets, producer: transition.transaction.owner.into() })
    }
}

/// The log of each batch, if each is the next in its partition once those before it are in.
fn check_batches(
    batches: &[(TopicPartition, RecordBatch)],
    logs: &mut Logs,
) -> Result<Vec<LogId>, BrokerError> {
    let mut next_sequences = BTreeMap::new();
    let mut destinations = Vec::with_capacity(batches.len());
    for (name, batch) in batches {
        let (log, header) = (logs.catalog.destination(name, batch.size())?, batch.header());
        match next_sequences.insert(log, sequence_after(header.last_sequence(), 1)) {
            Some(expected) if expected == header.base_sequence => {}
            Some(expected) => return Err(out_of_order(header, expected, name)),
            None => {
                let partition = logs.partitions.get_mut(&log).expect("the catalog names it");
                if let Admission::Repeat(offset) = partition.admit(header, name)? {
                    let message =
                        format!("a new step repeats the batch at {name}, offset {offset}");
                    return Err(BrokerError::new(ErrorCode::OutOfOrderSequenceNumber, message));
                }
            }
        }
        destinations.push(log);
    }
    Ok(destinations)
}
