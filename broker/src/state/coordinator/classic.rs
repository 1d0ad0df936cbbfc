//! Kafka's transaction requests, one step at a time.

use std::sync::Arc;

use semel_storage::log::LogId;

use super::Coordinator;
use super::phases::Epoch;
use super::transaction::Phase;
use crate::api::{
    AddOffsetsRequest, AddPartitionsRequest, BrokerError, EndTransactionRequest, ErrorCode,
    ProducerIdentity, TransactionalOffsetCommitRequest,
};
use crate::state::catalog::OFFSETS_LOG;
use crate::state::groups::{Commit, check_group};
use crate::state::logs::Logs;

impl Coordinator {
    pub fn add_partitions(
        &mut self,
        request: AddPartitionsRequest,
        logs: &mut Logs,
    ) -> Result<(), BrokerError> {
        let mut transition =
            self.owned(&request.transactional_id, request.producer.into(), logs)?;
        let find = |partition| Ok(transition.logs.catalog.writable_log(partition)?.0);
        let added = request.partitions.iter().map(find).collect::<Result<Vec<_>, BrokerError>>()?;
        if transition.include(added) {
            transition.log();
        }
        Ok(())
    }

    pub fn add_offsets(
        &mut self,
        request: AddOffsetsRequest,
        logs: &mut Logs,
    ) -> Result<(), BrokerError> {
        let mut transition =
            self.owned(&request.transactional_id, request.producer.into(), logs)?;
        check_group(&request.group)?;
        if transition.include([OFFSETS_LOG]) {
            transition.log();
        }
        Ok(())
    }

    pub fn commit_offsets(
        &mut self,
        request: TransactionalOffsetCommitRequest,
        logs: &mut Logs,
    ) -> Result<(), BrokerError> {
        let TransactionalOffsetCommitRequest { transactional_id: id, producer, offsets } = request;
        if !self.owned(&id, producer.into(), logs)?.transaction.logs.contains(&OFFSETS_LOG) {
            return Err(invalid_state(&id, "has no open transaction to which offsets were added"));
        }
        logs.write_offsets(logs.check_offsets(offsets, Commit::Transactional)?, Some(producer));
        Ok(())
    }

    pub fn add_and_commit_offsets(
        &mut self,
        request: TransactionalOffsetCommitRequest,
        logs: &mut Logs,
    ) -> Result<(), BrokerError> {
        let TransactionalOffsetCommitRequest { transactional_id: id, producer, offsets } = request;
        self.owned(&id, producer.into(), logs)?;
        let offsets = logs.check_offsets(offsets, Commit::Transactional)?;
        if self.join(&id, OFFSETS_LOG, logs) {
            self.log_joined(&id, logs);
        }
        logs.write_offsets(offsets, Some(producer));
        Ok(())
    }

    /// Adds a log that the owner, who has been checked, is about to write to, and says whether it
    /// is new. If so, [`log_joined`](Self::log_joined) must follow within the request.
    #[must_use]
    pub fn join(&mut self, id: &Arc<str>, log: LogId, logs: &mut Logs) -> bool {
        self.transition(id, logs).include([log])
    }

    /// Once for a whole request, since the record lists all the transaction's logs.
    pub fn log_joined(&mut self, id: &Arc<str>, logs: &mut Logs) {
        self.transition(id, logs).log();
    }

    pub fn end(
        &mut self,
        request: EndTransactionRequest,
        logs: &mut Logs,
    ) -> Result<ProducerIdentity, BrokerError> {
        let EndTransactionRequest { transactional_id: id, producer, commit, raise_epoch } = request;
        let known = self.find(&id, producer.into())?;
        let answer_again = |committed: bool| match committed {
            _ if committed == commit => Ok(known.owner.into()),
            true => Err(invalid_state(&id, "has committed this transaction already")),
            false => Err(invalid_state(&id, "has aborted this transaction already")),
        };
        if raise_epoch
            && known.previous == Some(producer.into())
            && let Some(committed) = known.previous_committed
        {
            return answer_again(committed);
        }
        known.check_owner(&id, producer.into(), ErrorCode::ProducerFenced)?;
        match (known.phase, raise_epoch) {
            (Phase::Ongoing { .. }, _) => {}
            // The writes may still be on their way, and the new epoch shuts them out.
            (_, true) if !commit => {}
            (Phase::CompleteCommit, false) => return answer_again(true),
            (Phase::CompleteAbort, false) => return answer_again(false),
            _ => return Err(invalid_state(&id, "has no open transaction to end")),
        }
        let mut transition = self.transition(&id, logs);
        transition.transaction.receipt = None;
        transition.end(commit, if raise_epoch { Epoch::Raise } else { Epoch::Keep });
        Ok(transition.transaction.owner.into())
    }
}

fn invalid_state(id: &str, fault: &str) -> BrokerError {
    BrokerError::new(ErrorCode::InvalidTxnState, format!("the transactional id {id:?} {fault}"))
}
